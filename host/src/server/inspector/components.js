// The scripts in this directory are concatenated into one module. Data enters the DOM only as text nodes.

const PAGE_SIZE = 100;
const SIZE_UNITS = ["B", "kB", "MB", "GB", "TB"];

/** Held only in memory, because an app's pages may share this origin's storage. */
let rootToken = "";

/** Aborted on navigation, to cancel the requests of the previous view. */
let viewController = new AbortController();

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return element;
}

const encodePath = (...segments) => segments.map(encodeURIComponent).join("/");
const createMutedText = (text) => createElement("span", { className: "muted" }, text);
const renderJson = (value) => createElement("code", {}, JSON.stringify(value));
const renderTime = (unixMillis) => (unixMillis === null ? createMutedText("none") : new Date(unixMillis).toLocaleString());

function createLink(text, ...segments) {
  const href = `#${encodePath(...segments)}`;
  return createElement("a", { href, ariaCurrent: href === (location.hash || "#") ? "page" : null }, text);
}

function formatSize(byteCount) {
  const exponent = Math.min(SIZE_UNITS.length - 1, Math.floor(Math.log10(Math.max(1, byteCount)) / 3));
  return `${(byteCount / 1000 ** exponent).toFixed(exponent ? 1 : 0)} ${SIZE_UNITS[exponent]}`;
}

/** Preserves the source text of each number that does not round-trip through a double. */
function parseJson(json) {
  return JSON.parse(json, (_, value, { source } = {}) =>
    typeof value === "number" && source && source !== String(value) ? JSON.rawJSON(source) : value,
  );
}

/** `path` is relative to the host's base URL. Throws the message of an error response. */
async function sendRequest(method, path, query = {}, body = undefined) {
  const parameters = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  const baseUrl = location.href.replace(/admin\/?([?#].*)?$/, "");
  const url = new URL(`${path}?${new URLSearchParams(parameters)}`, baseUrl);
  const signal = method === "GET" ? viewController.signal : undefined;
  const response = await fetch(url, { method, body, signal, headers: { authorization: `Bearer ${rootToken}` } });
  if (response.ok) return response;
  const { error } = await response.json();
  throw Object.assign(new Error(error.message), { status: response.status });
}

async function requestJson(method, path, query, body) {
  const response = await sendRequest(method, path, query, body);
  return parseJson(await response.text());
}

const createRow = (cellTag, cells) => createElement("tr", {}, cells.map((cell) => createElement(cellTag, {}, cell)));

function createTable(headings, rows, emptyMessage) {
  if (rows.length === 0) return createElement("p", {}, createMutedText(emptyMessage));
  const head = createElement("thead", {}, createRow("th", headings));
  const body = createElement("tbody", {}, rows.map((cells) => createRow("td", cells)));
  return createElement("table", {}, head, body);
}

/** Replaces the children of `container` with the result of `render`, or with its error message. */
async function renderInto(container, render) {
  try {
    container.replaceChildren(...[await render()].flat().filter(Boolean));
  } catch (error) {
    if (error.name === "AbortError") return;
    container.replaceChildren(createElement("p", { className: "error", role: "alert" }, error.message));
  }
}

function createField(label, name, properties = {}) {
  const input = createElement(properties.rows ? "textarea" : "input", { name, ...properties });
  return createElement("label", {}, createElement("span", {}, label), input);
}

/** Returns a section with a form, followed by the result of `onSubmit`. The section has a `submitForm` method. */
function createForm(fields, submitLabel, onSubmit) {
  const resultContainer = createElement("div", { className: "stack" });
  const form = createElement("form", { className: "row" }, fields, createElement("button", { type: "submit" }, submitLabel));
  const submitForm = () => renderInto(resultContainer, () => onSubmit(Object.fromEntries(new FormData(form))));
  form.onsubmit = (event) => {
    event.preventDefault();
    submitForm();
  };
  return Object.assign(createElement("section", {}, form, resultContainer), { submitForm });
}

/** Returns a button that runs `action`, and then reloads the view. `confirmationPrompt` is optional. */
function createActionButton(label, action, confirmationPrompt) {
  const button = createElement("button", { type: "button" }, label);
  const container = createElement("span", {}, button, " ");
  button.onclick = () => {
    if (confirmationPrompt && !confirm(confirmationPrompt)) return;
    renderInto(container, () => action().then(showCurrentView));
  };
  return container;
}

/** Returns a prefix search over the endpoint `path`. `getCursor` returns the `after` value for an entry. */
function createPagedTable(path, headings, getCursor, renderCells, emptyMessage) {
  const searchForm = createForm([createField("Prefix", "prefix")], "Search", async ({ prefix }) => {
    const entries = [];
    const container = createElement("div", { className: "stack" });
    const loadNextPage = async () => {
      const after = entries.length ? getCursor(entries.at(-1)) : null;
      const page = await requestJson("GET", path, { prefix, limit: PAGE_SIZE, after });
      entries.push(...page);
      const moreButton = createElement("button", { onclick: () => renderInto(container, loadNextPage) }, "More");
      return [createTable(headings, entries.map(renderCells), emptyMessage), page.length === PAGE_SIZE && moreButton];
    };
    await renderInto(container, loadNextPage);
    return container;
  });
  searchForm.submitForm();
  return searchForm;
}
