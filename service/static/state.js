// Holds what the page shows. Controls call `update`, and each part of the page redraws itself through `watch`.
//
// A run is the stored forecast of one task. Three numbers locate a value in it:
//   position  is a segment's place in `run.ids` and `run.degraded`.
//   step      counts time steps from `run.origin`, up to `run.steps - 1`.
//   cell      is `position * run.steps + step`, and indexes `run.forecast`, `run.usual` and a scenario's `differences`.

export const state = {
  project: null,
  segments: new Map(), // Maps each segment's id to its GeoJSON feature.
  run: null,
  scenario: null, // An open what-if has `differences`, `closedCells` and `closedIds`.
  task: null,
  mode: "forecast", // The colours show "forecast", "usual" or "scenario".
  step: 0,
  selectedId: null,
  tab: "alerts",
  showsTable: false,
  camera: null, // Once the map has moved, this is [longitude, latitude, zoom].
};

const watchers = [];

/** Calls `listener` after each update that changes one of these fields. Listeners run in the order they were added. */
export function watch(fields, listener) {
  watchers.push({ fields, listener });
}

export function update(changes) {
  const changed = Object.keys(changes).filter((field) => state[field] !== changes[field]);
  Object.assign(state, changes);
  for (const { fields, listener } of watchers) {
    if (fields.some((field) => changed.includes(field))) listener();
  }
}

/** Returns the start of a step in milliseconds since 1970, which is how the page holds every time. */
export const timeAt = (step) => Date.parse(state.run.origin) + 1000 * step * state.run.step_s;

export const clampStep = (step, run = state.run) => Math.min(Math.max(step, 0), run.steps - 1);

/** Returns the run's step that is nearest to a time. Without a time, it returns the first step. */
export function stepAt(time, run = state.run) {
  if (time === null) return 0;
  const secondsAhead = (time - Date.parse(run.origin)) / 1000;
  return clampStep(Math.round(secondsAhead / run.step_s), run);
}

/** Returns the time that the slider was moved to. At its start it has none, and so it follows each new run. */
export const chosenTime = () => (state.run && state.step > 0 ? timeAt(state.step) : null);

/** Returns one segment's values, a step each, from an array that is indexed by cell. */
export const stepsOf = (cells, position) => cells.slice(position * state.run.steps, (position + 1) * state.run.steps);

// The functions below take a segment's position, and answer for the step that the slider is on.

export const cellOf = (position) => position * state.run.steps + state.step;

export const forecastOf = (position) => state.run.forecast[cellOf(position)];

export const usualOf = (position) => state.run.usual[cellOf(position)];

/** Returns how much the open what-if changes the forecast, or NaN if the model cannot tell. */
export const effectOf = (position) => state.scenario.differences[cellOf(position)];

export const isClosed = (position) => (state.scenario ?? state.run).closedCells.has(cellOf(position));

/** Returns the codes, such as "stale_input", that say why a segment's forecast is degraded. */
export const flagsOf = (position) => state.run.degraded[position].split(",").filter(Boolean);
