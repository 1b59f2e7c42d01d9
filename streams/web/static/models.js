// The models, their roles on this worker and their validation scores.

import { fetchJson } from "./client.js";
import { $, formatAge, html, showTable } from "./dom.js";

// Each entry: the column heading, the metric's key, the baseline metric's key, and the baseline's label.
const METRIC_COLUMNS = [
  ["NDCG", "open_ndcg", "open_ndcg_popularity", "popularity"],
  ["NDCG, place", "place_ndcg", "place_ndcg_popularity", "popularity"],
  ["Hotel RMSE", "hotel_rmse_model", "hotel_rmse_biases", "user and hotel biases"],
];

export async function refreshModels() {
  const models = await fetchJson("v1/models");
  const columns = METRIC_COLUMNS.filter(([, name]) =>
    models.some(({ manifest }) => manifest?.validation[name] != null),
  );
  const rows = models.map(({ version, role, share, manifest, problem }) => [
    [html("code", {}, version), problem && html("span", { class: "cause" }, problem)],
    html("span", { class: `badge ${role}` }, share > 0 && share < 1 ? `${role} ${+(share * 100).toFixed(1)}%` : role),
    manifest ? formatAge(manifest.created) : "–",
    ...columns.map((column) => createMetricCell(column, manifest?.validation ?? {})),
  ]);
  const headings = ["Version", "Role", "Trained", ...columns.map(([heading]) => heading)];
  showTable($("#models"), headings, rows, "None yet: run tripcast retrain.");
}

export const showModelsError = (error) => showTable($("#models"), [], [], error.message);

function createMetricCell([, name, baseline, baselineLabel], metrics) {
  if (metrics[name] == null) return "–";
  const baselineText = html(
    "span",
    { class: "muted", title: baselineLabel },
    ` / ${metrics[baseline]?.toFixed(3) ?? "–"}`,
  );
  return [html("b", {}, metrics[name].toFixed(3)), baselineText];
}
