"""What the commands print about forecasts and projects."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from traffic_tfm import Project, clock
from traffic_tfm.store.runs import RunInfo
from traffic_tfm.task import QUANTILE_NAMES

if TYPE_CHECKING:
    from traffic_tfm.questions.routes import Trip

RETRAIN = "The settings have changed since the model was trained. Run `traffic-tfm train`."


def describe_forecast(project: Project, rows: pd.DataFrame, out: Path | None) -> str:
    lines, zone = [], project.config.timezone
    for name, own in rows.groupby("task", sort=False):
        task = project.config.task(str(name))
        first, segments = own.iloc[0], own.iloc[:: task.horizon]
        lines.append(
            f"Task {name}: stored a forecast for {len(segments):,} segments and {task.horizon} steps from "
            f"{_local(first['origin'], zone)}, by model {first['model_version']}."
        )
        flagged = own.loc[own["degraded"] != "", ["segment_id", "degraded"]].drop_duplicates()
        reasons = (
            flagged.assign(degraded=flagged["degraded"].str.split(","))
            .explode("degraded")
            .drop_duplicates()["degraded"]
            .value_counts()
        )
        if len(reasons):
            lines.append(
                "  Degraded segments: " + ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
            )
        stored = project.workspace.store.runs.find(task.name, first["origin"])
        if stored and stored[1].is_stale(task.step_s):
            lines.append(
                f"  Stale, so not a forecast for now: the readings end at {_local(stored[1].readings_until, zone)}."
            )
        if project.workspace.settings_changed(task):
            lines.append(f"  {RETRAIN}")
        if not out:
            lines.append(local_table(own.head(3)[["segment_id", "time", *QUANTILE_NAMES, "degraded"]], zone))
    return "\n".join(
        [*lines, f"Wrote {out}" if out else "Add --out forecast.csv for all the rows, or run `traffic-tfm serve`."]
    )


def describe_run(project: Project, info: RunInfo) -> str:
    stale = info.is_stale(project.config.task(info.task).step_s)
    age = f"STALE: its readings are {_age(info.age_s())} old" if stale else "fresh"
    return (
        f"Task {info.task} ({info.unit}), from {_local(info.origin, project.config.timezone)}, by model "
        f"{info.model_version}; {age}."
    )


def describe_trip(trip: "Trip", zone: str) -> str:
    size, unit = (60, "min") if trip.seconds >= 600 else (1, "s")
    low, middle, high = (seconds / size for seconds in (trip.range_s[0], trip.seconds, trip.range_s[1]))
    return (
        f"{trip.length_m / 1000:.1f} km in {middle:.0f} {unit} (80% range: {low:.0f} to {high:.0f}), "
        f"leaving at {_local(trip.departure, zone)}\n"
        f"{local_table(trip.legs.round({'seconds': 0, 'length_m': 0}), zone)}"
    )


def local_table(rows: pd.DataFrame, zone: str) -> str:
    times = {str(name): rows[name].map(partial(_local, zone=zone)) for name in rows.select_dtypes("datetimetz")}
    return rows.assign(**times).to_string(index=False)


def describe_status(project: Project) -> str:
    zone = project.config.timezone
    lines = [f"Project {project.folder}", *filter(None, [project.config.description])]
    for name, task in project.status().iterrows():
        readings = (
            f"{task['segments']:,} segments, {_local(task['first_reading'], zone)} to "
            f"{_local(task['last_reading'], zone)}"
        )
        version = task["model_version"]
        model = "none; run `traffic-tfm train`"
        if pd.notna(version):
            model = (
                f"version {version}"
                if version.isdigit()
                else f"the baseline {version}, which no trained model has beaten"
            )
        forecast = f"from {_local(task['forecast_origin'], zone)}, {'stale' if task['stale'] else 'fresh'}"
        lines += [
            f"Task {name}: {task['measure']} every {task['step']}, {task['horizon']} ahead",
            f"  readings  {readings if task['segments'] else 'none; run `traffic-tfm ingest`'}",
            f"  model     {model}",
            f"  forecast  {forecast if pd.notna(task['forecast_origin']) else 'none; run `traffic-tfm forecast`'}",
        ]
        if project.workspace.settings_changed(project.config.task(str(name))):
            lines.append(f"            {RETRAIN}")
        if task["segments"]:
            lines.append(f"  feed      the newest reading is {_age(task['feed_age_s'])} old")
        if pd.notna(task["mae"]):
            lines.append(f"  live      {_scores(task.to_dict())}")
    for name, job in project.jobs().iterrows():
        state = f"FAILED {job['failures']} times: {job['error'].splitlines()[-1]}" if job["failures"] else "ok"
        lines.append(f"Job {name}: last run {_age((clock.now() - job['ended']).total_seconds())} ago, {state}")
    return "\n".join(lines)


def describe_accuracy(project: Project, name: str | None) -> str:
    lines = []
    for task in project.config.select_tasks(name):
        accuracy = project.accuracy(task.name)
        if not (overall := accuracy.overall()):
            lines.append(f"Task {task.name}: no stored forecast has met its readings yet.")
            continue
        leads, shown = accuracy.by("lead"), ["scored", "mae", "weekly_profile_mae", "coverage_80"]
        tables = {
            "By lead": leads.iloc[:: math.ceil(len(leads) / 12)][["lead", *shown]],
            "Segments with the least skill": accuracy.by("segment_id").nsmallest(5, "skill")[["segment_id", *shown]],
        }
        lines.append(f"Task {task.name}, since {accuracy.since:%Y-%m-%d}: {_scores(overall)}")
        lines += [f"{title}:\n{table.round(3).to_string(index=False)}" for title, table in tables.items()]
    return "\n".join(lines)


def _scores(row: Mapping[Any, Any]) -> str:
    return (
        f"MAE {row['mae']:.3f} against the weekly profile's {row['weekly_profile_mae']:.3f}; "
        f"{row['coverage_80']:.0%} in the 80% interval; {row['scored']:,.0f} scored"
    )


def _age(seconds: float) -> str:
    size, unit = next(
        (unit for unit in ((86400, "days"), (3600, "h"), (60, "min")) if seconds >= 2 * unit[0]), (1, "s")
    )
    return f"{seconds // size:,.0f} {unit}"


def _local(time: pd.Timestamp, zone: str) -> str:
    return f"{time.tz_convert(zone):%Y-%m-%d %H:%M %Z}" if pd.notna(time) else ""
