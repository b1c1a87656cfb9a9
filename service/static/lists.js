// Segments as lists: the search, the table and the alerts.
import { api, latestOnly } from "./api.js";
import { button, byId, element, figure, styled } from "./dom.js";
import { colourOf, indexOf, isClosed } from "./scale.js";
import { state, stepAt, update } from "./state.js";
import { REASONS, detailOf, nameOf, number, percent, reasonsOf, signed, unit, weekdayClock } from "./words.js";

const MAX_ROWS = 200;
const KINDS = { closed: "Closed", congested: "Congested", below_usual: "Far below usual", above_usual: "Far above usual" };

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const select = (id, more = {}) => update({ selected: id, tab: "segment", ...more });

export const row = (id, detail, value, more) =>
  button(() => select(id, more), element("span", nameOf(id), element("small", [detailOf(id), detail].filter(Boolean).join(" · "))), element("span", value));

function matching(ids) {
  const wanted = plain(byId("search").value.trim());
  return wanted ? ids.filter((id) => plain(`${id} ${nameOf(id)}`).includes(wanted)) : ids;
}

export function setUpSearch() {
  const [input, list] = [byId("search"), byId("matches")];
  input.oninput = () => {
    const rank = (id) => 2 * (id === input.value) + Boolean(state.run?.places.has(id));
    const found = matching([...state.segments.keys()]).sort((a, b) => rank(b) - rank(a)).slice(0, 8);
    list.replaceChildren(...(found.length ? found.map((id) => row(id, "", "")) : [element("p.note", "No road matches.")]));
    list.hidden = !input.value || state.table;
    showTable();
  };
  input.onkeydown = ({ key }) => {
    if (key === "Enter") list.querySelector("button")?.click();
    if (key === "ArrowDown") list.querySelector("button")?.focus();
  };
  document.addEventListener("click", () => (list.hidden = true));
}

export function showTable() {
  byId("table").hidden = !state.table;
  byId("as-table").setAttribute("aria-pressed", state.table);
  if (!state.table || !state.run) return byId("table").replaceChildren();
  const { run, scenario } = state;
  const gap = (place) => run.forecast[indexOf(place)] - run.usual[indexOf(place)];
  const places = matching(run.ids).map((id) => run.places.get(id)).sort((a, b) => Math.abs(gap(b)) - Math.abs(gap(a)));
  const cells = (place, index = indexOf(place)) => [
    [button(() => select(run.ids[place]), nameOf(run.ids[place])), " ", element("small", detailOf(run.ids[place]))],
    [number(run.forecast[index]), styled(element("i"), { background: colourOf(place) })],
    number(run.usual[index]),
    signed(gap(place)),
    ...(scenario ? [Number.isNaN(scenario.differences[index]) ? "unknown" : signed(scenario.differences[index])] : []),
    [...(isClosed(index) ? ["closed"] : []), ...reasonsOf(place)].join(", "),
  ];
  const titles = ["Segment", `Forecast (${unit()})`, "Usual", "Difference", ...(scenario ? ["What-if effect"] : []), "State"];
  byId("table").replaceChildren(
    element("table", element("tr", titles.map((title) => element("th", title))), places.slice(0, MAX_ROWS).map((place) => element("tr", cells(place).map((cell) => element("td", cell))))),
    element("p.hint", places.length > MAX_ROWS ? `The ${MAX_ROWS} furthest from usual, of ${number(places.length)}. Search for any other.` : ""),
  );
}

function degraded() {
  const counts = Map.groupBy(state.run.degraded.flatMap((text) => text.split(",").filter(Boolean)), (reason) => reason);
  const unmapped = state.run.ids.filter((id) => !state.segments.get(id)?.geometry).length;
  const badges = [...counts].map(([reason, all]) => `${number(all.length)} ${REASONS[reason]}`);
  if (unmapped && unmapped < state.run.ids.length) badges.push(`${number(unmapped)} not on the map`);
  return element("div.badges", badges.map((text) => element("span.badge.warn", text)));
}

export const showAlerts = latestOnly(async (isLatest) => {
  if (!state.run) return byId("alerts").replaceChildren();
  const found = await api("v1/alerts", { task: state.task }).catch((error) => error);
  if (!isLatest()) return;
  if (found instanceof Error) return byId("alerts").replaceChildren(degraded(), element("p.note", found.message));
  const rank = (alert) => Object.keys(KINDS).indexOf(alert.kind);
  const gravest = [...Map.groupBy(found.alerts.toSorted((a, b) => rank(a) - rank(b)), (alert) => alert.segment_id).values()].map(([first]) => first);
  const ahead = gravest.slice(0, 40).map((alert) => row(alert.segment_id, `${KINDS[alert.kind]} from ${weekdayClock(alert.start)}`, alert.kind === "closed" ? "" : percent(alert.probability), { step: stepAt(Date.parse(alert.peak)) }));
  const outside = found.outside_interval.slice(0, 8).map((r) => row(r.segment_id, `expected ${number(r.q05)} to ${number(r.q95)} at ${weekdayClock(r.time)}`, number(r.reading)));
  byId("alerts").replaceChildren(
    element("div.figures", figure(number(state.run.ids.length), "segments"), figure(number(gravest.length), "with an alert"), figure(number(state.run.degraded.filter(Boolean).length), "degraded")),
    degraded(),
    element("h3", "Ahead, with its probability"),
    ahead.length ? element("div.list", ahead) : element("p.hint", "Nothing unusual is likely."),
    element("h3", "Readings outside their forecast interval"),
    outside.length ? element("div.list", outside) : element("p.hint", "None, or no earlier run covers the newest readings."),
  );
});
