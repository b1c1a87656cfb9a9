"""Brings the newest stored run up to date when events or inputs change, without waiting for the next step."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from traffic_tfm.errors import TrafficError
from traffic_tfm.live.cache import Cache
from traffic_tfm.progress import say
from traffic_tfm.store.runs import Run, Runs
from traffic_tfm.task import Task
from traffic_tfm.workspace import Workspace

MARGIN = pd.Timedelta(days=1)  # around a run's steps, as people come to an event and go


@contextmanager
def following_events(workspace: Workspace, cache: Cache) -> Iterator[None]:
    """If the block changes what a newest run should have known, that run is made again.

    The events are stored by then, so a failure to forecast is only reported.
    """
    store = workspace.store
    has_runs = store.runs.index.version() >= 0
    events, inputs_version = store.all_events() if has_runs else None, store.inputs.version()
    try:
        yield
    finally:
        if events is not None:
            changed = pd.concat([events, store.all_events()]).drop(columns="announced").drop_duplicates(keep=False)
            inputs_changed = store.inputs.version() != inputs_version
            for task in workspace.config.select_tasks() if len(changed) or inputs_changed else []:
                try:
                    _refresh(workspace, cache, task, None if inputs_changed else changed)
                except TrafficError as error:
                    say(f"The stored forecast of {task.name} does not have the new events yet. {error}")


def _refresh(workspace: Workspace, cache: Cache, task: Task, changed: pd.DataFrame | None) -> None:
    found = workspace.store.runs.find(task.name)
    if not found:
        return
    history = workspace.history(task)
    # What is announced now is not known at an origin before the end of the readings.
    origin = max(found[1].origin, history.floor(history.until))
    start, end = found[1].origin - MARGIN, origin + task.horizon * history.step + MARGIN
    if changed is None or ((changed["start"] < end) & ~(changed["end"] <= start)).any():
        with cache.outlook(task, origin, exactly=False) as outlook:
            store_if_new(workspace.store.runs, outlook.run())


def store_if_new(runs: Runs, run: Run) -> bool:
    """A run that says the same as the stored one for its origin is not stored."""
    stored = runs.find(run.info.task, run.info.origin)
    if stored and stored[1].made_from == run.info.made_from and runs.load(*stored).has_rows_of(run):
        return False
    runs.add(run)
    return True
