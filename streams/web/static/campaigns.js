// The active and scheduled campaigns.

import { fetchJson } from "./client.js";
import { $, html, showTable } from "./dom.js";
import { formatFilter } from "./filters.js";

const HEADINGS = ["Campaign", "State", "Action", "Items", "Audience", "Placements", "Period"];

export async function refreshCampaigns() {
  const reports = await fetchJson("v1/campaigns");
  const selectState = (state) => reports.filter((report) => report.state === state);
  const [active, scheduled] = [selectState("active"), selectState("scheduled")];
  const rows = [...active, ...scheduled].map(({ state, campaign }) => [
    html("code", {}, campaign.campaign_id),
    html("span", { class: `badge ${state}` }, state),
    formatAction(campaign),
    formatFilter(campaign.filter),
    campaign.audience ? formatFilter(campaign.audience) : "everyone",
    campaign.placements?.join(", ") ?? "all",
    formatPeriod(campaign),
  ]);
  $("#campaign-count").textContent = rows.length ? `${active.length} active, ${scheduled.length} scheduled` : "";
  showTable($("#campaigns"), HEADINGS, rows, "None is active or scheduled.");
}

export function showCampaignsError(error) {
  $("#campaign-count").textContent = "";
  showTable($("#campaigns"), [], [], error.message);
}

function formatAction({ action, weight = 1, position = 1, count = 1 }) {
  if (action === "pin") return `pin at ${position}${count > 1 ? `–${position + count - 1}` : ""}`;
  return action === "boost" ? `boost +${weight}` : action;
}

const formatTime = (ts) => `${new Date(ts).toISOString().slice(0, 16).replace("T", " ")} UTC`;

const formatPeriod = ({ start, end }) =>
  [start && `from ${formatTime(start)}`, end && `until ${formatTime(end)}`].filter(Boolean).join(" ") || "always";
