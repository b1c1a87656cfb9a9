// Fills the Segment panel: one segment's figures, its chart, and why the forecast is what it is.
import { get, latestOnly } from "./api.js";
import { drawChart } from "./chart.js";
import { bars, button, byId, element, figure, hint, note, warningBadges } from "./dom.js";
import { highlightSegments } from "./map.js";
import { isClosed, state, stepsOf, timeAt, usualOf } from "./state.js";
import {
  detailOf,
  effectLabelOf,
  flagLabelsOf,
  formatNumber,
  formatPercent,
  formatSigned,
  formatWeekdayClock,
  nameOf,
  unitLabel,
} from "./words.js";

const MAX_ATTENDED_SEGMENTS = 5;

const panel = byId("segment");

// This holds the open segment's areas of the panel, and its replies as they arrive.
let view = null;

const shownTime = () => formatWeekdayClock(timeAt(state.step));

function forecastFigures(position, { q10, q50, q90 }) {
  const usual = figure(formatNumber(usualOf(position)), "usual");
  if (isClosed(position)) return [figure("Closed", ""), figure("–", "80% range"), usual];
  const range = `${formatNumber(q10)}–${formatNumber(q90)}`;
  return [figure(formatNumber(q50), unitLabel()), figure(range, "80% range"), usual];
}

function showFigures({ figuresArea, position, forecasts }) {
  figuresArea.replaceChildren(
    element("h3", `Forecast for ${shownTime()}`),
    element("div.figures", forecastFigures(position, forecasts[state.step])),
  );
  if (state.scenario) figuresArea.append(note(`The what-if changes this by ${effectLabelOf(position)}.`));
  figuresArea.append(warningBadges(flagLabelsOf(position)));
}

function showEffects({ effectsArea, explanation }) {
  const rows = Object.entries(explanation.effects).map(([input, effects]) => {
    const label = input.replaceAll("_", " ");
    if (explanation.never_seen.includes(input)) return { label, value: 0, text: "not learnt" };
    const effect = effects[state.step];
    return { label, value: effect, text: formatSigned(effect) };
  });
  effectsArea.replaceChildren(
    element("h3", `What moved it at ${shownTime()}`),
    bars(rows),
    hint("Each is the change from rerunning the model without that input."),
  );
}

/** Redraws the parts that depend on the slider. It makes no request. */
export function showSegmentAtStep() {
  if (view?.forecasts) showFigures(view);
  if (view?.explanation) showEffects(view);
}

function attentionToggle(weightsById) {
  const toggle = button(() => {
    const isOn = toggle.getAttribute("aria-pressed") !== "true";
    toggle.setAttribute("aria-pressed", isOn);
    highlightSegments(isOn ? weightsById : {});
  }, "Show attention on the map");
  return toggle;
}

function attentionSection(attention) {
  const spans = Object.entries(attention.history).reverse();
  if (spans.length === 0) return [];
  const heaviestFirst = Object.entries(attention.segments).sort(([, a], [, b]) => b - a);
  const heaviest = heaviestFirst.slice(0, MAX_ATTENDED_SEGMENTS);
  const weightRow = (label, weight) => ({ label, value: weight, text: formatPercent(weight) });
  const labelOf = (id) => (id === state.selectedId ? "this segment" : `${nameOf(id)} ${detailOf(id)}`);
  return [
    element("h3", "Attention over its history"),
    bars(spans.map(([span, weight]) => weightRow(span, weight))),
    element("h3", "Attention over segments"),
    bars(heaviest.map(([id, weight]) => weightRow(labelOf(id), weight))),
    hint(attention.note),
    element("div.actions", attentionToggle(attention.segments)),
  ];
}

/** Returns the segment's median at each step of the open what-if, or null if none is open. */
function scenarioMedians({ position, forecasts }) {
  if (!state.scenario) return null;
  const effects = stepsOf(state.scenario.differences, position);
  return effects.map((effect, step) => (Number.isNaN(effect) ? null : forecasts[step].q50 + effect));
}

/** Makes three requests, the quickest first, and shows each reply as it comes. */
async function loadDetails(isLatest) {
  const query = { task: state.task, segment_id: state.selectedId, origin: state.run.origin };

  const { forecasts } = await get("v1/forecasts", query);
  if (!isLatest()) return;
  view.forecasts = forecasts;
  showFigures(view);

  view.chartArea.append(hint("Loading its history…"));
  const context = await get("map/context", query);
  if (!isLatest()) return;
  view.chartArea.replaceChildren();
  view.chart = drawChart(view.chartArea, context, forecasts, scenarioMedians(view));

  const explanation = await get("v1/explanations", query);
  if (!isLatest()) return;
  view.explanation = explanation;
  showEffects(view);
  if (explanation.is_outdated) {
    view.lastArea.append(note("Inputs have changed since this forecast. These effects are of one made now."));
  }
  view.lastArea.append(...attentionSection(explanation.attention));
}

export const showSegment = latestOnly(async (isLatest) => {
  const id = state.selectedId;
  view?.chart?.destroy();
  view = null;
  if (id === null) {
    panel.replaceChildren(hint("Click a road, or find it by name."));
    return;
  }
  view = {
    position: state.run?.positions.get(id),
    figuresArea: element("div"),
    chartArea: element("div.chart"),
    effectsArea: element("div"),
    lastArea: element("div"),
    forecasts: null,
    chart: null,
    explanation: null,
  };
  panel.replaceChildren(element("h2", nameOf(id)), element("small", detailOf(id)));
  panel.append(view.figuresArea, view.chartArea, view.effectsArea, view.lastArea);
  if (view.position === undefined) {
    view.figuresArea.append(note("This segment has no forecast in this task."));
    return;
  }
  if (state.tab !== "segment") return;
  try {
    await loadDetails(isLatest);
  } catch (error) {
    if (isLatest()) view.lastArea.append(note(error.message));
  }
});
