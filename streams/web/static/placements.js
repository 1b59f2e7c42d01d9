// The selector of the placement to preview, and a summary of its settings.

import { $, formatCount, html, updateChildren } from "./dom.js";
import { formatFilter } from "./filters.js";

// A link can name a placement that the worker lacks. It stays selected, beside the worker's error.
export function showPlacements(placements, selectedName) {
  const names = new Set(["", ...placements.map(({ name }) => name), selectedName]);
  updateChildren(
    $("#placement"),
    [...names].map((name) => html("option", { value: name }, name || "Default feed")),
  );
  $("#placement").value = selectedName;
  $("#placement").hidden = names.size === 1;
  const { k, filter, push } = placements.find(({ name }) => name === selectedName) ?? {};
  const details = [k && formatCount(k, "item"), filter && formatFilter(filter), push && "pushed"];
  $("#placement-summary").textContent = details.filter(Boolean).join(" · ");
}
