// DOM construction and formatting. Titles, ids and causes are untrusted, so strings are only inserted as text nodes.

export const $ = (selector, root = document) => root.querySelector(selector);

function populateElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Does not modify `parent` if its children are unchanged, so that a refresh keeps focus and selected text.
export function updateChildren(parent, children) {
  const isUnchanged =
    children.length === parent.children.length &&
    children.every((child, index) => child.isEqualNode(parent.children[index]));
  if (!isUnchanged) parent.replaceChildren(...children);
}

export function showTable(table, headings, rows, emptyMessage) {
  // A narrow table hides its heading row, and shows each cell's data-heading instead.
  const createRow = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell, index) => html(tag, { "data-heading": headings[index] }, cell)),
    );
  if (!rows.length) return updateChildren(table, [html("caption", { class: "muted" }, emptyMessage)]);
  updateChildren(table, [
    html("thead", {}, createRow("th", headings)),
    html(
      "tbody",
      {},
      rows.map((cells) => createRow("td", cells)),
    ),
  ]);
}

export function showAlert(node, message) {
  node.hidden = !message;
  node.textContent = message ?? "";
}

export const formatNumber = (value) =>
  value == null ? "–" : value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 10 ? 1 : 0 });

export const formatPrice = (value) =>
  value.toLocaleString("en", { minimumFractionDigits: Number.isInteger(value) ? 0 : 2, maximumFractionDigits: 20 });

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatAge(ts) {
  const seconds = (Date.now() - ts) / 1000;
  for (const [unitSeconds, unit] of [
    [31557600, "y"],
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ]) {
    if (seconds >= unitSeconds) return `${Math.floor(seconds / unitSeconds)} ${unit} ago`;
  }
  return "just now";
}
