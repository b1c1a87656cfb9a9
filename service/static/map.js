// Shows the network on a MapLibre map, and handles the pointer on it.
import { byId, element } from "./dom.js";
import { addLayers, BLANK_STYLE, baseStyle, featureCollection, NUDGES_PX, PURPLE, WHITE } from "./layers.js";
import { colourOf, NO_VALUE_COLOUR } from "./scale.js";
import { forecastOf, isClosed, state, update } from "./state.js";
import { Map as MapLibre, NavigationControl } from "./vendor/maplibre-gl.mjs";
import { detailOf, effectLabelOf, flagLabelsOf, formatNumber, nameOf, unitLabel } from "./words.js";

const BAD_FEED_FLAGS = /stale_input|no_history|suspect_sensor|level_change/;
const FAINT_OPACITY = 0.4;
// The padding at the bottom keeps the network clear of the legend.
const FIT_OPTIONS = { padding: { top: 30, left: 30, right: 50, bottom: 110 }, maxZoom: 16 };
// Points share a spot if they fall in the same square of this grid, which is about 400 m high.
const SPOTS_PER_DEGREE = 250;
// A click looks for a segment within each of these distances in turn. The last is about a finger's width.
const CLICK_RADII_PX = [0, 3, 10];
const TIP_OFFSET_PX = 14;

let map = null;
let features = [];
let clickableLayers = [];

// These remember what the map shows, so that only changes are sent to it.
const paintedLooks = new Map();
let paintedClosures = "";

const idOf = (feature) => feature.properties.segmentId;

/** Returns [west, south, east, north]. */
function boundsOf(someFeatures) {
  let west = 180;
  let south = 90;
  let east = -180;
  let north = -90;
  for (const { geometry } of someFeatures) {
    // Flattened, any geometry is a list of longitudes and latitudes in turn.
    const numbers = geometry.coordinates.flat(Infinity);
    for (let index = 0; index < numbers.length; index += 2) {
      const longitude = numbers[index];
      const latitude = numbers[index + 1];
      west = Math.min(west, longitude);
      south = Math.min(south, latitude);
      east = Math.max(east, longitude);
      north = Math.max(north, latitude);
    }
  }
  return [west, south, east, north];
}

function nudgeApart(points) {
  const spotOf = (point) => point.geometry.coordinates.map((degrees) => Math.round(degrees * SPOTS_PER_DEGREE)).join();
  // Nudge 0 leaves a point where it is, so points that share a spot take the other nudges in turn.
  const directionCount = NUDGES_PX.length - 1;
  for (const neighbours of Map.groupBy(points, spotOf).values()) {
    if (neighbours.length === 1) continue;
    for (const [index, point] of neighbours.entries()) {
      point.properties.nudge = 1 + (index % directionCount);
    }
  }
}

/** Returns a feature for each segment that has a geometry. Feature states need a numeric `id`. */
function makeFeatures() {
  const segments = [...state.segments.values()].filter((segment) => segment.geometry?.coordinates?.length);
  const mapFeatures = segments.map(({ geometry, properties }, index) => ({
    type: "Feature",
    id: index,
    geometry,
    properties: { segmentId: properties.segment_id, name: properties.name ?? "", nudge: 0 },
  }));
  nudgeApart(mapFeatures.filter((feature) => feature.geometry.type === "Point"));
  return mapFeatures;
}

/** Returns the id of the nearest segment, or null. On a two-way road, the side of the road decides. */
function segmentAt({ x, y }) {
  for (const radius of CLICK_RADII_PX) {
    const topLeft = [x - radius, y - radius];
    const bottomRight = [x + radius, y + radius];
    const [feature] = map.queryRenderedFeatures([topLeft, bottomRight], { layers: clickableLayers });
    if (feature) return idOf(feature);
  }
  return null;
}

function tipText(id) {
  const position = state.run?.positions.get(id);
  if (position === undefined) return "No forecast";
  if (isClosed(position)) return "Closed";
  const parts = [`${formatNumber(forecastOf(position))} ${unitLabel()}`];
  if (state.scenario) parts.push(`what-if: ${effectLabelOf(position)}`);
  parts.push(...flagLabelsOf(position));
  return parts.join(", ");
}

function cursorOver(id) {
  if (state.tab === "route") return "crosshair";
  return id === null ? "" : "pointer";
}

