// "Why not this item?": the rule that removed an item from the list on the page, or its rank and largest features.

import { fetchJson } from "./client.js";
import { $, html, showTable, updateChildren } from "./dom.js";

const STATUS_LABELS = { listed: "In the list", ranked: "Not in the list", removed: "Removed" };

// An invalid item id is this panel's result, and does not fail the rest of the user's view.
export const fetchDiagnosis = (itemId, request, signal) =>
  fetchJson(`v1/diagnosis?item_id=${encodeURIComponent(itemId)}`, { body: request, signal }).catch((error) =>
    error.status === 400 ? { error: error.message } : Promise.reject(error),
  );

// `diagnosis` is null to clear the panel.
export function showDiagnosis(diagnosis, title) {
  updateChildren($("#verdict"), diagnosis ? createVerdict(diagnosis, title) : []);
  const features = diagnosis?.features ?? [];
  const maxMagnitude = Math.max(...features.map(({ contribution }) => Math.abs(contribution)));
  const rows = features.map(({ name, value, contribution }) => [
    html("code", {}, name),
    value.toFixed(2).replace("-", "−"),
    [
      html("meter", {
        value: Math.abs(contribution),
        max: maxMagnitude,
        class: contribution < 0 ? "negative" : "positive",
        "aria-hidden": true,
      }),
      `${contribution < 0 ? "−" : "+"}${Math.abs(contribution).toFixed(2)}`,
    ],
  ]);
  $("#features").hidden = !rows.length;
  showTable($("#features"), ["Feature", "Value", "Contribution"], rows, "");
}

function createVerdict({ error, status, rule, message, rank, score, campaign_ids }, title) {
  if (error) return [html("p", { class: "alert" }, error)];
  const details = [
    rule && `rule ${rule}`,
    rank && `rank ${rank} by score`,
    score != null && `score ${score.toFixed(2)}`,
    campaign_ids && `campaigns: ${campaign_ids.join(", ")}`,
  ];
  return [
    html("p", {}, html("span", { class: `badge ${status}` }, STATUS_LABELS[status]), " ", html("b", {}, title)),
    html("p", {}, message),
    html("p", { class: "muted" }, details.filter(Boolean).join(" · ")),
  ];
}
