import { byId } from "./dom.js";

let asking = null;

const storedKey = () => sessionStorage.getItem("api-key");

// A header holds bytes, and the server compares them as UTF-8. It cannot hold control characters, so such a key is
// left out, and is refused like any other wrong key.
function authorization(key) {
  if (!key || /\p{Cc}/u.test(key)) return {};
  const bytes = new TextEncoder().encode(key);
  return { authorization: `Bearer ${String.fromCharCode(...bytes)}` };
}

function askForKey() {
  const dialog = byId("key");
  const input = dialog.querySelector("input");
  asking ??= new Promise((resolve) => {
    byId("key-refusal").hidden = !storedKey();
    input.value = "";
    dialog.onclose = () => {
      sessionStorage.setItem("api-key", input.value.trim());
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

// GET, or POST where there is a body. A refusal throws the server's own words.
export async function api(path, query = {}, body = undefined) {
  const key = storedKey();
  const headers = { "content-type": "application/json", ...authorization(key) };
  const options = body ? { method: "POST", body: JSON.stringify(body), headers } : { headers };
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { ...options, signal: AbortSignal.timeout(60_000) }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (reply.status === 401) {
    if (key === storedKey()) await askForKey();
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
