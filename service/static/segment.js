// The panel for one segment: its figures, its chart, and why the forecast is what it is.
import { api, latestOnly } from "./api.js";
import { drawChart } from "./chart.js";
import { bars, button, byId, element, figure } from "./dom.js";
import { mark } from "./map.js";
import { indexOf, isClosed } from "./scale.js";
import { state, timeAt } from "./state.js";
import { detailOf, effectOf, nameOf, number, percent, reasonsOf, signed, unit, weekdayClock } from "./words.js";

let chart = null;

// Redraws what depends on the slider. It makes no request.
export let showStep = () => {};

function figures(place, forecasts) {
  const row = forecasts[state.step];
  const closed = isClosed(indexOf(place));
  return [
    element("h3", `Forecast for ${weekdayClock(timeAt(state.step))}`),
    element("div.figures",
      figure(closed ? "Closed" : number(row.q50), closed ? "" : unit()),
      figure(closed ? "–" : `${number(row.q10)}–${number(row.q90)}`, "80% range"),
      figure(number(state.run.usual[indexOf(place)]), "usual")),
    ...(state.scenario ? [element("p.note", `The what-if changes this by ${effectOf(indexOf(place))}.`)] : []),
    element("div.badges", reasonsOf(place).map((reason) => element("span.badge.warn", reason))),
  ];
}

function reasons(why) {
  const effects = Object.entries(why.effects).map(([name, values]) => [name.replace("_", " "), why.never_seen.includes(name) ? 0 : values[state.step], why.never_seen.includes(name) ? "not learnt" : signed(values[state.step])]);
  return [element("h3", `What moved it at ${weekdayClock(timeAt(state.step))}`), bars(effects), element("p.hint", "Each is the change from rerunning the model without that input.")];
}

function attention({ note, history, segments }) {
  if (!Object.keys(history).length) return [];
  const shown = button(() => {
    const on = shown.getAttribute("aria-pressed") !== "true";
    shown.setAttribute("aria-pressed", on);
    mark(on ? segments : {});
  }, "Show attention on the map");
  const largest = Object.entries(segments).sort((a, b) => b[1] - a[1]).slice(0, 5);
  return [
    element("h3", "Attention over its history"),
    bars(Object.entries(history).reverse().map(([span, weight]) => [span, weight, percent(weight)])),
    element("h3", "Attention over segments"),
    bars(largest.map(([id, weight]) => [id === state.selected ? "this segment" : `${nameOf(id)} ${detailOf(id)}`, weight, percent(weight)])),
    element("p.hint", note),
    element("div.actions", shown),
  ];
}

export const showSegment = latestOnly(async (isLatest) => {
  const { selected: id, run, scenario } = state;
  const [panel, place] = [byId("segment"), run?.places.get(id)];
  chart?.destroy();
  [chart, showStep] = [null, () => {}];
  if (id === null) return panel.replaceChildren(element("p.hint", "Click a road, or find it by name."));
  const [top, plot, middle, bottom] = ["div", "div.chart", "div", "div"].map((kind) => element(kind));
  panel.replaceChildren(element("h2", nameOf(id)), element("small", detailOf(id)), top, plot, middle, bottom);
  if (place === undefined) return top.append(element("p.note", "This segment has no forecast in this task."));
  if (state.tab !== "segment") return;
  const query = { task: state.task, segment_id: id, origin: run.origin };
  let why = null;
  try {
    const { forecasts } = await api("v1/forecasts", query);
    if (!isLatest()) return;
    showStep = () => (top.replaceChildren(...figures(place, forecasts)), middle.replaceChildren(...(why ? reasons(why) : [])));
    showStep();
    plot.append(element("p.hint", "Loading its history…"));
    const context = await api("map/context", query);
    if (!isLatest()) return;
    plot.replaceChildren();
    const effects = scenario?.differences.slice(place * run.steps, (place + 1) * run.steps);
    const changed = effects?.map((effect, step) => (Number.isNaN(effect) ? null : forecasts[step].q50 + effect));
    chart = drawChart(plot, context, forecasts, changed);
    why = await api("v1/explanations", query);
    if (!isLatest()) return;
    showStep();
    if (why.model_version !== run.model_version) bottom.append(element("p.note", `This is the reasoning of model ${why.model_version}, which has since taken over.`));
    bottom.append(...attention(why.attention));
  } catch (error) {
    if (isLatest()) bottom.append(element("p.note", error.message));
  }
});