function showTip({ point }) {
  const id = segmentAt(point);
  const tip = byId("tip");
  map.getCanvas().style.cursor = cursorOver(id);
  tip.hidden = id === null;
  if (id === null) return;
  tip.replaceChildren(element("b", nameOf(id)), " ", element("small", detailOf(id)), element("p", tipText(id)));
  tip.style.left = `${point.x + TIP_OFFSET_PX}px`;
  tip.style.top = `${point.y + TIP_OFFSET_PX}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

function selectSegmentAt(point) {
  const selectedId = segmentAt(point);
  // In the What-if panel, a click chooses the road for the works, so that panel stays open.
  const keepsTab = selectedId === null || state.tab === "scenario";
  update({ selectedId, tab: keepsTab ? state.tab : "segment" });
}

function rememberCamera() {
  const { lng, lat } = map.getCenter();
  const camera = [lng, lat, map.getZoom()].map((value) => Number(value.toFixed(5)));
  update({ camera });
}

/** The link's view wins. Without one, the map fits the segments that have a forecast. */
function firstView() {
  if (state.camera) {
    const [longitude, latitude, zoom] = state.camera;
    return { center: [longitude, latitude], zoom };
  }
  const withForecast = features.filter((feature) => state.run?.positions.has(idOf(feature)));
  const bounds = boundsOf(withForecast.length > 0 ? withForecast : features);
  return { bounds, fitBoundsOptions: FIT_OPTIONS };
}

/** Resolves to a map whose style has loaded, or to null if the browser has no WebGL. */
async function createMap() {
  const options = {
    container: "map",
    style: baseStyle(),
    attributionControl: false,
    dragRotate: false,
    fadeDuration: 0,
    ...firstView(),
  };
  let newMap;
  try {
    newMap = new MapLibre(options);
  } catch {
    return null;
  }
  newMap.addControl(new NavigationControl({ showCompass: false }));
  let styleHasLoaded = false;
  newMap.once("error", () => {
    // The basemap's style is out of reach, so the network is drawn without it.
    if (!styleHasLoaded) newMap.setStyle(BLANK_STYLE);
  });
  await newMap.once("style.load");
  styleHasLoaded = true;
  return newMap;
}

/**
 * Opens the map, and resolves to false if there is nothing to draw or nothing to draw with.
 * While the Route panel is open, `onRouteClick` gets each click's [longitude, latitude].
 */
export async function openMap(onRouteClick) {
  features = makeFeatures();
  if (features.length === 0) return false;
  const newMap = await createMap();
  if (!newMap) return false;
  clickableLayers = addLayers(newMap, features);
  map = newMap;
  map.on("click", (event) => {
    if (state.tab === "route") {
      onRouteClick(event.lngLat.toArray());
    } else {
      selectSegmentAt(event.point);
    }
  });
  map.on("mousemove", showTip);
  map.on("mouseout", hideTip);
  map.on("moveend", rememberCamera);
  map.once("idle", () => {
    // The tests and the benchmark wait for this mark.
    document.body.dataset.map = "drawn";
  });
  return true;
}

/** Returns a segment's colour and opacity. Its `position` is undefined if the run has no forecast for it. */
function lookOf(position) {
  if (position === undefined) return { colour: NO_VALUE_COLOUR, opacity: state.run ? FAINT_OPACITY : 1 };
  return {
    colour: isClosed(position) ? NO_VALUE_COLOUR : colourOf(position),
    opacity: BAD_FEED_FLAGS.test(state.run.degraded[position]) ? FAINT_OPACITY : 1,
  };
}

function paintFeature(feature, look) {
  const painted = paintedLooks.get(feature.id);
  if (painted?.colour === look.colour && painted.opacity === look.opacity) return;
  map.setFeatureState({ source: "network", id: feature.id }, look);
  paintedLooks.set(feature.id, look);
}

function paintClosures(closedFeatures) {
  const closures = closedFeatures.map((feature) => feature.id).join();
  if (closures === paintedClosures) return;
  map.getSource("closed").setData(featureCollection(closedFeatures));
  paintedClosures = closures;
}

/** Colours every segment for the slider's time, and dashes the closed ones. */
export function paintMap() {
  if (!map) return;
  const closedFeatures = [];
  for (const feature of features) {
    const position = state.run?.positions.get(idOf(feature));
    paintFeature(feature, lookOf(position));
    if (position !== undefined && isClosed(position)) closedFeatures.push(feature);
  }
  paintClosures(closedFeatures);
}

/** Outlines the selected segment. Given attention weights by segment id, it also lights up those segments. */
export function highlightSegments(weightsById = {}) {
  if (!map) return;
  const others = Object.entries(weightsById).filter(([id]) => id !== state.selectedId);
  const heaviest = Math.max(...others.map(([, weight]) => weight));
  const looks = new Map();
  looks.set(state.selectedId, { colour: WHITE, opacity: 1 });
  for (const [id, weight] of others) {
    looks.set(id, { colour: PURPLE, opacity: (0.9 * weight) / heaviest });
  }
  const highlights = features
    .filter((feature) => looks.has(idOf(feature)))
    .map((feature) => ({ ...feature, properties: { ...feature.properties, ...looks.get(idOf(feature)) } }));
  map.getSource("highlights").setData(featureCollection(highlights));
}

/** Moves the map to a segment, unless the segment's middle is in view already. */
export function panToSegment(id) {
  const feature = features.find((candidate) => idOf(candidate) === id);
  if (!map || !feature) return;
  const [west, south, east, north] = boundsOf([feature]);
  const center = [(west + east) / 2, (south + north) / 2];
  if (!map.getBounds().contains(center)) map.easeTo({ center });
}

export function drawRoute(geometries) {
  const routeFeatures = geometries.map((geometry) => ({ type: "Feature", geometry, properties: {} }));
  map?.getSource("route").setData(featureCollection(routeFeatures));
}
