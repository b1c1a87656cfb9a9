// Loads the project and its newest run, and wires the controls to the state.
import { api, latestOnly } from "./api.js";
import { byId, element, press, styled } from "./dom.js";
import { setUpSearch, showAlerts, showTable } from "./lists.js";
import { mark, openMap, paint, reveal } from "./map.js";
import { addEnd, showRoute } from "./route.js";
import { rescale } from "./scale.js";
import { dropScenario, fillForm } from "./scenario.js";
import { showSegment, showStep } from "./segment.js";
import { readLink, state, stepAt, timeAt, update, watch, writeLink } from "./state.js";
import { REASONS, day, duration, weekdayClock } from "./words.js";

const POLL_MS = 15_000;
let playing = null;

function warn(text) {
  Object.assign(byId("banner"), { hidden: !text, textContent: text });
}

function showFreshness(run, trouble) {
  const stale = !run || run.stale;
  const lacks = ["baseline", "weather_missing"].filter((reason) => state.run?.degraded.some((text) => text.includes(reason)));
  byId("freshness").classList.toggle("warn", stale || Boolean(trouble) || lacks.length > 0);
  byId("freshness").textContent = trouble ? "Not updating" : [stale ? "Stale" : "Live", `readings ${duration(run.age_s)} old`, ...lacks.map((reason) => REASONS[reason])].join(" · ");
  warn(trouble ?? (stale ? `This forecast is out of date. Its readings end at ${weekdayClock(run.readings_until)}, ${day(run.readings_until)}.` : ""));
}

// Where the slider was moved, it keeps its time; at its start, it follows the newest run.
const loadRun = latestOnly(async (isLatest, time) => {
  const run = await api("map/run", { task: state.task }).catch((error) => error);
  if (!isLatest()) return;
  dropScenario();
  if (run instanceof Error) return update({ run: null }), showFreshness(null, run.message);
  Object.assign(run, { places: new Map(run.ids.map((id, place) => [id, place])), closed: new Set(run.closed) });
  update({ run, step: stepAt(time, run) });
  showFreshness(run);
});

const shownTime = () => (state.run && state.step ? timeAt(state.step) : NaN);

async function poll() {
  const { run } = state;
  if (run?.task !== state.task) return loadRun(NaN);
  try {
    const newest = await api("map/run", { task: run.task, brief: true });
    if (run !== state.run) return;
    // A what-if belongs to its run, so the next run waits until it is cleared.
    const [isNew, hasClosures] = [newest.created !== run.created, newest.closed_rows !== run.closed_rows];
    if ((isNew || hasClosures) && !state.scenario) return loadRun(shownTime());
    if (!byId("alerts").contains(document.activeElement)) showAlerts();
    showFreshness(newest, isNew ? "A newer forecast has come. Clear the what-if to see it." : undefined);
  } catch (error) {
    showFreshness(run, `${error.message} This forecast may be out of date.`);
  }
}

function showTime() {
  const { run, step } = state;
  byId("slider").disabled = byId("play").disabled = !run;
  if (!run) return ["clock", "lead", "ticks"].forEach((id) => byId(id).replaceChildren());
  Object.assign(byId("slider"), { max: run.steps - 1, value: step, ariaValueText: weekdayClock(timeAt(step)) });
  byId("clock").textContent = weekdayClock(timeAt(step));
  byId("lead").textContent = `${day(timeAt(step))}, local time`;
  const marked = [...Array(run.steps).keys()].filter((n) => n % Math.ceil(run.steps / 6) === 0);
  const tick = (n) => styled(element("span", weekdayClock(timeAt(n))), { left: `${(100 * n) / (run.steps - 1 || 1)}%` });
  byId("ticks").replaceChildren(...marked.map(tick));
}

function showTab() {
  press("tabs", "tab", state.tab);
  for (const { dataset } of byId("tabs").children) byId(dataset.tab).hidden = dataset.tab !== state.tab;
}

function showMode() {
  press("modes", "mode", state.mode);
  byId("modes").lastElementChild.hidden = !state.scenario;
  byId("legend").hidden = !state.run;
  if (state.run) rescale();
}

function togglePlay() {
  playing = playing ? clearInterval(playing) : setInterval(() => state.run && update({ step: (state.step + 1) % state.run.steps }), 600);
  byId("play").textContent = playing ? "Pause" : "Play";
  if (!playing) showRoute();
}

function onKey(event) {
  if (event.key === "Escape") return (byId("matches").hidden = true), update({ selected: null, tab: "alerts" });
  if (event.target.matches("input:not([type=range]), select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const move = (by) => state.run && update({ step: Math.min(Math.max(state.step + by, 0), state.run.steps - 1) });
  const action = { "/": () => byId("search").focus(), ",": () => move(-1), ".": () => move(1), p: togglePlay }[event.key];
  if (action) event.preventDefault(), action();
}

function wire() {
  let writing;
  watch(["run", "mode", "scenario"], showMode);
  watch(["run", "mode", "scenario", "step"], paint);
  watch(["run", "mode", "scenario", "step", "table"], showTable);
  watch(["run", "step"], showTime);
  watch(["tab"], showTab);
  watch(["run", "selected", "scenario", "tab"], () => (mark(), showSegment()));
  watch(["step"], () => showStep());
  watch(["selected"], () => reveal(state.selected));
  watch(["run", "selected"], fillForm);
  watch(["run", "tab"], showRoute);
  watch(["run"], showAlerts);
  watch(["task", "mode", "selected", "step", "camera", "table"], () => (clearTimeout(writing), (writing = setTimeout(writeLink, 200))));
  byId("task").onchange = ({ target }) => (update({ task: target.value }), loadRun(shownTime()));
  byId("slider").oninput = ({ target }) => update({ step: target.valueAsNumber });
  byId("slider").onchange = () => showRoute();
  byId("play").onclick = togglePlay;
  byId("as-table").onclick = () => update({ table: !state.table });
  byId("modes").onclick = ({ target }) => target.dataset.mode && update({ mode: target.dataset.mode });
  byId("tabs").onclick = ({ target }) => target.dataset.tab && update({ tab: target.dataset.tab });
  document.addEventListener("keydown", onKey);
  window.onhashchange = () => location.reload();
  setUpSearch();
}

async function start() {
  const { time, ...link } = readLink();
  const [project, network] = await Promise.all([api("map/project"), api("v1/segments")]);
  const task = project.tasks.includes(link.task) ? link.task : project.tasks[0];
  const segments = new Map(network.features.map((feature) => [feature.properties.segment_id, feature]));
  Object.assign(state, link, { project, segments, task, tab: link.selected === null ? "alerts" : "segment" });
  document.title = byId("name").textContent = `Traffic forecast · ${project.name}`;
  byId("description").textContent = project.description;
  byId("attribution").textContent = project.attribution;
  byId("weather-credit").hidden = !project.open_meteo;
  byId("task").replaceChildren(...project.tasks.map((name) => new Option(name, name, false, name === task)));
  wire();
  showTab();
  await loadRun(time); // first, since a warning above the map changes its size
  setInterval(poll, POLL_MS);
  const hasMap = await openMap(addEnd);
  byId("as-table").hidden = !hasMap;
  byId("tabs").lastElementChild.hidden = !hasMap || !network.features.some(({ geometry }) => geometry?.type.endsWith("LineString"));
  update({ table: state.table || !hasMap });
  paint();
  mark();
}

start().catch((error) => warn(`${error.message} Reload the page to try again.`));
