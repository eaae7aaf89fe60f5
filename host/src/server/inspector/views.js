
const MAX_LOG_ROWS = 1000;
const UNAUTHORIZED_STATUS = 401;

const createObjectLink = (object) => createLink(`${object.class} / ${object.name}`, "object", object.class, object.name, "Keys");

function renderClassView(description) {
  const renderCells = (object) => [
    createLink(object.name || createMutedText("the empty name"), "object", description.class, object.name, "Keys"),
    formatSize(object.bytes),
    object.schema_version ?? createMutedText("none"),
    renderTime(object.next_alarm),
    object.awake ? "awake" : createMutedText("hibernated"),
  ];
  const openObject = ({ name }) => {
    location.hash = encodePath("object", description.class, name, "Methods");
  };
  const headings = ["Name", "Size", "Schema version", "Next alarm", "State"];
  const listPath = `admin/objects/${encodePath(description.class)}`;
  return [
    createElement("h1", {}, description.class),
    createMutedText(description.docs),
    createForm([createField("Object name", "name")], "Open", openObject),
    createElement("h2", {}, "Objects that have data"),
    createPagedTable(listPath, headings, (object) => object.name, renderCells, "There are no objects."),
  ];
}

async function renderFailuresView() {
  const alarms = await requestJson("GET", "admin/alarms");
  const alarmRows = alarms.map(({ object, ...alarm }) => [createObjectLink(object), ...renderAlarmCells(object.class, object.name, alarm)]);
  const sends = await requestJson("GET", "admin/sends");
  const sendRows = sends.map((send) => [
    send.state,
    createObjectLink(send.from),
    createObjectLink(send.to),
    createElement("code", {}, `${send.method} ${send.arguments}`),
    send.error,
    [
      createActionButton("Retry", () => requestJson("POST", `admin/sends/${send.id}/retry`)),
      createActionButton("Discard", () => requestJson("POST", `admin/sends/${send.id}/discard`), "Delete this send permanently?"),
    ],
  ]);
  return [
    createElement("h1", {}, "Failures"),
    createElement("h2", {}, "Failing alarms and schedules"),
    createTable(["Object", ...ALARM_HEADINGS], alarmRows, "There are no failing alarms or schedules."),
    createElement("h2", {}, "Failed and parked sends"),
    createTable(["State", "From", "To", "Call", "Error", ""], sendRows, "There are no failed or parked sends."),
  ];
}

/** Follows the log records that match `filter`, and shows the newest first. */
function renderLog(filter) {
  const tableBody = createElement("tbody");
  const statusContainer = createElement("div");
  const prependRecord = (record) => {
    const cells = [
      new Date(record.time).toLocaleTimeString(undefined, { hourCycle: "h23" }),
      createElement("span", { className: record.level }, record.level),
      record.name === undefined ? "" : createObjectLink(record),
      record.message,
      createMutedText(record.request ?? ""),
    ];
    tableBody.prepend(createRow("td", cells));
    tableBody.children[MAX_LOG_ROWS]?.remove();
  };
  renderInto(statusContainer, async () => {
    const response = await sendRequest("GET", "admin/logs", { ...filter, follow: true });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let partialLine = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = (partialLine + chunk.value).split("\n");
      partialLine = lines.pop();
      for (const line of lines) prependRecord(JSON.parse(line));
    }
    return createMutedText("The host has stopped.");
  });
  const tableHead = createElement("thead", {}, createRow("th", ["Time", "Level", "Object", "Message", "Request"]));
  return [statusContainer, createElement("table", {}, tableHead, tableBody)];
}

function renderSignInView() {
  const tokenField = createField("Root token", "secret", { type: "password", size: 40, autofocus: true, autocomplete: "current-password" });
  const signIn = async ({ secret }) => {
    rootToken = secret.trim();
    await requestJson("GET", "admin/classes").then(showCurrentView);
  };
  return [
    createElement("h1", {}, "Sign in"),
    createMutedText("The token is the host's DORMOUSE_TOKEN, or the file `token` in its data directory."),
    createForm([tokenField], "Sign in", signIn),
  ];
}

/** Returns `null` if the host rejects `rootToken`. */
async function fetchServedClasses() {
  try {
    return await requestJson("GET", "admin/classes");
  } catch (error) {
    if (error.status === UNAUTHORIZED_STATUS) return null;
    throw error;
  }
}

/** Updates the navigation bar, and returns the elements of the view that the URL's fragment selects. */
async function renderCurrentView() {
  const navigation = document.querySelector("nav");
  const title = createElement("h1", {}, "Dormouse");
  const servedClasses = await fetchServedClasses();
  if (!servedClasses) {
    navigation.replaceChildren(title);
    return renderSignInView();
  }
  navigation.replaceChildren(
    title,
    createLink("Overview"),
    createLink("Failures", "failures"),
    createLink("Log", "log"),
    createElement("h3", {}, "Classes"),
    ...servedClasses.map(({ description }) => createLink(description.class, "class", description.class)),
  );

  const [viewName, className, objectName, activeTab] = location.hash.slice(1).split("/").map(decodeURIComponent);
  const description = servedClasses.find((servedClass) => servedClass.description.class === className)?.description;
  if (viewName === "failures") return renderFailuresView();
  if (viewName === "log") return [createElement("h1", {}, "Log"), ...renderLog({})];
  if (viewName === "class" && description) return renderClassView(description);
  if (viewName === "object" && description) return renderObjectView(description, objectName, activeTab);
  return renderOverview(servedClasses);
}

function showCurrentView() {
  viewController.abort();
  viewController = new AbortController();
  const container = createElement("div");
  document.querySelector("main").replaceChildren(container);
  return renderInto(container, renderCurrentView);
}

addEventListener("hashchange", showCurrentView);
showCurrentView();
