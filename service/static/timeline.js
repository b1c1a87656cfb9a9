// Runs the controls at the foot of the page: the slider, its clock and the Play button.
import { byId, element } from "./dom.js";
import { showRoute } from "./route.js";
import { clampStep, state, timeAt, update } from "./state.js";
import { formatDay, formatWeekdayClock } from "./words.js";

const FRAME_MS = 600;
const MAX_TICKS = 6;

const slider = byId("slider");
const playButton = byId("play");

let playTimer = null;

function ticks() {
  const { steps } = state.run;
  const stepsPerTick = Math.ceil(steps / MAX_TICKS);
  const lastStep = Math.max(steps - 1, 1);
  const labels = [];
  for (let step = 0; step < steps; step += stepsPerTick) {
    const label = element("span", formatWeekdayClock(timeAt(step)));
    label.style.left = `${(100 * step) / lastStep}%`;
    labels.push(label);
  }
  return labels;
}

export function showTime() {
  const { run, step } = state;
  slider.disabled = !run;
  playButton.disabled = !run;
  if (!run) {
    for (const id of ["clock", "lead", "ticks"]) byId(id).replaceChildren();
    return;
  }
  const time = timeAt(step);
  slider.max = run.steps - 1;
  slider.value = step;
  slider.ariaValueText = formatWeekdayClock(time);
  byId("clock").textContent = formatWeekdayClock(time);
  byId("lead").textContent = `${formatDay(time)}, local time`;
  byId("ticks").replaceChildren(...ticks());
}

export function moveBySteps(count) {
  if (state.run) update({ step: clampStep(state.step + count) });
}

function showNextFrame() {
  if (state.run) update({ step: (state.step + 1) % state.run.steps });
}

export function togglePlay() {
  if (playTimer === null) {
    playTimer = setInterval(showNextFrame, FRAME_MS);
    playButton.textContent = "Pause";
  } else {
    clearInterval(playTimer);
    playTimer = null;
    playButton.textContent = "Play";
    showRoute();
  }
}

export function setUpTimeline() {
  slider.oninput = () => update({ step: slider.valueAsNumber });
  // A route takes a request, so it waits until the slider is let go.
  slider.onchange = () => showRoute();
  playButton.onclick = togglePlay;
}
