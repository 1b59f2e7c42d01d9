// One user's profile, live list and map, and the diagnosis of one item.

import { fetchJson } from "./client.js";
import { fetchDiagnosis, showDiagnosis } from "./diagnosis.js";
import { $, formatAge, formatPrice, html, updateChildren, showAlert } from "./dom.js";
import { formatLink, readLink, updateLink } from "./link.js";
import { decodeCellCentre, showMap } from "./map.js";
import { showPlacements } from "./placements.js";
import { initShowcaseControls } from "./showcase.js";

const ACTION_LABELS = { view: "Viewed", click: "Clicked", fav: "Saved", cart: "Carted", buy: "Bought", book: "Booked" };
const MAX_QUERY_LENGTH = 7000; // the server's limit for a URL is 8,190 bytes
const STANDARD_FIELDS = ["item_id", "title", "place", "topic", "price"]; // shown whether or not a placement has them

let demoData = null;
let placements = null;
let view = null; // the user, destination and placement on the page, and the controller that aborts their requests
let diagnosedItemId = "";
let currentItemIds = []; // in the order last shown
let previousItemIds = []; // before the last change of order
let latestRefreshId = 0; // responses to older refreshes are discarded

const getSelectedUser = () => readLink().user || demoData?.showcase.people[0]?.user_id || "";
const selectUser = (user) => updateLink({ user });
// Leading and trailing whitespace is part of an id, and invisible without quotes.
const formatId = (id) => (id === id.trim() ? id : `“${id}”`);

window.onhashchange = () => refreshUserView().catch(showUserViewError);
$("#place").onchange = ({ target }) => updateLink({ user: getSelectedUser(), place: target.value.trim() });
$("#placement").onchange = ({ target }) => updateLink({ user: getSelectedUser(), placement: target.value });
$("#diagnose").onsubmit = (event) => {
  event.preventDefault();
  updateLink({ user: getSelectedUser(), item: event.target.itemId.value });
};
$("#lookup").onsubmit = (event) => {
  event.preventDefault();
  selectUser(event.target.user.value);
};

export async function refreshUserView() {
  const refreshId = ++latestRefreshId;
  try {
    if (!demoData) {
      demoData = await fetchJson("v1/showcase");
      initShowcaseControls(demoData.showcase, selectUser, getSelectedUser);
    }
    const [user, { place, placement, item }] = [getSelectedUser(), readLink()];
    if (user !== view?.user || place !== view?.place || placement !== view?.placement) {
      switchView(user, place, placement);
    }
    if (item !== diagnosedItemId) {
      $("#diagnose").itemId.value = diagnosedItemId = item;
      showDiagnosis(null);
    }
    if (!placements) {
      placements = await fetchJson("v1/placements");
      showPlacements(placements, view.placement);
    }
    const data = user && (await fetchUserData(view, item));
    if (refreshId !== latestRefreshId) return;
    showUserViewError(null);
    if (data) showUserData(data);
  } catch (error) {
    if (refreshId === latestRefreshId) throw error;
  }
}

export function showUserViewError(error) {
  showAlert($("#user-error"), error?.message);
  $(".user-view").classList.toggle("stale", Boolean(error));
}

// Clears the previous view's data in the same task that changes the heading, since the next requests may fail or hang.
function switchView(user, place, placement) {
  view?.controller.abort();
  if (user !== view?.user) {
    const person = demoData.showcase.people.find(({ user_id }) => user_id === user);
    $("#name").textContent = person?.name ?? (formatId(user) || "Any user");
    $("#note").textContent = person?.note ?? (user ? "" : "Look one up by their id.");
    for (const button of $("#people").children) button.ariaPressed = String(button.value === user);
    if (view || readLink().user) $("#lookup").user.value = readLink().user;
    for (const selector of ["#cell", "#cluster", "#event-count"]) $(selector).textContent = "–";
    updateChildren($("#recent"), []);
    showAlert($("#post-error"), null);
  }
  if (place !== (view?.place ?? "")) $("#place").value = place;
  showPlacements(placements ?? [], placement);
  for (const control of $("#diagnose").elements) control.disabled = !user;
  view = { user, place, placement, controller: new AbortController() };
  currentItemIds = [];
  previousItemIds = [];
  updateChildren($("#picks"), []);
  updateChildren($("#item-ids"), []);
  showDiagnosis(null);
  showMap(null, []);
  showUserViewError(null);
}

async function fetchUserData({ user, place, placement, controller: { signal } }, itemId) {
  // The id is not in the path, from which the browser would remove "." and "..".
  const profilePath = `v1/users?user_id=${encodeURIComponent(user)}`;
  const request = { user_id: user, place, placement };
  const [profile, list, diagnosis] = await Promise.all([
    fetchJson(profilePath, { signal }).catch((error) => (error.status === 404 ? null : Promise.reject(error))),
    fetchJson("v1/recommendations", { body: request, signal }),
    itemId ? fetchDiagnosis(itemId, request, signal) : null,
  ]);
  const events = profile?.events ?? [];
  const eventItemIds = events
    .filter(({ kind, id }) => id && (kind === "travel" || kind === "review"))
    .map(({ id }) => id);
  const ids = [...list.items.map((pick) => pick.item_id), ...eventItemIds, diagnosis?.item_id].filter(Boolean);
  return { profile, events, list, diagnosis, items: await fetchItems(ids, signal) };
}

