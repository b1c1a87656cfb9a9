// Keeps the view in the address, so that a reload or a shared link restores it.
// A link holds the time and not the step, so it means the same after the next run.
import { chosenTime, state } from "./state.js";

const WRITE_DELAY_MS = 200;

let writeTimer = null;

function parseCamera(text) {
  const numbers = (text ?? "").split(",").map(Number);
  const latitude = numbers[1];
  const isValid = numbers.length === 3 && numbers.every(Number.isFinite) && Math.abs(latitude) < 90;
  return isValid ? numbers : null;
}

function parseTime(text) {
  const time = Date.parse(text);
  return Number.isNaN(time) ? null : time;
}

export function readLink() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return {
    task: fields.get("task"),
    mode: fields.get("mode") === "usual" ? "usual" : "forecast",
    selectedId: fields.get("segment"),
    showsTable: fields.has("table"),
    camera: parseCamera(fields.get("at")),
    time: parseTime(fields.get("time")),
  };
}

function writeLink() {
  const time = chosenTime();
  const fields = new URLSearchParams({ task: state.task, mode: state.mode });
  if (state.selectedId !== null) fields.set("segment", state.selectedId);
  if (time !== null) fields.set("time", new Date(time).toISOString());
  if (state.camera) fields.set("at", state.camera.join(","));
  if (state.showsTable) fields.set("table", "true");
  history.replaceState(null, "", `#${fields}`);
}

/** Waits for a pause before it writes, because browsers limit how often a page may change its address. */
export function writeLinkSoon() {
  clearTimeout(writeTimer);
  writeTimer = setTimeout(writeLink, WRITE_DELAY_MS);
}
