// Runs the What-if panel: it sends the form to the server as a scenario, and shows the effects.
import { latestOnly, post } from "./api.js";
import { byId, element, figure, hint, note } from "./dom.js";
import { segmentRow } from "./lists.js";
import { state, stepsOf, timeAt, update } from "./state.js";
import { formatDay, formatIsoDay, formatSigned, nameOf, unitLabel } from "./words.js";

const MAX_EFFECTS = 10;
const FULL_CLOSURE = 1;

const form = byId("scenario-form");
const result = byId("scenario-result");

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Maps each local day that the run touches, as an ISO date, to its label. */
function daysOfRun() {
  const days = new Map();
  const stepCount = state.run?.steps ?? 0;
  for (let step = 0; step < stepCount; step++) {
    days.set(formatIsoDay(timeAt(step)), formatDay(timeAt(step)));
  }
  return days;
}

/** Offers the run's days as holidays, and the selected segment for works. */
export function updateScenarioForm() {
  const { holiday, works } = form.elements;
  const chosenDay = holiday.value;
  holiday.replaceChildren(new Option("no day", ""));
  for (const [isoDay, label] of daysOfRun()) {
    const option = new Option(label, isoDay);
    option.selected = isoDay === chosenDay;
    holiday.append(option);
  }
  const hasRoad = state.selectedId !== null;
  works.disabled = !hasRoad;
  byId("works-label").textContent = hasRoad ? `Works on ${nameOf(state.selectedId)}` : "Works: choose a road first";
}

/** Returns the form as the API's scenario. A blank rate leaves that part of the weather as it is forecast. */
function readForm() {
  const { rain, snow, holiday, works } = Object.fromEntries(new FormData(form));
  const rate = (text) => (text === "" ? null : Number(text));
  return {
    weather: rain || snow ? { rain_mm_per_h: rate(rain), snow_cm_per_h: rate(snow) } : null,
    holidays: holiday ? [holiday] : [],
    works: works ? [{ segment_id: state.selectedId, impact: Number(works) }] : [],
  };
}

/** Lays the server's rows out by cell, as `state.scenario`. Each segment's rows come together, in order of time. */
function scenarioState(run, question, rows) {
  const differences = Array(run.forecast.length).fill(NaN);
  const closedCells = new Set(run.closedCells);
  for (const [rowIndex, row] of rows.entries()) {
    const step = rowIndex % run.steps;
    const cell = run.positions.get(row.segment_id) * run.steps + step;
    differences[cell] = row.difference ?? NaN;
    if (row.degraded.includes("closed")) closedCells.add(cell);
  }
  const closures = question.works.filter((works) => works.impact === FULL_CLOSURE);
  return { differences, closedCells, closedIds: closures.map((works) => works.segment_id) };
}

/** Returns each segment's effect, averaged over the steps. Segments with an unknown effect are left out. */
function meanEffects(run, differences) {
  const effects = run.ids.map((id, position) => ({ id, effect: mean(stepsOf(differences, position)) }));
  return effects.filter(({ effect }) => !Number.isNaN(effect));
}

function showEffects(effects) {
  const overall = mean(effects.map(({ effect }) => effect));
  const largestFirst = effects.toSorted((a, b) => Math.abs(b.effect) - Math.abs(a.effect));
  const largest = largestFirst.slice(0, MAX_EFFECTS);
  const rows = largest.map(({ id, effect }) => segmentRow(id, { value: formatSigned(effect) }));
  result.append(
    element("div.figures", figure(formatSigned(overall), `${unitLabel()} on average, over all segments and steps`)),
    element("h3", "The largest effects"),
    element("div.list", rows),
  );
}

function clearResult() {
  result.replaceChildren();
  update({ scenario: null, mode: state.mode === "scenario" ? "forecast" : state.mode });
}

/** Asks for a scenario and shows it. `null` clears the what-if, and discards any reply that is still under way. */
const showScenario = latestOnly(async (isLatest, question) => {
  if (question === null || !state.run) {
    clearResult();
    return;
  }
  const { run } = state;
  result.replaceChildren(hint("Forecasting…"));
  let reply;
  try {
    reply = await post("v1/forecasts", { task: state.task, origin: run.origin, scenario: question });
  } catch (error) {
    if (!isLatest()) return;
    clearResult();
    result.append(note(error.message));
    return;
  }
  if (!isLatest()) return;
  const scenario = scenarioState(run, question, reply.forecasts);
  update({ scenario, mode: "scenario" });
  result.replaceChildren(...reply.notes.map(note));
  const effects = meanEffects(run, scenario.differences);
  if (effects.length > 0) showEffects(effects);
});

export const dropScenario = () => showScenario(null);

form.onreset = dropScenario;
form.onsubmit = (event) => {
  event.preventDefault();
  showScenario(readForm());
};
