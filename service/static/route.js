// Fills the Route panel. Two clicks on the map give the fastest route between them.
import { latestOnly, post } from "./api.js";
import { byId, element, figure, note } from "./dom.js";
import { drawRoute } from "./map.js";
import { state, timeAt } from "./state.js";
import { formatNumber, formatPercent, formatWeekdayClock, nameOf } from "./words.js";

const ROUTING_MEASURES = ["speed", "travel_time"];

const result = byId("route-result");

// This holds the start and then the end, each as [longitude, latitude].
let ends = [];

const formatMinutes = (seconds) => formatNumber(seconds / 60);

function fetchTrip() {
  const [start, end] = ends;
  return post("v1/routes", {
    // Without a task, the server chooses one that gives travel times.
    task: ROUTING_MEASURES.includes(state.run.measure) ? state.task : null,
    start,
    end,
    avoid: state.scenario?.closedIds,
    departure: new Date(timeAt(state.step)).toISOString(),
  });
}

/** Names each road once, however many of its segments follow one another. */
function roadsOf(trip) {
  const names = trip.legs.map((leg) => nameOf(leg.segment_id));
  return names.filter((name, index) => name !== names[index - 1]);
}

function showTrip(trip) {
  const figures = element(
    "div.figures",
    figure(formatMinutes(trip.travel_time_s), `min, leaving ${formatWeekdayClock(trip.departure)}`),
    figure(`${formatMinutes(trip.travel_time_q10_s)}–${formatMinutes(trip.travel_time_q90_s)}`, "80% range"),
    figure(formatNumber(trip.length_m / 1000), "km"),
  );
  result.replaceChildren(figures);
  if (trip.bad_feed_share > 0) {
    const count = trip.legs.filter((leg) => leg.bad_feed).length;
    const share = formatPercent(trip.bad_feed_share);
    result.append(note(`${share} of this time rests on faulty or late sensors: ${count} of ${trip.legs.length} legs.`));
  }
  if (state.scenario) result.append(note("Of the what-if, routes heed only a closure."));
  result.append(element("h3", "By way of"), element("p", roadsOf(trip).join(" → ")));
}

export const showRoute = latestOnly(async (isLatest) => {
  const visibleEnds = state.tab === "route" ? ends : [];
  const points = visibleEnds.map((coordinates) => ({ type: "Point", coordinates }));
  if (points.length < 2 || !state.run) {
    result.replaceChildren();
    drawRoute(points);
    return;
  }
  let trip;
  try {
    trip = await fetchTrip();
  } catch (error) {
    if (!isLatest()) return;
    drawRoute(points);
    result.replaceChildren(note(error.message));
    return;
  }
  if (!isLatest()) return;
  drawRoute([trip.geometry, ...points]);
  showTrip(trip);
});

/** The first click sets the start, the second sets the end, and a third begins a new route. */
export function addRouteEnd(point) {
  ends = ends.length === 1 ? [ends[0], point] : [point];
  showRoute();
}
