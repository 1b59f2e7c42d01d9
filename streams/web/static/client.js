// Requests to the worker's API. The token is stored per tab and sent in a header, which no other origin can add.

import { $ } from "./dom.js";

const dialog = $("#sign-in");
$("form", dialog).onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.token.value);
  location.reload();
};

// Above a worker's 3-second forwarding timeout. It also bounds the time to detect a hung worker.
const TIMEOUT_MS = 5000;

export async function fetchJson(path, { body, signal, timeoutMs = TIMEOUT_MS } = {}) {
  const token = sessionStorage.getItem("token");
  let response, text;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      signal: AbortSignal.any([AbortSignal.timeout(timeoutMs), signal].filter(Boolean)),
    });
    text = await response.text();
  } catch {
    throw new Error("The worker does not respond");
  }
  if (response.status === 401 && !dialog.open) {
    $(".alert", dialog).hidden = !token;
    dialog.showModal();
  }
  // A worker always sends JSON, so anything else is from a proxy.
  if (!response.headers.get("Content-Type")?.startsWith("application/json")) {
    throw new Error(`The worker does not respond (HTTP ${response.status})`);
  }
  const payload = JSON.parse(text);
  if (!response.ok) throw Object.assign(new Error(payload.error), { status: response.status });
  return payload;
}

// Awaits each refresh before scheduling the next, so that requests to a slow worker do not accumulate.
export async function startPolling(intervalSeconds, refresh, onError) {
  for (;;) {
    if (!document.hidden && !dialog.open) await refresh().catch(onError);
    await new Promise((resolve) => setTimeout(resolve, intervalSeconds * 1000));
  }
}
