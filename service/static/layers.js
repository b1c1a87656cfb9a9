// Describes how the map looks, in MapLibre's style language. The layers draw four sources:
//   network     holds every segment. Its colours are feature states, so a move of the slider needs no new data.
//   highlights  holds the selected segment, and those that its attention lay on.
//   closed      holds the segments that are closed at the slider's time.
//   route       holds the route and its two ends.
import { NO_VALUE_COLOUR } from "./scale.js";
import { state } from "./state.js";

export const WHITE = "#fff";
export const PURPLE = "#c74bff";
export const BLANK_STYLE = { version: 8, sources: {}, layers: [] };

// Points that share a spot, such as a counting site's two directions, are moved apart by these [x, y] pixels.
// A point's `nudge` property is its index here. MapLibre can move only a whole layer, so each nudge has its own layers.
export const NUDGES_PX = [
  [0, 0],
  [-5, 0],
  [5, 0],
  [0, -8],
  [0, 8],
];

// Round ends look better, but they slow down the drawing of a large network.
const MAX_SEGMENTS_WITH_ROUND_ENDS = 2000;
// Each direction is drawn this many line widths to its own side of the road.
const SIDE_OFFSET = 0.62;

const IS_POINT = ["==", ["geometry-type"], "Point"];
const IS_LINE = ["!=", ["geometry-type"], "Point"];
const SEGMENT_COLOUR = ["coalesce", ["feature-state", "colour"], NO_VALUE_COLOUR];
const SEGMENT_OPACITY = ["coalesce", ["feature-state", "opacity"], 1];

export const featureCollection = (features) => ({ type: "FeatureCollection", features });

/** The project's `basemap` is a template for raster tiles, the address of a whole style, or nothing. */
export function baseStyle() {
  const { basemap } = state.project;
  if (!basemap) return BLANK_STYLE;
  if (!basemap.includes("{z}")) return basemap;
  const dimmed = { "raster-opacity": 0.4, "raster-saturation": -0.8 };
  return {
    version: 8,
    sources: { base: { type: "raster", tiles: [basemap], tileSize: 256 } },
    layers: [{ id: "base", type: "raster", source: "base", paint: dimmed }],
  };
}

/** Returns a multiple of a road's width, which grows with the zoom, plus some pixels. */
function lineWidth({ times = 1, plusPx = 0 } = {}) {
  const atZoom = (zoom, widthPx) => [zoom, times * widthPx + plusPx];
  return ["interpolate", ["exponential", 1.3], ["zoom"], ...atZoom(9, 1.4), ...atZoom(12, 3), ...atZoom(16, 11)];
}

function pointRadius({ plusPx = 0 } = {}) {
  const atZoom = (zoom, radiusPx) => [zoom, radiusPx + plusPx];
  return ["interpolate", ["linear"], ["zoom"], ...atZoom(9, 3.5), ...atZoom(15, 7)];
}

function lineLayers(segmentCount) {
  const offset = lineWidth({ times: state.project.drive_on === "left" ? -SIDE_OFFSET : SIDE_OFFSET });
  const usualEnds = segmentCount > MAX_SEGMENTS_WITH_ROUND_ENDS ? "butt" : "round";
  const layer = (id, source, paint, ends = usualEnds) => ({
    id,
    source,
    type: "line",
    filter: IS_LINE,
    layout: { "line-join": "bevel", "line-cap": ends },
    paint: { "line-offset": offset, "line-width": lineWidth(), ...paint },
  });
  return [
    layer("highlighted-lines", "highlights", {
      "line-color": ["get", "colour"],
      "line-opacity": ["get", "opacity"],
      "line-width": lineWidth({ plusPx: 7 }),
    }),
    layer("lines", "network", { "line-color": SEGMENT_COLOUR, "line-opacity": SEGMENT_OPACITY }),
    // Round ends would fill the gaps between the dashes.
    layer("closed-lines", "closed", { "line-color": WHITE, "line-dasharray": [1, 1] }, "butt"),
    layer("route-edge", "route", { "line-color": WHITE, "line-width": lineWidth({ plusPx: 5 }) }),
    layer("route", "route", { "line-color": PURPLE, "line-width": lineWidth({ plusPx: 1 }) }),
  ];
}

function pointLayers(nudge) {
  const layer = (name, source, paint) => ({
    id: `${name}-${nudge}`,
    source,
    type: "circle",
    filter: ["all", IS_POINT, ["==", ["get", "nudge"], nudge]],
    paint: { "circle-translate": NUDGES_PX[nudge], "circle-radius": pointRadius(), ...paint },
  });
  return [
    layer("highlighted-points", "highlights", {
      "circle-color": ["get", "colour"],
      "circle-opacity": ["get", "opacity"],
      "circle-radius": pointRadius({ plusPx: 5 }),
    }),
    layer("points", "network", {
      "circle-color": SEGMENT_COLOUR,
      "circle-opacity": SEGMENT_OPACITY,
      "circle-stroke-width": 1,
      "circle-stroke-color": "#0d1219",
    }),
    layer("closed-points", "closed", { "circle-opacity": 0, "circle-stroke-width": 2, "circle-stroke-color": WHITE }),
  ];
}

const ROUTE_ENDS_LAYER = {
  id: "route-ends",
  source: "route",
  type: "circle",
  filter: IS_POINT,
  paint: { "circle-color": PURPLE, "circle-radius": 7, "circle-stroke-width": 2, "circle-stroke-color": WHITE },
};

const NAMES_LAYER = {
  id: "names",
  source: "network",
  type: "symbol",
  minzoom: 13,
  layout: {
    "symbol-placement": "line-center",
    "text-field": ["get", "name"],
    "text-font": ["sans-serif"],
    "text-size": 11,
    "text-offset": [0, -1.6],
    "text-padding": 12,
  },
  paint: { "text-color": "#8695a8" },
};

/** Adds the sources and their layers to the map, and returns the ids of the layers in which a click finds a segment. */
export function addLayers(map, features) {
  map.addSource("network", { type: "geojson", data: featureCollection(features) });
  for (const source of ["highlights", "closed", "route"]) {
    map.addSource(source, { type: "geojson", data: featureCollection([]) });
  }

  const layers = lineLayers(features.length);
  const points = features.filter((feature) => feature.geometry.type.endsWith("Point"));
  for (const nudge of NUDGES_PX.keys()) {
    if (points.some((point) => point.properties.nudge === nudge)) layers.push(...pointLayers(nudge));
  }
  layers.push(ROUTE_ENDS_LAYER);
  // A basemap shows the roads' names itself.
  const needsNames = !state.project.basemap && features.some((feature) => feature.properties.name);
  if (needsNames) layers.push(NAMES_LAYER);
  for (const layer of layers) map.addLayer(layer);

  const segmentLayers = layers.filter((layer) => layer.source === "network" && layer !== NAMES_LAYER);
  return segmentLayers.map((layer) => layer.id);
}
