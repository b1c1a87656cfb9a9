// The what-if form, and its result.
import { api, latestOnly } from "./api.js";
import { byId, element, figure } from "./dom.js";
import { row } from "./lists.js";
import { state, timeAt, update } from "./state.js";
import { day, isoDay, nameOf, signed, unit } from "./words.js";

const form = byId("scenario-form");
const result = byId("scenario-result");

export function fillForm() {
  const { holiday, works } = form.elements;
  const chosen = holiday.value;
  const days = new Map(Array.from({ length: state.run?.steps ?? 0 }, (_, step) => [isoDay(timeAt(step)), day(timeAt(step))]));
  holiday.replaceChildren(new Option("no day", ""), ...[...days].map(([value, text]) => new Option(text, value, false, value === chosen)));
  works.disabled = state.selected === null;
  byId("works-label").textContent = works.disabled ? "Works: choose a road first" : `Works on ${nameOf(state.selected)}`;
}

function described() {
  const { rain, snow, holiday, works } = Object.fromEntries(new FormData(form));
  const rate = (text) => (text === "" ? null : Number(text));
  return {
    weather: rain || snow ? { rain_mm_per_h: rate(rain), snow_cm_per_h: rate(snow) } : null,
    holidays: holiday ? [holiday] : [],
    works: works ? [{ segment_id: state.selected, impact: Number(works) }] : [],
  };
}

function clear() {
  result.replaceChildren();
  update({ scenario: null, mode: state.mode === "scenario" ? "forecast" : state.mode });
}

const ask = latestOnly(async (isLatest, wanted) => {
  if (!wanted) return clear();
  const { run } = state;
  result.replaceChildren(element("p.hint", "Forecasting…"));
  const answer = await api("v1/forecasts", {}, { task: state.task, origin: run.origin, scenario: wanted }).catch((error) => error);
  if (!isLatest()) return;
  if (answer instanceof Error) return clear(), result.append(element("p.note", answer.message));
  const [differences, closed] = [Array(run.forecast.length).fill(NaN), new Set(run.closed)];
  answer.forecasts.forEach((found, position) => {
    const index = run.places.get(found.segment_id) * run.steps + (position % run.steps);
    differences[index] = found.difference ?? NaN;
    if (found.degraded.includes("closed")) closed.add(index);
  });
  const avoid = wanted.works.filter((works) => works.impact === 1).map((works) => works.segment_id);
  update({ scenario: { differences, closed, avoid }, mode: "scenario" });
  result.replaceChildren(...answer.notes.map((note) => element("p.note", note)));
  const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  const means = run.ids.map((id, place) => [id, mean(differences.slice(place * run.steps, (place + 1) * run.steps))]).filter(([, value]) => !Number.isNaN(value));
  if (!means.length) return;
  const largest = means.toSorted((a, b) => Math.abs(b[1]) - Math.abs(a[1])).slice(0, 10);
  result.append(
    element("div.figures", figure(signed(mean(means.map(([, value]) => value))), `${unit()} on average, over all segments and steps`)),
    element("h3", "The largest effects"),
    element("div.list", largest.map(([id, value]) => row(id, "", signed(value)))),
  );
});

form.onsubmit = (event) => (event.preventDefault(), ask(described()));
form.onreset = () => ask(null);

export const dropScenario = () => ask(null);
