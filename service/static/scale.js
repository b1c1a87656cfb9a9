// Sorts values into seven classes of colour, which are safe for colour-blind readers, and draws their legend.
import { byId, element, swatch } from "./dom.js";
import { effectOf, forecastOf, state, usualOf } from "./state.js";
import { formatNumber, formatSigned, unitLabel } from "./words.js";

// The first ramp follows ColorBrewer's RdYlBu, and the second follows viridis.
const SLOW_TO_FAST = ["#e8352e", "#f97e48", "#fdc171", "#f4f1bd", "#b4dcec", "#74add1", "#4f83c4"];
const LOW_TO_HIGH = ["#54469b", "#3d68a8", "#2a8ba0", "#22aa8c", "#5cc863", "#aadc32", "#fde725"];
const LESS_TO_MORE = ["#ff8a1e", "#f5ac62", "#bfa284", "#566274", "#869fc4", "#7db8f5", "#3fa0ff"];
export const NO_VALUE_COLOUR = "#39424f";

const CLASS_COUNT = 7;
const USUAL_EDGES_PERCENT = [-30, -15, -5, 5, 15, 30];
const EFFECT_EDGES_PERCENT = [-20, -10, -2, 2, 10, 20];
const ROUND_WIDTHS = [1, 2, 2.5, 3, 4, 5, 8, 10];
const SAMPLE_SIZE = 5000;

// A scale has a `title`, seven `colours`, the six `edges` between them, `formatEdge(edge)` and `valueAt(position)`.
let scale = null;

/** Estimates the 97th percentile from a sample, since a large network has millions of values. */
function highValue(values) {
  let stride = Math.ceil(values.length / SAMPLE_SIZE);
  // A run's number of steps is usually even, so an even stride would never sample some of the steps.
  if (stride % 2 === 0) stride += 1;
  const sample = values.filter((value, index) => index % stride === 0 && value !== null);
  sample.sort((a, b) => a - b);
  return sample[Math.floor(0.97 * sample.length)];
}

/** Returns round, evenly spaced edges. They start from zero, so that a slightly slower road does not look jammed. */
function roundEdges(values) {
  const exactWidth = highValue(values) / CLASS_COUNT || 1;
  const magnitude = 10 ** Math.floor(Math.log10(exactWidth));
  const width = magnitude * ROUND_WIDTHS.find((round) => round * magnitude >= 0.9 * exactWidth);
  return Array.from({ length: CLASS_COUNT - 1 }, (_, index) => (index + 1) * width);
}

const measureName = () => state.run.measure.replace("_", " ");

function forecastColours() {
  if (state.run.measure === "speed") return SLOW_TO_FAST;
  if (state.run.measure === "travel_time") return SLOW_TO_FAST.toReversed();
  return LOW_TO_HIGH;
}

/** Orange always means worse traffic: less speed, or more of any other measure. */
const changeColours = () => (state.run.measure === "speed" ? LESS_TO_MORE : LESS_TO_MORE.toReversed());

function percentOf(change, base) {
  // Without a floor, a few more cars at night would count as a large change.
  const smallestBase = state.run.measure === "volume" ? 10 : 1e-9;
  return (100 * change) / Math.max(base, smallestBase);
}

const SCALE_BY_MODE = {
  forecast: () => ({
    title: `Forecast ${measureName()} (${unitLabel()})`,
    colours: forecastColours(),
    edges: roundEdges(state.run.forecast),
    formatEdge: formatNumber,
    valueAt: forecastOf,
  }),
  usual: () => ({
    title: `Forecast ${measureName()} against usual (%)`,
    colours: changeColours(),
    edges: USUAL_EDGES_PERCENT,
    formatEdge: formatSigned,
    valueAt: (position) => percentOf(forecastOf(position) - usualOf(position), usualOf(position)),
  }),
  scenario: () => ({
    title: `What-if effect on ${measureName()} (%)`,
    colours: changeColours(),
    edges: EFFECT_EDGES_PERCENT,
    formatEdge: formatSigned,
    valueAt: (position) => percentOf(effectOf(position), forecastOf(position)),
  }),
};

/** Makes the scale for the current run and mode, and shows its legend. It must be called before `colourOf`. */
export function updateScale() {
  scale = SCALE_BY_MODE[state.mode]();
  const edgeLabels = scale.edges.map((edge) => element("span", scale.formatEdge(edge)));
  byId("legend").replaceChildren(
    element("b", scale.title),
    element("div.ramp", scale.colours.map(swatch)),
    element("div.edges", edgeLabels),
    element("small", "Dashed: closed · Faint: bad feed · Grey: no value"),
  );
}

export function colourOf(position) {
  const value = scale.valueAt(position);
  if (Number.isNaN(value)) return NO_VALUE_COLOUR;
  const classIndex = scale.edges.findIndex((edge) => value < edge);
  return classIndex === -1 ? scale.colours.at(-1) : scale.colours[classIndex];
}
