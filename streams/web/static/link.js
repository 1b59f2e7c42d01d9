// The selected view. It is in the URL fragment, so that it is linkable and no server logs it.

const PARAMETER_NAMES = ["user", "place", "placement", "item"];

// Unlike in a query string, "+" is literal: ids such as e-mail addresses and base64 contain it.
export function readLink() {
  const parameters = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  return Object.fromEntries(PARAMETER_NAMES.map((name) => [name, parameters.get(name) ?? ""]));
}

export function formatLink(changes) {
  const entries = Object.entries({ ...readLink(), ...changes }).filter(([, value]) => value);
  return `#${entries.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&")}`;
}

export function updateLink(changes) {
  location.hash = formatLink(changes);
}
