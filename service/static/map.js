// The network on a MapLibre map. Colours are feature states, so a frame needs no new data.
import { byId, element } from "./dom.js";
import { NO_VALUE, colourOf, indexOf, isClosed } from "./scale.js";
import { state, update } from "./state.js";
import { Map as MapLibre, NavigationControl } from "./vendor/maplibre-gl.mjs";
import { detailOf, effectOf, nameOf, number, reasonsOf, unit } from "./words.js";

const NUDGES = [[0, 0], [-5, 0], [5, 0], [0, -8], [0, 8]]; // pixels, for sites that share a spot, such as two directions
const SENSOR_TROUBLE = /stale_input|no_history|suspect_sensor/;
const FIT = { padding: { top: 30, left: 30, right: 50, bottom: 110 }, maxZoom: 16 }; // clear of the legend
const BLANK = { version: 8, sources: {}, layers: [] };
const EMPTY = { type: "FeatureCollection", features: [] };

let map = null;
let features = [];
let painted = [];

const coordinatesOf = (geometry) => [geometry.coordinates].flat(4).flatMap((value, i, all) => (i % 2 ? [] : [[value, all[i + 1]]]));

function boundsOf(shapes) {
  const box = [180, 90, -180, -90];
  for (const [x, y] of shapes.flatMap((shape) => coordinatesOf(shape.geometry))) {
    [box[0], box[1], box[2], box[3]] = [Math.min(box[0], x), Math.min(box[1], y), Math.max(box[2], x), Math.max(box[3], y)];
  }
  return box;
}

function mappable() {
  const located = [...state.segments.values()].filter((feature) => feature.geometry?.coordinates?.length);
  const made = located.map(({ geometry, properties }, id) => ({ type: "Feature", id, geometry, properties: { key: properties.segment_id, name: properties.name ?? "", nudge: 0 } }));
  const points = made.filter((feature) => feature.geometry.type === "Point");
  for (const group of Map.groupBy(points, (point) => point.geometry.coordinates.map((value) => Math.round(value * 250)).join()).values()) {
    if (group.length > 1) group.forEach((point, rank) => (point.properties.nudge = 1 + (rank % 4)));
  }
  return made;
}

function style() {
  const { basemap } = state.project;
  if (basemap && !basemap.includes("{z}")) return basemap;
  if (!basemap) return BLANK;
  const tiles = { id: "base", type: "raster", source: "base", paint: { "raster-opacity": 0.4, "raster-saturation": -0.8 } };
  return { version: 8, sources: { base: { type: "raster", tiles: [basemap], tileSize: 256 } }, layers: [tiles] };
}

function addLayers() {
  const byZoom = (factor, plus = 0) => ["interpolate", ["exponential", 1.3], ["zoom"], 9, 1.4 * factor + plus, 12, 3 * factor + plus, 16, 11 * factor + plus];
  const of = (name, otherwise) => ["coalesce", ["feature-state", name], otherwise];
  const offset = byZoom(state.project.drive_on === "left" ? -0.62 : 0.62);
  const line = (id, source, paint) => map.addLayer({ id, source, type: "line", filter: ["!=", ["geometry-type"], "Point"], layout: { "line-join": "bevel", "line-cap": id === "closed" || features.length > 2000 ? "butt" : "round" }, paint: { "line-offset": offset, "line-width": byZoom(1), ...paint } });
  map.addSource("network", { type: "geojson", data: { type: "FeatureCollection", features } });
  for (const name of ["marks", "closed", "route"]) map.addSource(name, { type: "geojson", data: EMPTY });
  line("marked-lines", "marks", { "line-color": ["get", "colour"], "line-opacity": ["get", "opacity"], "line-width": byZoom(1, 7) });
  line("lines", "network", { "line-color": of("colour", NO_VALUE), "line-opacity": of("opacity", 1) });
  line("closed", "closed", { "line-color": "#fff", "line-dasharray": [1, 1] });
  line("route-edge", "route", { "line-color": "#fff", "line-width": byZoom(1, 5) });
  line("route", "route", { "line-color": "#c74bff", "line-width": byZoom(1, 1) });
  const radius = (plus) => ["interpolate", ["linear"], ["zoom"], 9, 3.5 + plus, 15, 7 + plus];
  NUDGES.forEach((nudge, rank) => {
    if (!features.some((feature) => feature.geometry.type.endsWith("Point") && feature.properties.nudge === rank)) return;
    const point = (id, source, paint) => map.addLayer({ id, source, type: "circle", filter: ["all", ["==", ["geometry-type"], "Point"], ["==", ["get", "nudge"], rank]], paint: { "circle-translate": nudge, ...paint } });
    point(`marked-points-${rank}`, "marks", { "circle-color": ["get", "colour"], "circle-opacity": ["get", "opacity"], "circle-radius": radius(5) });
    point(`points-${rank}`, "network", { "circle-color": of("colour", NO_VALUE), "circle-opacity": of("opacity", 1), "circle-radius": radius(0), "circle-stroke-width": 1, "circle-stroke-color": "#0d1219" });
    point(`closed-points-${rank}`, "closed", { "circle-opacity": 0, "circle-radius": radius(0), "circle-stroke-width": 2, "circle-stroke-color": "#fff" });
  });
  map.addLayer({ id: "route-ends", source: "route", type: "circle", filter: ["==", ["geometry-type"], "Point"], paint: { "circle-color": "#c74bff", "circle-radius": 7, "circle-stroke-width": 2, "circle-stroke-color": "#fff" } });
  if (!state.project.basemap && features.some((feature) => feature.properties.name)) {
    const layout = { "symbol-placement": "line-center", "text-field": ["get", "name"], "text-font": ["sans-serif"], "text-size": 11, "text-offset": [0, -1.6], "text-padding": 12 };
    map.addLayer({ id: "names", source: "network", type: "symbol", minzoom: 13, layout, paint: { "text-color": "#8695a8" } });
  }
}

