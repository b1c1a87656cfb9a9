// Numbers, times and names, as the page writes them.
import { state } from "./state.js";

export const REASONS = {
  stale_input: "late readings",
  no_history: "no history",
  suspect_sensor: "suspect sensor",
  weather_missing: "no weather forecast",
  baseline: "baseline, not the model",
  closed: "closed",
};

export const number = (value) =>
  value === null || Number.isNaN(value) ? "–" : value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 1 ? 2 : Math.abs(value) < 100 ? 1 : 0 });
export const signed = (value) => (Math.abs(value) < 0.005 ? "0" : (value > 0 ? "+" : "−") + number(Math.abs(value)));
export const percent = (share) => `${Math.round(100 * share)}%`;

export function duration(seconds) {
  const [size, name] = [[86400, "days"], [3600, "h"]].find(([size]) => seconds >= 2 * size) ?? [60, "min"];
  return `${number(Math.round((seconds / size) * (size === 3600 ? 100 : 1)) / (size === 3600 ? 100 : 1))} ${name}`;
}

const formats = new Map();

function local(time, locale, parts) {
  const key = locale + Object.keys(parts);
  if (!formats.has(key)) formats.set(key, new Intl.DateTimeFormat(locale, { timeZone: state.project.timezone, ...parts }));
  return formats.get(key).format(new Date(time));
}

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
export const clock = (time) => local(time, "en-GB", CLOCK);
export const weekdayClock = (time) => local(time, "en-GB", { weekday: "short", ...CLOCK });
export const day = (time) => local(time, "en-GB", { day: "numeric", month: "short", year: "numeric" });
export const isoDay = (time) => local(time, "sv", { year: "numeric", month: "2-digit", day: "2-digit" });

export function unit() {
  const { unit, measure, step_s } = state.run;
  return measure === "volume" ? `vehicles / ${step_s === 3600 ? "h" : duration(step_s)}` : unit === "unstated" ? "unit not stated" : unit;
}

export const effectOf = (index) => (Number.isNaN(state.scenario.differences[index]) ? "an unknown amount" : signed(state.scenario.differences[index]));

export const nameOf = (id) => state.segments.get(id)?.properties.name ?? id;

export function detailOf(id) {
  const { name, direction } = state.segments.get(id)?.properties ?? {};
  return [name && id, direction].filter(Boolean).join(" · ");
}

export const reasonsOf = (place) => state.run.degraded[place].split(",").filter(Boolean).map((reason) => REASONS[reason] ?? reason);
