
const MAX_SAMPLE_COUNT = 90;
const SAMPLE_INTERVAL_MILLIS = 1000;
const MAX_LISTED_DEPLOYMENTS = 10;
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const CHART_HEIGHT = 100;
const CHART_PADDING = 5;

const samples = [];

/** Appends the current value of each metric, summed over its labels, to `samples`. */
async function recordSample() {
  const sample = { time: performance.now() / 1000 };
  const response = await sendRequest("GET", "metrics");
  for (const line of (await response.text()).split("\n")) {
    const [, name, value] = line.match(/^dormouse_(\w+)(?:{.*})? (\S+)$/) ?? [];
    if (name) sample[name] = (sample[name] ?? 0) + Number(value);
  }
  samples.push(sample);
  samples.splice(0, samples.length - MAX_SAMPLE_COUNT);
}

const computeDelta = (name, sample, previousSample) => (sample[name] ?? 0) - (previousSample[name] ?? 0);
const createGaugeSeries = (name) => (sample) => sample[name] ?? 0;
const createRateSeries = (name) => (sample, previousSample) =>
  computeDelta(name, sample, previousSample) / computeDelta("time", sample, previousSample);
const createMeanMillisSeries = (name) => (sample, previousSample) =>
  (1000 * computeDelta(`${name}_sum`, sample, previousSample)) / (computeDelta(`${name}_count`, sample, previousSample) || 1);

/** Maps each chart's title to a function that computes one point from two consecutive samples. */
const CHARTS = {
  "Calls per second": createRateSeries("calls_total"),
  "Errors per second": createRateSeries("errors_total"),
  "Mean latency, ms": createMeanMillisSeries("call_seconds"),
  "Mean commit, ms": createMeanMillisSeries("commit_seconds"),
  "Awake objects": createGaugeSeries("awake_objects"),
  "Events in mailboxes": createGaugeSeries("mailbox_events"),
  "Open sockets": createGaugeSeries("sockets"),
  "Mean alarm lag, ms": createMeanMillisSeries("alarm_lag_seconds"),
};

function renderChart([title, computeValue]) {
  const values = samples.slice(1).map((sample, index) => computeValue(sample, samples[index]));
  const maxValue = Math.max(...values) || 1;
  const computeY = (value) => CHART_HEIGHT - CHART_PADDING - ((CHART_HEIGHT - 2 * CHART_PADDING) * value) / maxValue;
  const polyline = document.createElementNS(SVG_NAMESPACE, "polyline");
  polyline.setAttribute("points", values.map((value, index) => `${index},${computeY(value)}`).join(" "));
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  svg.setAttribute("viewBox", `0 0 ${Math.max(1, values.length - 1)} ${CHART_HEIGHT}`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(polyline);
  const latestValue = values.at(-1)?.toLocaleString(undefined, { maximumFractionDigits: 1 }) ?? "…";
  return createElement("div", { className: "card" }, createElement("h3", {}, title), createElement("b", {}, latestValue), svg);
}

async function renderOverview(servedClasses) {
  const chartContainer = createElement("div", { className: "charts" });
  const { signal } = viewController;
  const refreshCharts = async () => {
    if (signal.aborted) return;
    await renderInto(chartContainer, () => recordSample().then(() => Object.entries(CHARTS).map(renderChart)));
    setTimeout(refreshCharts, SAMPLE_INTERVAL_MILLIS);
  };
  refreshCharts();

  const storedClasses = await requestJson("GET", "admin/stored");
  const classRows = storedClasses.map((storedClass) => [
    storedClass.served ? createLink(storedClass.class, "class", storedClass.class) : `${storedClass.class} (not served)`,
    storedClass.app,
    storedClass.objects.toLocaleString(),
    formatSize(storedClass.bytes),
    servedClasses.find(({ description }) => description.class === storedClass.class)?.awake ?? 0,
  ]);
  const deployments = await requestJson("GET", "admin/deployments");
  const deploymentRows = deployments
    .slice(0, MAX_LISTED_DEPLOYMENTS)
    .map(({ id, app, created, current }) => [id, app, renderTime(created), current ? "current" : ""]);
  return [
    createElement("h1", {}, "Overview"),
    chartContainer,
    createElement("h2", {}, "Classes"),
    createTable(["Class", "App", "Objects", "Size", "Awake"], classRows, "Nothing is deployed."),
    createElement("h2", {}, "Latest deployments"),
    createTable(["Id", "App", "Created", ""], deploymentRows, "There are no deployments."),
  ];
}
