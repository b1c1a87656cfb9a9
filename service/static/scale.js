// Seven classes of colour, safe for colour-blind readers, and their legend.
import { byId, element, styled } from "./dom.js";
import { state } from "./state.js";
import { number, signed, unit } from "./words.js";

const SLOW_TO_FAST = ["#e8352e", "#f97e48", "#fdc171", "#f4f1bd", "#b4dcec", "#74add1", "#4f83c4"]; // after ColorBrewer's RdYlBu
const LOW_TO_HIGH = ["#54469b", "#3d68a8", "#2a8ba0", "#22aa8c", "#5cc863", "#aadc32", "#fde725"]; // after viridis
const LESS_TO_MORE = ["#ff8a1e", "#f5ac62", "#bfa284", "#566274", "#869fc4", "#7db8f5", "#3fa0ff"];
const SHARES = [-30, -15, -5, 5, 15, 30];

// From zero, so that a slightly slower road does not look jammed.
function roundSteps(values) {
  const stride = Math.ceil(values.length / 5000) | 1;
  const sorted = values.filter((value, index) => index % stride === 0 && value !== null).sort((a, b) => a - b);
  const rough = sorted[Math.floor(0.97 * sorted.length)] / 7 || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 2.5, 3, 4, 5, 8, 10].find((size) => size * power >= 0.9 * rough) * power;
  return [1, 2, 3, 4, 5, 6].map((n) => n * step);
}

// `value(index)` takes a place in the run's arrays.
function makeScale() {
  const { run, mode, scenario } = state;
  const measure = run.measure.replace("_", " ");
  if (mode === "forecast") {
    const colours = { speed: SLOW_TO_FAST, travel_time: SLOW_TO_FAST.toReversed() }[run.measure] ?? LOW_TO_HIGH;
    return { title: `Forecast ${measure} (${unit()})`, colours, edges: roundSteps(run.forecast), label: number, value: (index) => run.forecast[index] };
  }
  const floor = run.measure === "volume" ? 10 : 1e-9; // a few cars at night are no large change
  const [title, value] = mode === "usual"
    ? [`Forecast ${measure} against usual (%)`, (i) => (100 * (run.forecast[i] - run.usual[i])) / Math.max(run.usual[i], floor)]
    : [`What-if effect on ${measure} (%)`, (i) => (100 * scenario.differences[i]) / Math.max(run.forecast[i], floor)];
  const colours = run.measure === "speed" ? LESS_TO_MORE : LESS_TO_MORE.toReversed();
  return { title, colours, edges: mode === "usual" ? SHARES : [-20, -10, -2, 2, 10, 20], label: signed, value };
}

let scale;

export function rescale() {
  scale = makeScale();
  byId("legend").replaceChildren(
    element("b", scale.title),
    element("div.ramp", scale.colours.map((background) => styled(element("i"), { background }))),
    element("div.edges", scale.edges.map((edge) => element("span", scale.label(edge)))),
    element("small", "Dashed: closed · Faint: bad feed · Grey: no value"),
  );
}

export const NO_VALUE = "#39424f";

export const indexOf = (place) => place * state.run.steps + state.step;

export const isClosed = (index) => (state.scenario ?? state.run).closed.has(index);

export function colourOf(place) {
  const value = scale.value(indexOf(place));
  if (Number.isNaN(value)) return NO_VALUE;
  const above = scale.edges.findIndex((edge) => value < edge);
  return scale.colours[above < 0 ? scale.edges.length : above];
}
