import { byId } from "./dom.js";

let asking = null;

function askForKey() {
  const dialog = byId("key");
  asking ??= new Promise((resolve) => {
    dialog.onclose = () => {
      sessionStorage.key = dialog.querySelector("input").value.trim();
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

// GET, or POST where there is a body. A refusal throws the server's own words.
export async function api(path, query = {}, body = undefined) {
  const key = sessionStorage.key;
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const options = body ? { method: "POST", body: JSON.stringify(body), headers } : { headers };
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { ...options, signal: AbortSignal.timeout(60_000) }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (reply.status === 401) {
    if (key === sessionStorage.key) await askForKey();
    return api(path, query, body);
  }
  const content = await reply.json();
  if (!reply.ok) throw new Error(content.detail);
  return content;
}

// Wraps a loader so that a slow reply cannot overwrite a later one.
export function latestOnly(load) {
  let newest = 0;
  return (...given) => {
    const own = ++newest;
    return load(() => own === newest, ...given);
  };
}
