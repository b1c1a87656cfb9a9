"""The state of a project, from its store and its local files alone."""

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.config import Config
from traffic_tfm.live.accuracy import Accuracy
from traffic_tfm.task import format_duration
from traffic_tfm.workspace import Workspace

LIVE_SCORES = ("scored", "mae", "weekly_profile_mae", "skill", "coverage_80", "coverage_90")


def status(workspace: Workspace) -> pd.DataFrame:
    rows = []
    for task in workspace.config.select_tasks():
        readings = workspace.store.readings.summary(task.measure)
        _, run = workspace.store.runs.find(task.name) or (None, None)
        scores = Accuracy.of(workspace, task).overall()
        last = workspace.store.readings.newest(task.measure)
        feed_age_s = max((clock.now() - last).total_seconds() - workspace.config.step, 0) if len(readings) else None
        is_forecast = len(workspace.store.readings.summary(task.measure, longest_s=task.step_s)) > 0
        sensors = workspace.sensors(task) if is_forecast else None
        rows.append(
            {
                "task": task.name,
                "measure": task.measure,
                "step": format_duration(task.step_s),
                "horizon": format_duration(task.horizon_s),
                "segments": len(readings),
                "first_reading": readings["first"].min(),
                "last_reading": last,
                "feed_age_s": feed_age_s,
                "model_version": workspace.serving(task).card().get("version"),
                "forecast_origin": run.origin if run else pd.NaT,
                "stale": run.is_stale(task.step_s) if run else None,
                "bad_sensor_share": sensors and sensors.bad_share,
            }
            | {f"sensors_{state}": count for state, count in (sensors.counts if sensors else {}).items()}
            | {name: scores.get(name) for name in LIVE_SCORES}
        )
    return pd.DataFrame(rows).set_index("task")


def job_health(workspace: Workspace) -> pd.DataFrame:
    """Leaves out the jobs that the settings no longer call for, such as those of a task that has been renamed."""
    health = workspace.store.jobs.health()
    return health.drop([job for job in health.index if _is_retired(job, workspace.config)])


def _is_retired(job: str, config: Config) -> bool:
    kind, _, task = job.partition("-")
    has_task = task in [known.name for known in config.tasks]
    is_called_for = {
        "forecast": has_task,
        "retrain": has_task and config.schedule.retrain,
        "weather": config.open_meteo is not None,
    }
    return not is_called_for.get(kind, True)


def report_to_mlflow(workspace: Workspace) -> None:
    # MLflow shows a metric's last value, so a retired job needs a zero.
    failures = {
        f"failures/{job}": 0.0 if _is_retired(str(job), workspace.config) else float(count)
        for job, count in workspace.store.jobs.health()["failures"].items()
    }
    for name, row in status(workspace).iterrows():
        metrics = row[["feed_age_s", "bad_sensor_share", *LIVE_SCORES]].dropna().astype(float).to_dict()
        workspace.tracker.log_live(str(name), {str(metric): value for metric, value in metrics.items()} | failures)
