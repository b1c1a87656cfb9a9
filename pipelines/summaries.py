"""What the commands print about forecasts and projects."""

from pathlib import Path

import pandas as pd

from traffic_tfm import Accuracy, Project, clock
from traffic_tfm.display import age, in_local_time, local_time
from traffic_tfm.errors import some
from traffic_tfm.task import QUANTILE_NAMES

RETRAIN = "The settings have changed since the model was trained. Run `traffic-tfm train`."


def describe_forecast(project: Project, all_rows: pd.DataFrame, out: Path | None) -> str:
    lines, zone = [], project.config.timezone
    for name, rows in all_rows.groupby("task", sort=False):
        task, first = project.config.task(str(name)), rows.iloc[0]
        lines.append(
            f"Task {name}: stored a forecast for {len(rows) // task.horizon:,} segments and {task.horizon} steps from "
            f"{local_time(first['origin'], zone)}, by model {first['model_version']}."
        )
        flagged = rows.loc[rows["degraded"] != "", ["segment_id", "degraded"]].drop_duplicates()
        flagged["degraded"] = flagged["degraded"].str.split(",")
        counts = flagged.explode("degraded").drop_duplicates()["degraded"].value_counts()
        if len(counts):
            lines.append("  Degraded segments: " + ", ".join(f"{count:,} {reason}" for reason, count in counts.items()))
        if left_out := project.live.left_out(task):
            lines.append(f"  {left_out}")
        run = project.live.run_info(task, first["origin"])
        if "hindsight" in first["degraded"]:
            lines.append("  The model was trained on these very readings, so this forecast flatters it.")
        if run and not run.live and run.origin <= run.created:
            lines.append("  A forecast for the past: the readings from its origin on were left out.")
        elif run and run.is_stale(task.step_s):
            lines.append(
                f"  Stale, so not a forecast for now: the readings end at {local_time(run.readings_until, zone)}."
            )
        if project.live.settings_changed(task):
            lines.append(f"  {RETRAIN}")
        if not out:
            sample = rows.head(3)[["segment_id", "time", *QUANTILE_NAMES, "degraded"]]
            lines.append(in_local_time(sample, zone).to_string(index=False))
    lines.append(f"Wrote {out}" if out else "Add --out forecast.csv for all the rows, or run `traffic-tfm serve`.")
    return "\n".join(lines)


def describe_status(project: Project) -> str:
    zone = project.config.timezone
    lines = [f"Project {project.folder}", *filter(None, [project.config.description])]
    for name, task in project.status().iterrows():
        readings = "none; run `traffic-tfm ingest`"
        if task["segments"]:
            first, last = local_time(task["first_reading"], zone), local_time(task["last_reading"], zone)
            readings = f"{task['segments']:,} segments, {first} to {last}"
        forecast = "none; run `traffic-tfm forecast`"
        if pd.notna(task["forecast_origin"]):
            forecast = f"from {local_time(task['forecast_origin'], zone)}, {'stale' if task['stale'] else 'fresh'}"
        lines += [
            f"Task {name}: {task['measure']} every {task['step']}, {task['horizon']} ahead",
            f"  readings  {readings}",
            f"  model     {_model(task['model_version'])}",
            f"  forecast  {forecast}",
        ]
        if project.live.settings_changed(project.config.task(str(name))):
            lines.append(f"            {RETRAIN}")
        if task["segments"]:
            lines.append(f"  feed      the newest reading is {age(task['feed_age_s'])} old")
        if pd.notna(task["bad_sensor_share"]):
            lines += _sensors(project, str(name))
        if pd.notna(task["mae"]):
            lines.append(f"  live      {Accuracy.describe(task.to_dict())}")
    if set_aside := project.live.files_set_aside():
        lines.append(f"Files set aside: {len(set_aside):,} ({some(set_aside)}). `traffic-tfm sources` says why.")
    for name, job in project.jobs().iterrows():
        state = f"FAILED {job['failures']} times: {job['error'].splitlines()[-1]}" if job["failures"] else "ok"
        lines.append(f"Job {name}: last run {age((clock.now() - job['ended']).total_seconds())} ago, {state}")
    return "\n".join(lines)


def _sensors(project: Project, task: str) -> list[str]:
    sensors = project.live.sensors(project.config.task(task))
    details = sensors.lines()
    if len(wild := sensors.rows.index[sensors.rows["wild_days"] > 0]):
        details.append(f"With wild readings in the last month: {len(wild):,} ({some(wild)})")
    return [f"  sensors   {sensors.summary}", *(f"            {line}" for line in details)]


def _model(version: object) -> str:
    if not isinstance(version, str):
        return "none; run `traffic-tfm train`"
    return f"version {version}" if version.isdigit() else f"the baseline {version}, which no trained model has beaten"
