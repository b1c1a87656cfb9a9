// Draws one segment's history and forecast with uPlot, which counts time in seconds.
import { state } from "./state.js";
import { DAY_S, formatClock, formatNumber, formatWeekdayClock } from "./words.js";

const HEIGHT_PX = 210;
const LABEL_COLOUR = "#9aa8ba";
const FONT_PX = 11;
const LINE_HEIGHT_PX = 13;

// Steps of these kinds get a coloured background.
const SHADINGS = [
  { label: "holiday", colour: "#ffc1451c", appliesTo: (row) => row.holiday },
  { label: "works", colour: "#e8352e26", appliesTo: (row) => row.works > 0 },
];

// Each band fills the space between two series. Series 0 is the time, and `makeSeries` puts these four next.
const BANDS = [
  { series: [1, 2], fill: "#62b6ff22" },
  { series: [3, 4], fill: "#62b6ff33" },
];

const secondsOf = (row) => Date.parse(row.time) / 1000;

// This draws on the canvas itself, so it counts in device pixels.
function shadeSteps(chart, context) {
  const { ctx: canvas, bbox: plot } = chart;
  const xAt = (seconds) => Math.min(chart.valToPos(seconds, "x", true), plot.left + plot.width);
  for (const [lineIndex, { label, colour, appliesTo }] of SHADINGS.entries()) {
    const rows = context.filter(appliesTo);
    canvas.fillStyle = colour;
    for (const row of rows) {
      const left = Math.round(xAt(secondsOf(row)));
      const right = Math.round(xAt(secondsOf(row) + state.run.step_s));
      canvas.fillRect(left, plot.top, right - left, plot.height);
    }
    canvas.fillStyle = LABEL_COLOUR;
    canvas.font = `${FONT_PX * devicePixelRatio}px system-ui`;
    canvas.textAlign = "left";
    canvas.textBaseline = "top";
    if (rows.length > 0) {
      const labelLeft = xAt(secondsOf(rows[0])) + 4;
      const labelTop = plot.top + 2 + lineIndex * LINE_HEIGHT_PX * devicePixelRatio;
      canvas.fillText(label, labelLeft, labelTop);
    }
  }
}

/** Returns the series from back to front. Each has its `values`, one for each row of `context`, and uPlot's options. */
function makeSeries(context, forecasts, scenarioMedians) {
  const blankPast = Array(context.length - forecasts.length).fill(null);
  const contextColumn = (name) => context.map((row) => row[name] ?? null);
  const forecastColumn = (name) => [...blankPast, ...forecasts.map((row) => row[name])];

  // The style sheet keeps the class "unlisted" out of the legend.
  const series = [
    { label: "90% high", values: forecastColumn("q95"), class: "unlisted" },
    { label: "90% low", values: forecastColumn("q05"), class: "unlisted" },
    { label: "80% high", values: forecastColumn("q90"), class: "unlisted" },
    { label: "80% low", values: forecastColumn("q10"), class: "unlisted" },
  ];
  const rain = contextColumn("rain_mm_per_h");
  if (rain.some((rate) => rate > 0)) {
    series.push({
      label: "rain, mm/h",
      values: rain,
      scale: "rain",
      stroke: "#3fd0c9",
      fill: "#3fd0c955",
      width: 0,
      paths: uPlot.paths.bars({ size: [0.9], align: 1 }),
    });
  }
  const dots = { show: true, size: 3, fill: "#e8edf4" };
  series.push(
    { label: "usual", values: contextColumn("usual"), stroke: "#f4a259", width: 1.3, dash: [4, 3] },
    { label: "readings", values: contextColumn("reading"), stroke: "#e8edf4", width: 1.3, points: dots },
    { label: "forecast", values: forecastColumn("q50"), stroke: "#62b6ff", width: 2.4 },
  );
  if (scenarioMedians) {
    series.push({ label: "what if", values: [...blankPast, ...scenarioMedians], stroke: "#c74bff", width: 2.4 });
  }
  return series;
}

/** Returns uPlot's options for the series. In those, `value` writes what the legend shows under the pointer. */
function seriesOptions(series) {
  const time = {
    label: " ",
    value: (_chart, seconds) => (seconds ? formatWeekdayClock(1000 * seconds) : ""),
  };
  const defaults = {
    points: { show: false },
    value: (_chart, value) => (value === null ? "" : formatNumber(value)),
  };
  return [time, ...series.map(({ values, ...options }) => ({ ...defaults, ...options }))];
}

function axisOptions(stepCount) {
  const spansDays = stepCount * state.run.step_s > DAY_S;
  const formatTime = spansDays ? formatWeekdayClock : formatClock;
  const look = {
    stroke: LABEL_COLOUR,
    grid: { stroke: "#2c384877", width: 1 },
    ticks: { show: false },
    font: `${FONT_PX}px system-ui`,
  };
  const timeAxis = {
    ...look,
    size: 26,
    space: spansDays ? 75 : 50,
    values: (_chart, ticks) => ticks.map((seconds) => formatTime(1000 * seconds)),
  };
  const valueAxis = { ...look, size: 44 };
  return [timeAxis, valueAxis];
}

/** Keeps the rain's bars within the bottom quarter of the chart. */
const rainRange = (_chart, _lightest, heaviest) => [0, 4 * Math.max(heaviest, 1)];

/**
 * Draws the chart into `container` and returns it. The caller must `destroy()` it later.
 * `context` has a row for each step before and after the origin. `forecasts` covers the steps after it, and so does
 * `scenarioMedians`, which is null without a what-if.
 */
export function drawChart(container, context, forecasts, scenarioMedians) {
  const series = makeSeries(context, forecasts, scenarioMedians);
  const options = {
    width: container.clientWidth,
    height: HEIGHT_PX,
    tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), state.project.timezone),
    series: seriesOptions(series),
    bands: BANDS.map((band) => ({ ...band })), // uPlot writes into the bands that it is given.
    scales: { rain: { range: rainRange } },
    axes: axisOptions(context.length),
    hooks: { drawAxes: [(chart) => shadeSteps(chart, context)] },
  };
  const columns = [context.map(secondsOf), ...series.map(({ values }) => values)];
  return new uPlot(options, columns, container);
}
