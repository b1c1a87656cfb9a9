// Finds segments by their name or id.
import { byId, note } from "./dom.js";
import { segmentRow } from "./lists.js";
import { state } from "./state.js";
import { nameOf } from "./words.js";

const MAX_MATCHES = 8;
const ACCENTS = /\p{M}/gu;

const input = byId("search");
const matchList = byId("matches");

const withoutCaseOrAccents = (text) => text.normalize("NFKD").replace(ACCENTS, "").toLowerCase();

/** Keeps the ids that match the search box. An empty box matches them all. */
export function filterBySearch(ids) {
  const wanted = withoutCaseOrAccents(input.value.trim());
  if (!wanted) return ids;
  return ids.filter((id) => withoutCaseOrAccents(`${id} ${nameOf(id)}`).includes(wanted));
}

/** An exact id comes first, and then the segments that have a forecast. */
function relevance(id) {
  const forExactId = id === input.value ? 2 : 0;
  const forForecast = state.run?.positions.has(id) ? 1 : 0;
  return forExactId + forForecast;
}

function showMatches() {
  const ids = filterBySearch([...state.segments.keys()]);
  ids.sort((a, b) => relevance(b) - relevance(a));
  const rows = ids.slice(0, MAX_MATCHES).map((id) => segmentRow(id));
  if (rows.length === 0) rows.push(note("No road matches."));
  matchList.replaceChildren(...rows);
  // The table filters itself by the search, so it needs no list on top of it.
  matchList.hidden = !input.value || state.showsTable;
}

export function hideMatches() {
  matchList.hidden = true;
}

export function setUpSearch() {
  input.addEventListener("input", showMatches);
  input.addEventListener("keydown", (event) => {
    const firstMatch = matchList.querySelector("button");
    if (event.key === "Enter") firstMatch?.click();
    if (event.key === "ArrowDown") firstMatch?.focus();
  });
  document.addEventListener("click", hideMatches);
}
