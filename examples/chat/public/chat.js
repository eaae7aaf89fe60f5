const MAX_NAME_LENGTH = 32;
const AUTOSCROLL_THRESHOLD_PX = 40;
const HEARTBEAT_INTERVAL_MS = 30_000;
const MAX_BACKOFF_MS = 30_000;

const $ = (selector) => document.querySelector(selector);

// User input is only inserted as text nodes, never as HTML.
const createElement = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

const rooms = new Set(["lobby", "tea party", "croquet"]);
const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
let socket;
let reconnectTimer;
let heartbeatTimer;
let lastSentText;

/** Returns `name` in a form that `FrontDoor` accepts and that is valid as a URL path segment. */
const sanitizeName = (name) => [...name.replace(/\p{Cc}|^[\s.]+/gu, "")].slice(0, MAX_NAME_LENGTH).join("").trim();

function renderBadge(user) {
  const characters = [...user];
  const element = createElement("span", { className: "badge", textContent: characters[0].toUpperCase() });
  const hue = characters.reduce((hash, character) => (hash * 31 + character.codePointAt(0)) % 360, 0);
  element.style.setProperty("--hue", hue);
  return element;
}

function renderLine(line) {
  const header = createElement(
    "div",
    {},
    createElement("b", { textContent: line.user }),
    createElement("time", { textContent: timeFormat.format(line.time * 1000) }),
  );
  const content = createElement("div", {}, header, createElement("p", { textContent: line.text }));
  return createElement("li", {}, renderBadge(line.user), content);
}

function renderEvent(event) {
  const lines = $("#lines");
  const wasScrolledToEnd = lines.scrollTop + lines.clientHeight > lines.scrollHeight - AUTOSCROLL_THRESHOLD_PX;
  if (event.history) lines.replaceChildren(...event.history.map(renderLine));
  if (event.line) lines.append(renderLine(event.line));
  if (event.refused) {
    $("#status").textContent = event.refused;
    $("#say").text.value ||= lastSentText;
  }
  if (event.present) {
    $("#present").replaceChildren(...event.present.map((user) => createElement("li", {}, renderBadge(user), user)));
  }
  if (wasScrolledToEnd || event.history) lines.scrollTop = lines.scrollHeight;
}

function connect(failureCount = 0) {
  const requestedRoom = new URLSearchParams(location.hash.slice(1)).get("room") ?? "";
  const room = sanitizeName(requestedRoom.toLowerCase()) || "lobby";
  if (room !== $("#room").textContent) renderEvent({ history: [], present: [] });
  const renderLink = (name) =>
    createElement("a", {
      href: `#${new URLSearchParams({ room: name })}`,
      textContent: name,
      ariaCurrent: name === room ? "page" : null,
    });
  rooms.add(room);
  $("#rooms").replaceChildren(...[...rooms].map(renderLink));
  $("#room").textContent = room;

  clearTimeout(reconnectTimer);
  clearInterval(heartbeatTimer);
  if (socket) {
    socket.onclose = null;
    socket.onmessage = null;
    socket.close();
  }
  const path = ["rooms", room, sessionStorage.user].map(encodeURIComponent).join("/");
  socket = new WebSocket(new URL(path, location.href.replace(/^http/, "ws")));
  socket.onopen = () => {
    failureCount = 0;
    $("#status").textContent = "";
    // The host replies to the heartbeat without waking the room from hibernation.
    heartbeatTimer = setInterval(() => socket.send("ping"), HEARTBEAT_INTERVAL_MS);
  };
  socket.onmessage = ({ data }) => {
    if (data !== "pong") renderEvent(JSON.parse(data));
  };
  socket.onclose = () => {
    $("#status").textContent = "Reconnecting…";
    const backoffMs = Math.min(1000 * 2 ** failureCount, MAX_BACKOFF_MS);
    const jitterFactor = 0.5 + 0.5 * Math.random();
    reconnectTimer = setTimeout(connect, backoffMs * jitterFactor, failureCount + 1);
  };
}

$("#say").onsubmit = (event) => {
  event.preventDefault();
  if (socket?.readyState !== WebSocket.OPEN) return;
  lastSentText = event.target.text.value;
  // JSON encoding distinguishes the chat message "ping" from the heartbeat.
  socket.send(JSON.stringify(lastSentText));
  $("#status").textContent = "";
  event.target.reset();
};
$("#go").onsubmit = (event) => {
  event.preventDefault();
  location.hash = new URLSearchParams({ room: event.target.room.value });
  event.target.reset();
};
$("#welcome").onclose = () => {
  sessionStorage.user = sanitizeName($("#welcome input").value);
  startSession();
};
addEventListener("hashchange", startSession);

function startSession() {
  if (sessionStorage.user) connect();
  else $("#welcome").showModal();
}
startSession();
