// What the page shows, and the link that restores it.

export const state = {
  project: null,
  segments: new Map(), // id -> GeoJSON feature
  run: null,
  scenario: null, // { differences, closed } by place in the run's arrays, and the ids to avoid
  task: null,
  mode: "forecast",
  step: 0,
  selected: null,
  tab: "alerts",
  table: false,
  camera: null,
};

const listeners = [];

export const watch = (keys, listener) => listeners.push([keys, listener]);

export function update(changes) {
  const changed = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const [keys, listener] of listeners) if (keys.some((key) => changed.includes(key))) listener();
}

export const timeAt = (step) => Date.parse(state.run.origin) + 1000 * step * state.run.step_s;

// Links hold the time, not the step, so that they mean the same after the next run.
export const stepAt = (time, run = state.run) =>
  Math.min(Math.max(Math.round((time - Date.parse(run.origin)) / 1000 / run.step_s) || 0, 0), run.steps - 1);

export function readLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  const camera = (link.get("at") ?? "").split(",").map(Number);
  return {
    task: link.get("task"),
    mode: link.get("mode") === "usual" ? "usual" : "forecast",
    selected: link.get("segment"),
    table: link.has("table"),
    camera: camera.length === 3 && camera.every(Number.isFinite) && Math.abs(camera[1]) < 90 ? camera : null,
    time: Date.parse(link.get("time")),
  };
}

export function writeLink() {
  const time = state.run && state.step ? new Date(timeAt(state.step)).toISOString() : null;
  const fields = { task: state.task, mode: state.mode, segment: state.selected, time, at: state.camera, table: state.table || null };
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== null))}`);
}
