// Shows the forecast as a table, which also stands in for the map where there is no geometry or no WebGL.
import { button, byId, element, hint, swatch } from "./dom.js";
import { openSegment } from "./lists.js";
import { colourOf } from "./scale.js";
import { filterBySearch } from "./search.js";
import { effectOf, forecastOf, isClosed, state, usualOf } from "./state.js";
import { detailOf, flagLabelsOf, formatNumber, formatSigned, nameOf, unitLabel } from "./words.js";

const MAX_ROWS = 200;

const differenceFromUsual = (position) => forecastOf(position) - usualOf(position);

function headerRow() {
  const titles = ["Segment", `Forecast (${unitLabel()})`, "Usual", "Difference"];
  if (state.scenario) titles.push("What-if effect");
  titles.push("State");
  const cells = titles.map((title) => element("th", title));
  return element("tr", cells);
}

function effectText(position) {
  const effect = effectOf(position);
  return Number.isNaN(effect) ? "unknown" : formatSigned(effect);
}

function stateText(position) {
  const labels = flagLabelsOf(position);
  if (isClosed(position)) labels.unshift("closed");
  return labels.join(", ");
}

function bodyRow(position) {
  const id = state.run.ids[position];
  const nameButton = button(() => openSegment(id), nameOf(id));
  return element(
    "tr",
    element("td", nameButton, " ", element("small", detailOf(id))),
    element("td", formatNumber(forecastOf(position)), swatch(colourOf(position))),
    element("td", formatNumber(usualOf(position))),
    element("td", formatSigned(differenceFromUsual(position))),
    state.scenario && element("td", effectText(position)),
    element("td", stateText(position)),
  );
}

function omissionText(total) {
  if (total <= MAX_ROWS) return "";
  return `The ${MAX_ROWS} furthest from usual, of ${formatNumber(total)}. Search for any other.`;
}

export function showTable() {
  const { run, showsTable } = state;
  const container = byId("table");
  container.hidden = !showsTable;
  byId("as-table").setAttribute("aria-pressed", showsTable);
  if (!showsTable || !run) {
    container.replaceChildren();
    return;
  }
  const positions = filterBySearch(run.ids).map((id) => run.positions.get(id));
  positions.sort((a, b) => Math.abs(differenceFromUsual(b)) - Math.abs(differenceFromUsual(a)));
  const rows = positions.slice(0, MAX_ROWS).map(bodyRow);
  container.replaceChildren(element("table", headerRow(), rows), hint(omissionText(positions.length)));
}
