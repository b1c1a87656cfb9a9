"""How the live forecasts have done, and whether that calls for a new model. It needs no torch."""

import time
from dataclasses import dataclass

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.task import Task, format_duration
from traffic_tfm.workspace import Workspace

DAYS = 7
POOR_DAYS, POOR_SHARE, MIN_SCORED = 3, 0.5, 100


@dataclass(frozen=True)
class Accuracy:
    """Over the newest days that have scores. `skill` is the share by which the MAE is below the weekly profile's."""

    workspace: Workspace
    task: str
    since: pd.Timestamp

    @classmethod
    def of(cls, workspace: Workspace, task: Task, days: int = DAYS) -> "Accuracy":
        newest = workspace.store.scores.newest_day(task.name) or clock.now().floor("D")
        return cls(workspace, task.name, newest - pd.Timedelta(days=days - 1))

    def by(self, *columns: str) -> pd.DataFrame:
        """By any of `lead`, `segment_id`, `day` (UTC) and `model_version`, though not by both of the first two."""
        return self.workspace.store.scores.metrics(self.task, self.since, list(columns))

    def overall(self) -> dict[str, float]:
        """Empty before the first score."""
        return {str(name): value for row in self.by().to_dict("records") for name, value in row.items()}


def reason_to_retrain(workspace: Workspace, task: Task) -> str | None:
    card, every = workspace.serving_card(task), workspace.config.schedule.retrain_every
    if not card:
        return "there is no model"
    if not card["network"]:
        return "a baseline serves"
    days = Accuracy.of(workspace, task, POOR_DAYS).by("model_version", "day")
    own = days[(days["model_version"] == card["version"]) & (days["scored"] >= MIN_SCORED)]
    if (own["skill"] < POOR_SHARE * max(card["skill"], 0)).sum() == POOR_DAYS:
        return (
            f"its skill has been {own['skill'].max():.0%} or less for {POOR_DAYS} days, against "
            f"{card['skill']:.0%} in validation"
        )
    last = workspace.store.readings.summary(task.measure)["last"].max()
    # A challenger that lost, or a rollback, also starts the wait anew.
    tried_s = max(
        [workspace.serving_since(task) / 1e9, *(copy.stat().st_mtime for copy in workspace.model_copies(task))]
    )
    if min((last - pd.Timestamp(card["lineage"]["validation_end"])).total_seconds(), time.time() - tried_s) > every:
        return f"it has not seen the last {format_duration(every)} of readings"
    return None
