// Loads the newest run, watches for the next one, and says how fresh the forecast is.
import { showAlerts } from "./alerts.js";
import { get, latestOnly } from "./api.js";
import { byId } from "./dom.js";
import { dropScenario } from "./scenario.js";
import { chosenTime, state, stepAt, update } from "./state.js";
import { flagLabel, formatDay, formatDuration, formatWeekdayClock } from "./words.js";

const POLL_MS = 15_000;
const FLAGS_ON_BADGE = ["baseline", "weather_missing", "input_missing", "hindsight"];

/** Shows a warning across the top of the page. An empty text hides it. */
export function showBanner(text) {
  byId("banner").hidden = !text;
  byId("banner").textContent = text;
}

function showBadge(text, isWarning) {
  byId("freshness").textContent = text;
  byId("freshness").classList.toggle("warn", isWarning);
}

function showNotUpdating(reason) {
  showBadge("Not updating", true);
  showBanner(reason);
}

/** Takes a run, or the brief form of it that a poll returns. */
function showFreshness({ stale, age_s, readings_until }) {
  const flags = FLAGS_ON_BADGE.filter((flag) => state.run.degraded.some((text) => text.includes(flag)));
  const parts = [stale ? "Stale" : "Live", `readings ${formatDuration(age_s)} old`, ...flags.map(flagLabel)];
  showBadge(parts.join(" · "), stale || flags.length > 0);
  if (stale) {
    const end = `${formatWeekdayClock(readings_until)}, ${formatDay(readings_until)}`;
    showBanner(`This forecast is out of date. Its readings end at ${end}.`);
  } else {
    showBanner("");
  }
}

async function fetchRun(task) {
  const { closed, ...run } = await get("map/run", { task });
  run.positions = new Map(run.ids.map((id, position) => [id, position]));
  run.closedCells = new Set(closed);
  return run;
}

/** Shows the current task's newest run, with the slider at `time`. If that is null, the slider goes to its start. */
export const loadRun = latestOnly(async (isLatest, time) => {
  let run;
  try {
    run = await fetchRun(state.task);
  } catch (error) {
    if (!isLatest()) return;
    dropScenario();
    update({ run: null });
    showNotUpdating(error.message);
    return;
  }
  if (!isLatest()) return;
  dropScenario();
  update({ run, step: stepAt(time, run) });
  showFreshness(run);
});

function handleNewestRun(newest) {
  const isNewRun = newest.created !== state.run.created;
  const closuresChanged = newest.closed_rows !== state.run.closed_rows;
  // A what-if belongs to its run, so the next run waits until it is cleared.
  if ((isNewRun || closuresChanged) && !state.scenario) {
    loadRun(chosenTime());
    return;
  }
  // Redrawing the alerts would take the keyboard's focus from someone who is moving through them.
  if (!byId("alerts").contains(document.activeElement)) showAlerts();
  if (isNewRun) {
    showNotUpdating("A newer forecast has come. Clear the what-if to see it.");
  } else {
    showFreshness(newest);
  }
}

async function poll() {
  const shownRun = state.run;
  if (shownRun?.task !== state.task) {
    // The task's run has not loaded, so try again.
    loadRun(null);
    return;
  }
  try {
    const newest = await get("map/run", { task: shownRun.task, brief: true });
    if (state.run === shownRun) handleNewestRun(newest);
  } catch (error) {
    showNotUpdating(`${error.message} This forecast may be out of date.`);
  }
}

export function startPolling() {
  setInterval(poll, POLL_MS);
}
