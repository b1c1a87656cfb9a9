// One segment's history and forecast, drawn with uPlot.
import { state } from "./state.js";
import { clock, number, weekdayClock } from "./words.js";

const QUIET = "#9aa8ba";

function shade(chart, rows, isMarked, colour, label, line) {
  const { ctx, bbox } = chart;
  const edge = (row, steps) => Math.min(chart.valToPos(Date.parse(row.time) / 1000 + steps * state.run.step_s, "x", true), bbox.left + bbox.width);
  const marked = rows.filter(isMarked);
  ctx.fillStyle = colour;
  for (const row of marked) ctx.fillRect(Math.round(edge(row, 0)), bbox.top, Math.round(edge(row, 1)) - Math.round(edge(row, 0)), bbox.height);
  Object.assign(ctx, { fillStyle: QUIET, font: `${11 * devicePixelRatio}px system-ui`, textAlign: "left", textBaseline: "top" });
  if (marked.length) ctx.fillText(label, edge(marked[0], 0) + 4, bbox.top + 2 + 13 * line * devicePixelRatio);
}

// `context` has a row for each step before and after the origin; `forecasts` and `changed` cover the last of them.
export function drawChart(holder, context, forecasts, changed) {
  const before = Array(context.length - forecasts.length).fill(null);
  const column = (name) => context.map((row) => row[name] ?? null);
  const ahead = (name) => [...before, ...forecasts.map((row) => row[name])];
  const rain = column("rain_mm_per_h");
  const lines = [
    [{ label: "90% high", class: "unlisted" }, ahead("q95")],
    [{ label: "90% low", class: "unlisted" }, ahead("q05")],
    [{ label: "80% high", class: "unlisted" }, ahead("q90")],
    [{ label: "80% low", class: "unlisted" }, ahead("q10")],
    ...(rain.some(Boolean) ? [[{ label: "rain, mm/h", scale: "rain", stroke: "#3fd0c9", fill: "#3fd0c955", width: 0, paths: uPlot.paths.bars({ size: [0.9], align: 1 }) }, rain]] : []),
    [{ label: "usual", stroke: "#f4a259", dash: [4, 3], width: 1.3 }, column("weekly_profile")],
    [{ label: "readings", stroke: "#e8edf4", width: 1.3, points: { show: true, size: 3, fill: "#e8edf4" } }, column("reading")],
    [{ label: "forecast", stroke: "#62b6ff", width: 2.4 }, ahead("q50")],
    ...(changed ? [[{ label: "what if", stroke: "#c74bff", width: 2.4 }, [...before, ...changed]]] : []),
  ];
  const axis = { stroke: QUIET, grid: { stroke: "#2c384877", width: 1 }, ticks: { show: false }, font: "11px system-ui" };
  const isLong = context.length * state.run.step_s > 86400;
  const options = {
    width: holder.clientWidth,
    height: 210,
    tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), state.project.timezone),
    series: [{ label: " ", value: (_, seconds) => (seconds ? weekdayClock(1000 * seconds) : "") }, ...lines.map(([look]) => ({ points: { show: false }, value: (_, value) => (value === null ? "" : number(value)), ...look }))],
    bands: [{ series: [1, 2], fill: "#62b6ff22" }, { series: [3, 4], fill: "#62b6ff33" }],
    scales: { rain: { range: (_, __, most) => [0, 4 * Math.max(most, 1)] } },
    axes: [{ ...axis, size: 26, space: isLong ? 75 : 50, values: (_, all) => all.map((seconds) => (isLong ? weekdayClock : clock)(1000 * seconds)) }, { ...axis, size: 44 }],
    hooks: {
      drawAxes: [(chart) => {
        shade(chart, context, (row) => row.holiday, "#ffc1451c", "holiday", 0);
        shade(chart, context, (row) => row.works > 0, "#e8352e26", "works", 1);
      }],
    },
  };
  return new uPlot(options, [context.map((row) => Date.parse(row.time) / 1000), ...lines.map(([, values]) => values)], holder);
}
