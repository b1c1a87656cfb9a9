"""A history that lies in a project's store. This needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config
from traffic_tfm.errors import InputError, some
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.history import History
from traffic_tfm.store.readings import Readings
from traffic_tfm.store.store import Store
from traffic_tfm.store.tables import literal
from traffic_tfm.task import Task, format_duration

if TYPE_CHECKING:
    from traffic_tfm.panel.context import Context
    from traffic_tfm.panel.days import Calendar
    from traffic_tfm.panel.panel import Panel
    from traffic_tfm.panel.revisions import Revisions


@dataclass(frozen=True)
class StoredHistory(History):
    """A reading that covers more than the task's step is left out, and so is a segment that has no other.

    Shared among its steps, such a reading would show a forecast from the first of them what the later ones hold.
    """

    store: Store
    readings: Readings
    epoch: tuple[int, ...]
    known_at: pd.Timestamp | None = None  # weather forecasts that were issued later are left out

    @classmethod
    def of(
        cls,
        store: Store,
        config: Config,
        task: Task,
        before: "StoredHistory | None" = None,
        sequence: int | None = None,
    ) -> "StoredHistory":
        """As of the commit `sequence`, by default the newest. `before` comes back if the readings are the same."""
        readings = store.readings
        sequence = readings.sequence() if sequence is None else sequence
        epoch = readings.epoch(sequence)
        if before and (before.sequence, before.epoch) == (sequence, epoch):
            return before
        summary = readings.summary(task.measure, sequence, task.step_s)
        if summary.empty:
            exclusions = readings.stored.rules.at(sequence).exclusions
            remedy = "exclude --list` to see what was taken out" if len(exclusions) else "ingest`"
            nothing = f"The store has no {task.measure} readings for task {task.name!r}. Run `traffic-tfm {remedy}."
            raise InputError(left_out(readings, task) or nothing)
        until = readings.end(task.measure, sequence, task.step_s)
        return cls(config, task, summary["first"][summary["first"] < until], until, sequence, store, readings, epoch)

    def revisions(self, panel: "Panel") -> "Revisions | None":
        from traffic_tfm.store.late_rows import find_revisions

        return find_revisions(self, panel)

    def _read(
        self, measure: str, ids: "pd.Index[str]", grid: Grid, count: Callable[[int], None]
    ) -> NDArray[np.float32]:
        return self.readings.on_grid(measure, ids, grid, self.sequence, self.task.step_s, count)

    def calendar(self) -> "Calendar":
        from traffic_tfm.panel.days import Calendar  # holidays, which alerts and scores do without

        return Calendar(self.config.country, self.store.special_days.read())

    def _context(self, start: pd.Timestamp) -> "Context":
        from traffic_tfm.panel.context import Context  # geopandas, which alerts and scores do without

        weather = self.store.weather(start)
        return Context(
            zone=self.config.timezone,
            calendar=self.calendar(),
            segments=self.store.geo_segments(),
            links=self.store.links.read(),
            weather=weather[~(weather["issued"] > self.known_at)] if self.known_at else weather,
            stations=self.store.weather_stations(),
            events=self.store.all_events(),
            has_events=self.config.has_events,
            inputs=self.store.inputs.read(f'"end" > {literal(start)}'),
            uses_temperature=self.config.use_temperature,
        )

    def _closures(self, start: pd.Timestamp) -> pd.DataFrame:
        return self.readings.closures(start)


def left_out(readings: Readings, task: Task) -> str:
    """Names the segments that count at a longer interval than the task's step, with the remedy. It may be empty."""
    intervals = readings.summary(task.measure)["interval_s"]
    longer = intervals[intervals > task.step_s]
    if longer.empty:
        return ""
    step = format_duration(int(np.lcm.reduce([task.step_s, *longer.unique()])))
    return (
        f"Task {task.name} leaves out the readings that cover more than its step of {format_duration(task.step_s)}, "
        f"as the newest of these segments do: {some(longer.index, 10)} ({len(longer):,} in all). To forecast them, "
        f'add a task with step = "{step}" to traffic.toml.'
    )