// The nearest segment within a finger's width. On a two-way road, the side decides.
function segmentAt({ x, y }) {
  const layers = map.getLayersOrder().filter((id) => /^(lines|points-)/.test(id));
  for (const reach of [0, 3, 10]) {
    const [hit] = map.queryRenderedFeatures([[x - reach, y - reach], [x + reach, y + reach]], { layers });
    if (hit) return hit.properties.key;
  }
  return null;
}

function showTip({ point }) {
  const id = segmentAt(point);
  const place = state.run?.places.get(id);
  map.getCanvas().style.cursor = state.tab === "route" ? "crosshair" : id === null ? "" : "pointer";
  byId("tip").hidden = id === null;
  if (id === null) return;
  const value = place === undefined ? "No forecast" : isClosed(indexOf(place)) ? "Closed" : [`${number(state.run.forecast[indexOf(place)])} ${unit()}`, ...(state.scenario ? [`what-if: ${effectOf(indexOf(place))}`] : []), ...reasonsOf(place)].join(", ");
  byId("tip").replaceChildren(element("b", nameOf(id)), " ", element("small", detailOf(id)), element("p", value));
  Object.assign(byId("tip").style, { left: `${point.x + 14}px`, top: `${point.y + 14}px` });
}

// Resolves to false where there is nothing to draw, or nothing to draw with.
export async function openMap(onPlace) {
  features = mappable();
  if (!features.length) return false;
  const [x, y, zoom] = state.camera ?? [];
  const forecast = features.filter(({ properties }) => state.run?.places.has(properties.key));
  const view = state.camera ? { center: [x, y], zoom } : { bounds: boundsOf(forecast.length ? forecast : features), fitBoundsOptions: FIT };
  let opened;
  try {
    opened = new MapLibre({ container: "map", style: style(), attributionControl: false, dragRotate: false, fadeDuration: 0, ...view });
  } catch {
    return false;
  }
  opened.addControl(new NavigationControl({ showCompass: false }));
  opened.once("error", () => map || opened.setStyle(BLANK)); // the basemap's style is out of reach
  await opened.once("style.load");
  map = opened;
  addLayers();
  map.on("click", ({ point, lngLat }) => {
    if (state.tab === "route") return onPlace(lngLat.toArray());
    const selected = segmentAt(point);
    update({ selected, tab: selected === null || state.tab === "scenario" ? state.tab : "segment" });
  });
  map.on("mousemove", showTip);
  map.on("mouseout", () => (byId("tip").hidden = true));
  map.on("moveend", () => update({ camera: [...map.getCenter().toArray(), map.getZoom()].map((value) => +value.toFixed(5)) }));
  map.once("idle", () => (document.body.dataset.map = "drawn"));
  return true;
}

let closedNow = "";

export function paint() {
  if (!map) return;
  const closed = [];
  for (const feature of features) {
    const place = state.run?.places.get(feature.properties.key);
    const shut = place !== undefined && isClosed(indexOf(place));
    const colour = place === undefined || shut ? NO_VALUE : colourOf(place);
    const isFaint = place === undefined ? Boolean(state.run) : SENSOR_TROUBLE.test(state.run.degraded[place]);
    const opacity = isFaint ? 0.4 : 1;
    if (painted[feature.id] !== colour + opacity) map.setFeatureState({ source: "network", id: feature.id }, { colour, opacity });
    painted[feature.id] = colour + opacity;
    if (shut) closed.push(feature);
  }
  if (closedNow !== (closedNow = closed.map((feature) => feature.id).join())) map.getSource("closed").setData({ ...EMPTY, features: closed });
}

// Outlines the selected segment, and lights up those that its attention lay on.
export function mark(attention = {}) {
  const weights = new Map(Object.entries(attention).filter(([id]) => id !== state.selected));
  const largest = Math.max(...weights.values());
  const marked = features.filter(({ properties: { key } }) => key === state.selected || weights.has(key)).map((feature) => {
    const { key } = feature.properties;
    const look = key === state.selected ? { colour: "#fff", opacity: 1 } : { colour: "#c74bff", opacity: (0.9 * weights.get(key)) / largest };
    return { ...feature, properties: { ...feature.properties, ...look } };
  });
  map?.getSource("marks").setData({ ...EMPTY, features: marked });
}

export function reveal(id) {
  const feature = features.find(({ properties }) => properties.key === id);
  if (!map || !feature) return;
  const [west, south, east, north] = boundsOf([feature]);
  const center = [(west + east) / 2, (south + north) / 2];
  if (!map.getBounds().contains(center)) map.easeTo({ center });
}

export const drawRoute = (geometries) =>
  map?.getSource("route").setData({ ...EMPTY, features: geometries.map((geometry) => ({ type: "Feature", geometry, properties: {} })) });
