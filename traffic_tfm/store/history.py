"""A history that lies in a project's store. This needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config
from traffic_tfm.errors import InputError
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.history import History
from traffic_tfm.store.readings import Readings
from traffic_tfm.store.store import Store
from traffic_tfm.task import Task

if TYPE_CHECKING:
    from traffic_tfm.panel.context import Context
    from traffic_tfm.panel.panel import Panel
    from traffic_tfm.panel.revisions import Revisions


@dataclass(frozen=True)
class StoredHistory(History):
    """Segments without any reading of the task's measure are left out."""

    store: Store
    readings: Readings
    epoch: tuple[int, ...]

    @classmethod
    def of(cls, store: Store, config: Config, task: Task, before: "StoredHistory | None" = None) -> "StoredHistory":
        """`before` comes back as it is if the readings are unchanged."""
        sequence, epoch = store.readings.sequence(), store.readings.epoch()
        if before and (before.sequence, before.epoch) == (sequence, epoch):
            return before
        summary = store.readings.summary(task.measure, sequence)
        if summary.empty:
            raise InputError(
                f"The store has no {task.measure} readings for task {task.name!r}. Run `traffic-tfm ingest`."
            )
        until = summary["last"].max() + pd.Timedelta(seconds=config.step)
        return cls(config, task, summary["first"], until, sequence, store, store.readings, epoch)

    def as_of(self, sequence: int, withdrawals: int) -> "StoredHistory":
        """With the values as they stood at an earlier commit, when only so many commits had been withdrawn."""
        return replace(self, sequence=sequence, readings=self.readings.before_withdrawal(withdrawals))

    def revisions(self, panel: "Panel") -> "Revisions | None":
        from traffic_tfm.store.late_rows import find_revisions

        return find_revisions(self, panel)

    def _read(
        self, measure: str, ids: "pd.Index[str]", grid: Grid, count: Callable[[int], None]
    ) -> NDArray[np.float32]:
        return self.readings.on_grid(measure, ids, grid, self.sequence, count)

    def _context(self, start: pd.Timestamp) -> "Context":
        from traffic_tfm.panel.context import Context  # geopandas and holidays, which alerts and scores do without
        from traffic_tfm.panel.days import Calendar

        return Context(
            zone=self.config.timezone,
            calendar=Calendar(self.config.country, self.store.special_days.read()),
            segments=self.store.geo_segments(),
            links=self.store.links.read(),
            weather=self.store.weather(start),
            stations=self.store.weather_stations(),
            events=self.store.all_events(),
            has_events=self.config.has_events,
        )

    def _closures(self, start: pd.Timestamp) -> pd.DataFrame:
        return self.readings.closures(start)
