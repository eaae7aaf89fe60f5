
const MAX_SQL_ROWS = 1000;
const ALARM_HEADINGS = ["Schedule", "Due", "Failures", "Last error", ""];

function renderKeysTab({ objectPath }) {
  const keyPath = `${objectPath}/key`;
  const renderValue = (entry) => {
    if ("value" in entry) return createElement("span", {}, renderJson(entry.value));
    // The listing omits large values, so they are loaded on demand.
    const loadValue = async () => renderJson(await requestJson("GET", keyPath, { key: entry.key }));
    const container = createElement("span", {}, createElement("button", { onclick: () => renderInto(container, loadValue) }, "Show"));
    return container;
  };
  const renderCells = (entry) => [
    entry.key,
    renderValue(entry),
    formatSize(entry.bytes),
    createActionButton("Delete", () => requestJson("DELETE", keyPath, { key: entry.key }), `Delete the key ${entry.key}?`),
  ];
  const putKey = ({ key, value }) => requestJson("PUT", keyPath, { key }, value).then(showCurrentView);
  return [
    createPagedTable(`${objectPath}/keys`, ["Key", "Value", "Size", ""], (entry) => entry.key, renderCells, "There are no keys."),
    createElement("h2", {}, "Put a key"),
    createForm([createField("Key", "key"), createField("Value, as JSON", "value", { required: true, size: 40 })], "Put", putKey),
  ];
}

function renderSqlValue(value) {
  if (value === null) return createMutedText("NULL");
  return typeof value === "string" ? value : renderJson(value);
}

function renderSqlTab({ objectPath, summary }) {
  const sqlField = createField("SQL", "sql", { rows: 4, value: "SELECT name, sql FROM sqlite_schema" });
  const writeLabel = summary.has_data ? "Allow writes" : "Allow writes, and create the object";
  const writeField = createField(writeLabel, "write", { type: "checkbox" });
  return createForm([sqlField, writeField], "Run", async ({ sql, write }) => {
    const options = { write: Boolean(write), create: Boolean(write) && !summary.has_data };
    const { columns, rows, changed } = await requestJson("POST", `${objectPath}/sql`, options, sql);
    const visibleRows = rows.slice(0, MAX_SQL_ROWS).map((row) => row.map(renderSqlValue));
    const truncationNote = rows.length > MAX_SQL_ROWS ? `, of which ${MAX_SQL_ROWS} are shown` : "";
    return [createTable(columns, visibleRows, ""), createMutedText(`${rows.length} rows${truncationNote}; ${changed} changed`)];
  });
}

const acceptsString = (parameter) => [parameter.schema.type].flat().includes("string");

function createParameterField(parameter) {
  const label = `${parameter.name}: ${parameter.type}`;
  if (parameter.schema.type === "boolean") return createField(label, parameter.name, { type: "checkbox", value: "true" });
  const placeholder = acceptsString(parameter) ? "text" : "JSON";
  return createField(label, parameter.name, { placeholder, title: JSON.stringify(parameter.schema) });
}

/** Takes `input` literally if `parameter` accepts a string, and otherwise parses it as JSON. */
function encodeArgument(parameter, input) {
  // The form data omits an unchecked checkbox.
  if (input === undefined) return "false";
  if (input === "" && parameter.schema.type !== "string") return "null";
  if (acceptsString(parameter)) return JSON.stringify(input);
  try {
    return JSON.stringify(parseJson(input));
  } catch {
    throw new Error(`${parameter.name} is not JSON`);
  }
}

function renderMethodForm(method, className, objectName) {
  const form = createForm(method.parameters.map(createParameterField), `Call ${method.name}`, async (inputs) => {
    const body = `[${method.parameters.map((parameter) => encodeArgument(parameter, inputs[parameter.name]))}]`;
    const result = await requestJson("POST", `call/${encodePath(className, objectName, method.name)}`, {}, body);
    return createElement("pre", {}, JSON.stringify(result, null, 2));
  });
  const heading = createElement("div", {}, createElement("b", {}, method.name), createMutedText(` → ${method.result.type}  ${method.docs}`));
  return createElement("section", { className: "card" }, heading, form);
}

function renderAlarmCells(className, objectName, { schedule, due, failures, error }) {
  const postAction = (action) => requestJson("POST", `admin/objects/${encodePath(className, objectName, action)}`, { schedule });
  const buttons = [
    failures > 0 ? createActionButton("Retry", () => postAction("retry-alarm")) : null,
    createActionButton("Discard", () => postAction("discard-alarm"), "Discard this run?"),
  ];
  return [schedule ?? createMutedText("the alarm"), renderTime(due), failures, error ?? "", buttons];
}

function renderMethodsTab({ description, objectName }) {
  return description.methods.map((method) => renderMethodForm(method, description.class, objectName));
}

function renderAlarmsTab({ description, objectName, summary }) {
  const rows = summary.alarms.map((alarm) => renderAlarmCells(description.class, objectName, alarm));
  return createTable(ALARM_HEADINGS, rows, "There is no alarm or schedule.");
}

function renderSocketsTab({ summary }) {
  const rows = summary.sockets.map(({ address, tags, attachment, backlog }) => [address, tags.join(", "), renderJson(attachment), formatSize(backlog)]);
  return createTable(["Address", "Tags", "Attachment", "Backlog"], rows, "There are no sockets.");
}

const OBJECT_TABS = {
  Keys: renderKeysTab,
  SQL: renderSqlTab,
  Methods: renderMethodsTab,
  Alarms: renderAlarmsTab,
  Sockets: renderSocketsTab,
  Log: ({ description, objectName }) => renderLog({ class: description.class, name: objectName }),
};

async function renderObjectView(description, objectName, activeTab = "Keys") {
  const objectPath = `admin/objects/${encodePath(description.class, objectName)}`;
  const summary = await requestJson("GET", `${objectPath}/show`);
  const statusLabels = [
    summary.awake ? "awake" : "hibernated",
    ...(summary.has_data ? [] : ["no data"]),
    `keys ${formatSize(summary.key_bytes)}`,
    `database ${formatSize(summary.database_bytes)}`,
    `schema version ${summary.schema_version ?? "none"}`,
    `${summary.socket_count} sockets`,
  ];
  const tabLinks = Object.keys(OBJECT_TABS).map((tab) => createLink(tab, "object", description.class, objectName, tab));
  return [
    createElement("h1", {}, createLink(description.class, "class", description.class), " / ", objectName),
    createElement(
      "div",
      { className: "row" },
      createMutedText(statusLabels.join(" · ")),
      createActionButton("Evict", () => requestJson("POST", `${objectPath}/evict`)),
      createActionButton("Delete all", () => requestJson("POST", `${objectPath}/delete`), "Delete all of this object's data?"),
    ),
    createElement("div", { className: "tabs" }, tabLinks),
    OBJECT_TABS[activeTab]({ objectPath, description, objectName, summary }),
  ].flat();
}
