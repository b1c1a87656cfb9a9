// Two clicks on the map give the fastest route.
import { api, latestOnly } from "./api.js";
import { byId, element, figure } from "./dom.js";
import { drawRoute } from "./map.js";
import { state, timeAt } from "./state.js";
import { nameOf, number, weekdayClock } from "./words.js";

let ends = [];

export const showRoute = latestOnly(async (isLatest) => {
  const result = byId("route-result");
  const points = state.tab === "route" ? ends.map((coordinates) => ({ type: "Point", coordinates })) : [];
  if (points.length < 2 || !state.run) return result.replaceChildren(), drawRoute(points);
  const task = ["speed", "travel_time"].includes(state.run.measure) ? state.task : null;
  const body = { task, start: ends[0], end: ends[1], avoid: state.scenario?.avoid, departure: new Date(timeAt(state.step)).toISOString() };
  const trip = await api("v1/routes", {}, body).catch((error) => error);
  if (!isLatest()) return;
  if (trip instanceof Error) return drawRoute(points), result.replaceChildren(element("p.note", trip.message));
  drawRoute([trip.geometry, ...points]);
  const minutes = (seconds) => number(seconds / 60);
  result.replaceChildren(
    element("div.figures",
      figure(minutes(trip.travel_time_s), `min, leaving ${weekdayClock(trip.departure)}`),
      figure(`${minutes(trip.travel_time_q10_s)}–${minutes(trip.travel_time_q90_s)}`, "80% range"),
      figure(number(trip.length_m / 1000), "km")),
    ...(state.scenario ? [element("p.note", "Of the what-if, routes heed only a closure.")] : []),
    element("h3", "By way of"),
    element("p", trip.legs.map((leg) => nameOf(leg.segment_id)).filter((name, index, all) => name !== all[index - 1]).join(" → ")),
  );
});

export function addEnd(point) {
  ends = ends.length === 1 ? [ends[0], point] : [point];
  showRoute();
}
