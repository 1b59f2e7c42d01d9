// The demo's controls. They post ordinary events, which reach the profile through Kafka like any others.

import { fetchJson } from "./client.js";
import { $, html, updateChildren, showAlert } from "./dom.js";

const VIEWED_PRODUCT_COUNT = 4;
const POST_TIMEOUT_MS = 15000; // the worker waits for the broker's acknowledgement

export function initShowcaseControls({ people, products, cities }, selectUser, getSelectedUser) {
  const postEvents = (stream, records) => {
    const user_id = getSelectedUser();
    const body = records.map((record, index) => ({ ...record, user_id, ts: Date.now() + index }));
    fetchJson(`v1/events/${stream}`, { body, timeoutMs: POST_TIMEOUT_MS }).then(
      () => showAlert($("#post-error"), null),
      (error) => showAlert($("#post-error"), `Not sent for ${user_id}: ${error.message}`),
    );
  };
  const buyProduct = (purchase) => {
    const alternatives = products.filter((product) => product.category === purchase.category && product !== purchase);
    const viewed = Array.from({ length: VIEWED_PRODUCT_COUNT }, () =>
      alternatives.splice(Math.random() * alternatives.length, 1),
    ).flat();
    const toEvent =
      (action) =>
      ({ item_id, category }) => ({ item_id, category, action });
    postEvents("behaviour", [...viewed.map(toEvent("view")), toEvent("buy")(purchase)]);
  };
  // Not on `change`, which a closed select fires for each option that an arrow key passes.
  $("#move").onsubmit = (event) => {
    event.preventDefault();
    const { lat, lon } = cities.find((city) => city.name === event.target.city.value);
    postEvents("location", [{ lat, lon }]);
    event.target.reset();
  };

  const createButton = (value, label, onclick) => html("button", { value, onclick }, label);
  const createOptions = () =>
    cities
      .map((city) => city.name)
      .sort()
      .map((name) => html("option", { value: name }, name));
  updateChildren(
    $("#people"),
    people.map(({ user_id, name }) => createButton(user_id, name, () => selectUser(user_id))),
  );
  const featured = products.filter((product) => product.featured);
  updateChildren(
    $("#products"),
    featured.map((product) => createButton(product.item_id, product.title, () => buyProduct(product))),
  );
  updateChildren($("#move select"), [$("#move option"), ...createOptions()]);
  updateChildren($("#places"), createOptions());
  $("#demo-controls").hidden = !people.length;
}
