// Fills the Alerts panel: what is likely ahead, which readings were unexpected, and which forecasts are degraded.
import { get, latestOnly } from "./api.js";
import { byId, element, figure, hint, note, warningBadges } from "./dom.js";
import { segmentRow } from "./lists.js";
import { flagsOf, state, stepAt } from "./state.js";
import { flagLabel, formatNumber, formatPercent, formatWeekdayClock } from "./words.js";

const MAX_ALERTS = 40;
const MAX_READINGS = 8;

// The gravest kind comes first.
const KIND_LABELS = {
  closed: "Closed",
  congested: "Congested",
  below_usual: "Far below usual",
  above_usual: "Far above usual",
};

const panel = byId("alerts");

function degradedBadges() {
  const { ids } = state.run;
  const flags = ids.flatMap((_, position) => flagsOf(position));
  const texts = [];
  for (const [flag, occurrences] of Map.groupBy(flags, (flag) => flag)) {
    texts.push(`${formatNumber(occurrences.length)} ${flagLabel(flag)}`);
  }
  const unmappedCount = ids.filter((id) => !state.segments.get(id)?.geometry).length;
  const isPartlyMapped = unmappedCount > 0 && unmappedCount < ids.length;
  if (isPartlyMapped) texts.push(`${formatNumber(unmappedCount)} not on the map`);
  return warningBadges(texts);
}

function gravestPerSegment(alerts) {
  const rank = (alert) => Object.keys(KIND_LABELS).indexOf(alert.kind);
  const gravestFirst = alerts.toSorted((a, b) => a.bad_feed - b.bad_feed || rank(a) - rank(b));
  const bySegment = Map.groupBy(gravestFirst, (alert) => alert.segment_id);
  return [...bySegment.values()].map((segmentAlerts) => segmentAlerts[0]);
}

function alertRow(alert) {
  const doubts = alert.bad_feed ? alert.degraded.split(",").map(flagLabel) : [];
  const doubt = doubts.length > 0 ? ` · in doubt: ${doubts.join(", ")}` : "";
  return segmentRow(alert.segment_id, {
    remark: `${KIND_LABELS[alert.kind]} from ${formatWeekdayClock(alert.start)}${doubt}`,
    value: alert.kind === "closed" ? "" : formatPercent(alert.probability),
    step: stepAt(Date.parse(alert.peak)),
  });
}

function readingRow({ segment_id, q05, q95, time, reading }) {
  return segmentRow(segment_id, {
    remark: `expected ${formatNumber(q05)} to ${formatNumber(q95)} at ${formatWeekdayClock(time)}`,
    value: formatNumber(reading),
  });
}

const listOrHint = (rows, textIfEmpty) => (rows.length > 0 ? element("div.list", rows) : hint(textIfEmpty));

function fillPanel(reply) {
  const alerts = gravestPerSegment(reply.alerts);
  const alertRows = alerts.slice(0, MAX_ALERTS).map(alertRow);
  const readingRows = reply.outside_interval.slice(0, MAX_READINGS).map(readingRow);
  const degradedCount = state.run.degraded.filter(Boolean).length;
  panel.replaceChildren(
    element(
      "div.figures",
      figure(formatNumber(state.run.ids.length), "segments"),
      figure(formatNumber(alerts.length), "with an alert"),
      figure(formatNumber(degradedCount), "degraded"),
    ),
    degradedBadges(),
    element("h3", "Ahead, with its probability"),
    listOrHint(alertRows, "Nothing unusual is likely."),
    element("h3", "Readings outside their forecast interval"),
    listOrHint(readingRows, "None, or no earlier run covers the newest readings."),
  );
}

export const showAlerts = latestOnly(async (isLatest) => {
  if (!state.run) {
    panel.replaceChildren();
    return;
  }
  let reply;
  try {
    reply = await get("v1/alerts", { task: state.task });
  } catch (error) {
    if (isLatest()) panel.replaceChildren(degradedBadges(), note(error.message));
    return;
  }
  if (isLatest()) fillPanel(reply);
});
