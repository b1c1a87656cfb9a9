// Starts the page: it loads the project, connects the controls to the state, and connects the state to the views.
import { showAlerts } from "./alerts.js";
import { get } from "./api.js";
import { byId, pressButton } from "./dom.js";
import { readLink, writeLinkSoon } from "./link.js";
import { highlightSegments, openMap, paintMap, panToSegment } from "./map.js";
import { addRouteEnd, showRoute } from "./route.js";
import { loadRun, showBanner, startPolling } from "./runs.js";
import { updateScale } from "./scale.js";
import { updateScenarioForm } from "./scenario.js";
import { hideMatches, setUpSearch } from "./search.js";
import { showSegment, showSegmentAtStep } from "./segment.js";
import { chosenTime, state, update, watch } from "./state.js";
import { showTable } from "./table.js";
import { moveBySteps, setUpTimeline, showTime, togglePlay } from "./timeline.js";

const SHORTCUTS = {
  "/": () => byId("search").focus(),
  ",": () => moveBySteps(-1),
  ".": () => moveBySteps(1),
  p: togglePlay,
};

function showProject() {
  const { project } = state;
  document.title = `Traffic forecast · ${project.name}`;
  byId("name").textContent = document.title;
  byId("description").textContent = project.description;
  byId("attribution").textContent = project.attribution;
  byId("weather-credit").hidden = !project.open_meteo;
  byId("task").replaceChildren(...project.tasks.map((task) => new Option(task, task)));
  byId("task").value = state.task;
}

function showTab() {
  pressButton("tabs", "tab", state.tab);
  for (const tabButton of byId("tabs").children) {
    const { tab } = tabButton.dataset;
    byId(tab).hidden = tab !== state.tab;
  }
}

function showMode() {
  pressButton("modes", "mode", state.mode);
  document.querySelector("[data-mode=scenario]").hidden = !state.scenario;
  byId("legend").hidden = !state.run;
  if (state.run) updateScale();
}

function onKeyDown(event) {
  if (event.key === "Escape") {
    hideMatches();
    update({ selectedId: null, tab: "alerts" });
    return;
  }
  const isTyping = event.target.matches("input:not([type=range]), select");
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const shortcut = SHORTCUTS[event.key];
  if (shortcut && !isTyping && !hasModifier) {
    event.preventDefault();
    shortcut();
  }
}

function connectViews() {
  // The mode comes first, because it makes the colour scale that the map and the table use.
  watch(["run", "mode", "scenario"], showMode);
  watch(["run", "mode", "scenario", "step"], paintMap);
  watch(["run", "mode", "scenario", "step", "showsTable"], showTable);
  watch(["run", "step"], showTime);
  watch(["tab"], showTab);
  watch(["run", "selectedId", "scenario", "tab"], highlightSegments);
  watch(["run", "selectedId", "scenario", "tab"], showSegment);
  watch(["step"], showSegmentAtStep);
  watch(["selectedId"], () => panToSegment(state.selectedId));
  watch(["run", "selectedId"], updateScenarioForm);
  watch(["run", "tab"], showRoute);
  watch(["run"], showAlerts);
  watch(["task", "mode", "selectedId", "step", "camera", "showsTable"], writeLinkSoon);
}

function connectControls() {
  setUpTimeline();
  setUpSearch();
  byId("search").addEventListener("input", showTable);
  byId("as-table").onclick = () => update({ showsTable: !state.showsTable });
  byId("task").onchange = (event) => {
    update({ task: event.target.value });
    loadRun(chosenTime());
  };
  for (const modeButton of byId("modes").children) {
    modeButton.onclick = () => update({ mode: modeButton.dataset.mode });
  }
  for (const tabButton of byId("tabs").children) {
    tabButton.onclick = () => update({ tab: tabButton.dataset.tab });
  }
  document.addEventListener("keydown", onKeyDown);
  // The page's own changes to the address do not fire this event. A link that is pasted into the tab does.
  window.onhashchange = () => location.reload();
}

async function showMapOrTable() {
  const hasMap = await openMap(addRouteEnd);
  const hasLines = [...state.segments.values()].some((segment) => segment.geometry?.type.endsWith("LineString"));
  byId("as-table").hidden = !hasMap;
  document.querySelector("[data-tab=route]").hidden = !hasMap || !hasLines;
  if (!hasMap) update({ showsTable: true });
  paintMap();
  highlightSegments();
}

async function start() {
  const link = readLink();
  const [project, network] = await Promise.all([get("map/project"), get("v1/segments")]);
  update({
    project,
    segments: new Map(network.features.map((feature) => [feature.properties.segment_id, feature])),
    task: project.tasks.includes(link.task) ? link.task : project.tasks[0],
    mode: link.mode,
    selectedId: link.selectedId,
    tab: link.selectedId === null ? "alerts" : "segment",
    showsTable: link.showsTable,
    camera: link.camera,
  });
  showProject();
  showTab();
  connectViews();
  connectControls();
  // The run comes before the map, because a banner about it changes the map's size.
  await loadRun(link.time);
  startPolling();
  await showMapOrTable();
}

start().catch((error) => showBanner(`${error.message} Reload the page to try again.`));