async function fetchItems(ids, signal) {
  const queries = [];
  for (const id of new Set(ids)) {
    const parameter = `id=${encodeURIComponent(id)}`;
    if (queries.length && queries.at(-1).length + parameter.length < MAX_QUERY_LENGTH) {
      queries.push(`${queries.pop()}&${parameter}`);
    } else queries.push(parameter);
  }
  const responses = await Promise.all(queries.map((query) => fetchJson(`v1/items?${query}`, { signal })));
  return new Map(responses.flat().map((item) => [item.item_id, item]));
}

function showUserData({ profile, events, list, diagnosis, items }) {
  showProfile(profile, events, items);
  showList(list.items, items);
  showDiagnosis(diagnosis, getTitle(items.get(diagnosis?.item_id), diagnosis?.item_id));
  updateChildren(
    $("#item-ids"),
    [...items.values()].map((item) => html("option", { value: item.item_id }, getTitle(item))),
  );
  const currentCell = profile?.cell
    ? { ...decodeCellCentre(profile.cell), label: findCityName(profile.cell) ?? profile.cell }
    : null;
  const picks = list.items.map((pick, index) => ({ ...items.get(pick.item_id), rank: index + 1 }));
  const locatedPicks = picks.filter((pick) => pick.lat != null);
  showMap(
    currentCell,
    locatedPicks.map(({ lat, lon, place, rank, ...item }) => ({ lat, lon, rank, label: place, title: getTitle(item) })),
  );
}

const getTitle = (item, id) => item?.title || item?.item_id || id || "an item no longer listed";

function findCityName(cell) {
  const { lat, lon } = decodeCellCentre(cell);
  return demoData.showcase.cities.find((city) => Math.hypot(city.lat - lat, city.lon - lon) < 0.5)?.name;
}

// For each kind of event: a function that returns its CSS class, verb and object.
const EVENT_FORMATTERS = {
  shop: ({ action, id, token }) => [
    "shop",
    ACTION_LABELS[action],
    demoData.titles[token] ?? id ?? `product ${token.toString(16)}`,
  ],
  location: ({ id }) => ["moved", "Was in", findCityName(id) ?? id],
  travel: ({ action, id }, items) => ["travel", ACTION_LABELS[action], getTitle(items.get(id), id)],
  review: ({ id }, items) => ["travel", "Reviewed", getTitle(items.get(id), id)],
};

function showProfile(profile, events, items) {
  $("#cell").textContent = profile?.cell || "–";
  $("#cluster").textContent = profile?.cluster >= 0 ? profile.cluster : "–";
  $("#event-count").textContent = events.length;
  const listItems = events.map((event) => {
    const [className, verb, object] = EVENT_FORMATTERS[event.kind](event, items);
    return html(
      "li",
      {},
      html("b", { class: className }, verb),
      html("span", { title: object }, object),
      html("time", {}, formatAge(event.ts)),
    );
  });
  const emptyMessage = profile ? "None; only attributes are known." : describeUnknownUser(view.user);
  updateChildren($("#recent"), listItems.length ? listItems : [html("li", { class: "muted" }, emptyMessage)]);
}

function describeUnknownUser(user) {
  const trimmed = user.trim();
  const link =
    trimmed && trimmed !== user ? html("a", { href: formatLink({ user: trimmed }) }, `Look up “${trimmed}”`) : null;
  return ["Nothing is stored for this user, so they get the fallback list. ", link];
}

function showList(picks, items) {
  const ids = picks.map((pick) => pick.item_id);
  if (JSON.stringify(ids) !== JSON.stringify(currentItemIds)) {
    [previousItemIds, currentItemIds] = [currentItemIds.length ? currentItemIds : ids, ids];
  }
  const listItems = picks.map(({ item_id, score, reason, promoted, fields = {} }, index) => {
    const item = items.get(item_id);
    const details = [item?.place, item?.topic, item?.price != null && `price ${formatPrice(item.price)}`].filter(
      Boolean,
    );
    const extraFields = Object.entries(fields)
      .filter(([name]) => !STANDARD_FIELDS.includes(name.toLowerCase()))
      .map(([name, value]) => `${name} ${typeof value === "object" ? JSON.stringify(value) : value}`);
    return html(
      "li",
      { "data-item": item_id },
      html("span", { class: "rank" }, index + 1),
      html("b", { title: getTitle(item, item_id) }, getTitle(item, item_id)),
      html("small", {}, details.join(" · ")),
      html("span", { class: "reason" }, promoted && html("span", { class: "badge promoted" }, "Promoted"), reason),
      extraFields.length > 0 && html("span", { class: "fields" }, extraFields.join(" · ")),
      createRankChange(previousItemIds.indexOf(item_id), index),
      html("span", { class: "score", title: "score" }, score.toFixed(2)),
    );
  });
  updateChildren($("#picks"), listItems.length ? listItems : [html("li", { class: "muted" }, "No item qualifies.")]);
}

function createRankChange(previousIndex, index) {
  if (previousIndex === index) return null;
  if (previousIndex > index || previousIndex < 0) {
    return html("span", { class: "rank-change up" }, previousIndex < 0 ? "new" : `▲ ${previousIndex - index}`);
  }
  return html("span", { class: "rank-change" }, `▼ ${index - previousIndex}`);
}
