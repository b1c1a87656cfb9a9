// Writes numbers, times and names as the page shows them.
import { effectOf, flagsOf, state } from "./state.js";

const MINUTE_S = 60;
const HOUR_S = 3600;
export const DAY_S = 86400;

const FLAG_LABELS = {
  stale_input: "late readings",
  no_history: "no history",
  suspect_sensor: "suspect sensor",
  level_change: "new level",
  input_missing: "an input is missing",
  unseen_day: "a day it has not seen",
  hindsight: "trained on this time",
  weather_missing: "no weather forecast",
  baseline: "baseline, not the model",
  closed: "closed",
};

export const flagLabel = (flag) => FLAG_LABELS[flag] ?? flag;

export const flagLabelsOf = (position) => flagsOf(position).map(flagLabel);

function decimalsFor(value) {
  if (Math.abs(value) < 1) return 2;
  if (Math.abs(value) < 100) return 1;
  return 0;
}

export function formatNumber(value) {
  if (value === null || Number.isNaN(value)) return "–";
  return value.toLocaleString("en", { maximumFractionDigits: decimalsFor(value) });
}

export function formatSigned(value) {
  if (Math.abs(value) < 0.005) return "0";
  const sign = value > 0 ? "+" : "−";
  return sign + formatNumber(Math.abs(value));
}

export const formatPercent = (share) => `${Math.round(100 * share)}%`;

export function formatDuration(seconds) {
  if (seconds >= 2 * DAY_S) return `${formatNumber(Math.round(seconds / DAY_S))} days`;
  if (seconds >= 2 * HOUR_S) return `${formatNumber(seconds / HOUR_S)} h`;
  return `${formatNumber(Math.round(seconds / MINUTE_S))} min`;
}

/** Returns a function that writes a time in the project's time zone, whatever the browser's own zone is. */
function localFormat(locale, parts) {
  let format = null;
  return (time) => {
    // The format is made on first use, because the zone is not known until the project has loaded.
    format ??= new Intl.DateTimeFormat(locale, { timeZone: state.project.timezone, ...parts });
    return format.format(new Date(time));
  };
}

const CLOCK_PARTS = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
export const formatClock = localFormat("en-GB", CLOCK_PARTS);
export const formatWeekdayClock = localFormat("en-GB", { weekday: "short", ...CLOCK_PARTS });
export const formatDay = localFormat("en-GB", { day: "numeric", month: "short", year: "numeric" });
// Swedish dates are written as in ISO 8601: 2024-06-12.
export const formatIsoDay = localFormat("sv", { year: "numeric", month: "2-digit", day: "2-digit" });

export function unitLabel() {
  const { run } = state;
  if (run.measure === "volume") {
    const period = run.step_s === HOUR_S ? "h" : formatDuration(run.step_s);
    return `vehicles / ${period}`;
  }
  return run.unit === "unstated" ? "unit not stated" : run.unit;
}

export function effectLabelOf(position) {
  const effect = effectOf(position);
  return Number.isNaN(effect) ? "an unknown amount" : formatSigned(effect);
}

export const nameOf = (id) => state.segments.get(id)?.properties.name ?? id;

/** Returns what tells a segment from others of its name: its id, unless `nameOf` shows that, and its direction. */
export function detailOf(id) {
  const { name, direction } = state.segments.get(id)?.properties ?? {};
  const parts = name ? [id, direction] : [direction];
  return parts.filter(Boolean).join(" · ");
}
