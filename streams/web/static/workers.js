// Throughput, lag, delay and dead letters, over all the workers of the group.

import { fetchJson } from "./client.js";
import { $, formatAge, html, formatNumber, formatCount, updateChildren, showTable, svg } from "./dom.js";

const sum = (values) => values.reduce((total, value) => total + value, 0);
// Percentiles cannot be summed, so the group's value is the maximum over its workers.
const maxOrNull = (values) => (values.length ? Math.max(...values) : null);

let knownUrls = []; // from the last response, the responding worker first

export async function refreshWorkers() {
  const workers = await fetchJson("v1/workers");
  knownUrls = workers.map((worker) => worker.url);
  const statuses = workers.map((worker) => worker.status).filter(Boolean);
  const sumField = (name) => sum(statuses.map((status) => status[name]));
  const readyCount = workers.filter((worker) => !worker.problem).length;
  const allReady = readyCount === workers.length;
  showHealth(`${allReady ? "" : `${readyCount} of `}${formatCount(workers.length, "worker")} ready`, allReady);

  const fallbackShare = Math.round(
    (100 * sumField("fallbacks")) / Math.max(sumField("lists"), sumField("fallbacks"), 1),
  );
  const lag = combineSeries(workers, "lag", sum);
  showGauge(
    "#events",
    combineSeries(workers, "events_per_second", sum),
    `${formatNumber(sumField("events"))} since start`,
  );
  showGauge("#lists", combineSeries(workers, "lists_per_second", sum), `${fallbackShare}% fallbacks`);
  showGauge("#lag", lag, `peak ${formatNumber(maxOrNull(lag))}`);
  showGauge(
    "#delay",
    combineSeries(workers, "delay_p50_ms", maxOrNull),
    `p99 ${formatNumber(combineSeries(workers, "delay_p99_ms", maxOrNull).at(-1))} ms`,
  );

  const deadLetters = statuses.flatMap((status) => status.recent_dead_letters).sort((a, b) => b.ts - a.ts);
  $("#dead-letter-count").textContent = `${formatNumber(sumField("dead_letters"))} since start`;
  showTable(
    $("#dead-letters"),
    ["Cause", "Topic : partition : offset", "When"],
    deadLetters.map(createDeadLetterRow),
    "None.",
  );
  showWorkers(workers);
}

// The other workers are seen only through the one that failed to respond, so their state is unknown too.
export function showWorkersError({ message }) {
  showHealth(message, false);
  for (const gauge of ["#events", "#lists", "#lag", "#delay"]) showGauge(gauge, [], "");
  $("#dead-letter-count").textContent = "";
  showTable($("#dead-letters"), [], [], message);
  showWorkers(
    knownUrls.map((url, index) => ({ url, problem: index ? "unknown" : message })),
    message,
  );
}

function showWorkers(workers, emptyMessage) {
  const headings = ["Worker", "State", "Model", "Partitions", "Events", "Lists", "Lag"];
  showTable($("#workers"), headings, workers.map(createWorkerRow), emptyMessage);
}

function showHealth(text, isHealthy) {
  $("#health").textContent = text;
  $("#health").className = `health ${isHealthy ? "good" : "bad"}`;
  $(".gauges").classList.toggle("stale", !isHealthy);
}

// One value per second, oldest first. The workers' histories are aligned at their last sample.
function combineSeries(workers, name, combine) {
  const length = Math.max(...workers.map((worker) => worker.history.length));
  return Array.from({ length }, (_, index) =>
    combine(workers.map((worker) => worker.history.at(index - length)?.[name]).filter((value) => value != null)),
  );
}

function showGauge(selector, values, caption) {
  const gauge = $(selector);
  $("b", gauge).textContent = formatNumber(values.at(-1));
  $("small", gauge).textContent = caption;
  const { width, height } = $("svg", gauge).getBoundingClientRect();
  // An old spike, such as the backlog at start, is clipped so that it does not flatten the recent values.
  const upperQuartile = values.toSorted((a, b) => a - b)[Math.floor(values.length * 0.75)] ?? 0;
  const yMax = Math.max(upperQuartile, ...values.slice(-20), 10) * 1.25;
  const points = values.flatMap((value, index) =>
    value == null ? [] : [[(index * width) / Math.max(values.length - 1, 1), (height - 1) * (1 - value / yMax)]],
  );
  if (points.length < 2) return updateChildren($("svg", gauge), []);
  const line = `M${points.join("L")}`;
  const area = `${line}V${height}H${points[0][0]}z`;
  updateChildren($("svg", gauge), [svg("path", { class: "area", d: area }), svg("path", { class: "line", d: line })]);
}

const createDeadLetterRow = ({ cause, topic, partition, offset, ts }) => [
  html("span", { class: "cause" }, cause),
  html("code", {}, `${topic}:${partition}:${offset}`),
  formatAge(ts),
];

const createWorkerRow = ({ url, problem, model, model_problem, status }) => [
  html("code", {}, url),
  problem ? html("span", { class: "cause" }, problem) : html("span", { class: "badge live" }, "ready"),
  [html("code", {}, model ?? "–"), model_problem && html("span", { class: "cause" }, model_problem)],
  status?.partitions.join(", ") || "–",
  formatNumber(status?.events),
  formatNumber(status?.lists),
  formatNumber(status?.lag),
];
