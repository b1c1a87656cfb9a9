// Sends requests to the server, and asks the user for the API key when the server wants one.
import { byId } from "./dom.js";

const KEY_ITEM = "api-key";
const TIMEOUT_MS = 60_000;
const CONTROL_CHARACTER = /\p{Cc}/u;

// While the dialog is open, every refused request waits on this one promise.
let keyEntered = null;

const storedKey = () => sessionStorage.getItem(KEY_ITEM);

// A header holds bytes, and the server compares them as UTF-8. It cannot hold control characters, so such a key is
// left out, and is refused like any other wrong key.
function authorization(key) {
  if (!key || CONTROL_CHARACTER.test(key)) return {};
  const bytes = new TextEncoder().encode(key);
  return { authorization: `Bearer ${String.fromCharCode(...bytes)}` };
}

function askForKey() {
  const dialog = byId("key");
  const input = dialog.querySelector("input");
  keyEntered ??= new Promise((resolve) => {
    byId("key-refusal").hidden = !storedKey();
    input.value = "";
    dialog.onclose = () => {
      sessionStorage.setItem(KEY_ITEM, input.value.trim());
      keyEntered = null;
      resolve();
    };
    dialog.showModal();
  });
  return keyEntered;
}

async function request(url, options) {
  const key = storedKey();
  const headers = { "content-type": "application/json", ...authorization(key) };
  let reply;
  try {
    reply = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  } catch {
    throw new Error("The server does not answer.");
  }
  if (reply.status === 401) {
    // The user may have entered another key while this request was under way.
    if (key === storedKey()) await askForKey();
    return request(url, options);
  }
  const content = await reply.json();
  if (!reply.ok) throw new Error(content.detail);
  return content;
}

/** Resolves to the reply's JSON. If the server refuses, the error's message is the server's own explanation. */
export const get = (path, query = {}) => request(`${path}?${new URLSearchParams(query)}`, { method: "GET" });

/** Sends `body` as JSON, and otherwise behaves like `get`. */
export const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body) });

/**
 * Wraps an async function so that a slow reply cannot overwrite a later one.
 * The function gets `isLatest` as its first argument. After each `await`, it should stop if `isLatest()` is false.
 */
export function latestOnly(load) {
  let callCount = 0;
  return (...args) => {
    callCount += 1;
    const thisCall = callCount;
    const isLatest = () => thisCall === callCount;
    return load(isLatest, ...args);
  };
}
