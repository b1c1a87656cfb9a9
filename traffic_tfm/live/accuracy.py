"""How the live forecasts have done, and whether that calls for a new model. It needs no torch."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.display import Parts, Result
from traffic_tfm.task import Task, format_duration
from traffic_tfm.workspace import Workspace

DAYS = 7
POOR_DAYS, POOR_SHARE, MIN_SCORED = 3, 0.5, 100


@dataclass(frozen=True, repr=False)
class Accuracy(Result):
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

    def parts(self) -> Parts:
        overall = self.overall()
        if not overall:
            return [f"Task {self.task}: no stored forecast has met its readings yet."]
        leads, shown = self.by("lead"), ["scored", "mae", "weekly_profile_mae", "coverage_80"]
        return [
            f"Task {self.task}, since {self.since:%Y-%m-%d}: {self.describe(overall)}",
            "By lead:",
            leads.iloc[:: math.ceil(len(leads) / 12)][["lead", *shown]].round(3),
            "Segments with the least skill:",
            self.by("segment_id").nsmallest(5, "skill")[["segment_id", *shown]].round(3),
        ]

    @staticmethod
    def describe(scores: Mapping[Any, Any]) -> str:
        return (
            f"MAE {scores['mae']:.3f} against the weekly profile's {scores['weekly_profile_mae']:.3f}; "
            f"{scores['coverage_80']:.0%} in the 80% interval; {scores['scored']:,.0f} scored"
        )


def reason_to_retrain(workspace: Workspace, task: Task) -> str | None:
    serving = workspace.serving(task)
    card = serving.card()
    if not card:
        return "there is no model"
    if not card["network"]:
        return "a baseline serves"
    days = Accuracy.of(workspace, task, POOR_DAYS).by("model_version", "day")
    skills = days["skill"][(days["model_version"] == card["version"]) & (days["scored"] >= MIN_SCORED)]
    if (skills < POOR_SHARE * max(card["skill"], 0)).sum() == POOR_DAYS:
        return (
            f"its skill has been {skills.max():.0%} or less for {POOR_DAYS} days, against "
            f"{card['skill']:.0%} in validation"
        )
    last_reading = workspace.store.readings.newest(task.measure)
    unseen_s = (last_reading - pd.Timestamp(card["lineage"]["validation_end"])).total_seconds()
    # A challenger that lost, or a rollback, also starts the wait anew.
    last_attempt_s = max([serving.since_ns() / 1e9, *(copy.stat().st_mtime for copy in serving.copies.registered())])
    every_s = workspace.config.schedule.retrain_every
    if min(unseen_s, time.time() - last_attempt_s) > every_s:
        return f"it has not seen the last {format_duration(every_s)} of readings"
    return None
