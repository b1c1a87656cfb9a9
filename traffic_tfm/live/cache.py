"""What a running project keeps in memory. Each part is loaded again once the store or the champion has changed.

Python, the HTTP API and the scheduler all read through this one cache. It is safe in several threads.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from traffic_tfm.errors import NotFoundError
from traffic_tfm.live.closures import with_closures
from traffic_tfm.store.runs import Run, RunInfo
from traffic_tfm.task import Task
from traffic_tfm.workspace import Workspace

if TYPE_CHECKING:
    from traffic_tfm.live.model import LiveOutlook

RECHECK_S = 1.0  # on S3, how long the version of a table is trusted

T = TypeVar("T")


@dataclass
class _Slot:
    content: tuple[Hashable, Any] | None = None  # a version, and the value that was loaded for it
    lock: threading.RLock = field(default_factory=threading.RLock)


class Cache:
    """A task has one slot for its newest origin and one for any other, so that a look back evicts nothing current."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._store = workspace, workspace.store
        self._slots: dict[Hashable, _Slot] = {}
        self._tables_behind_runs = self._store.runs.index, self._store.events, self._store.posted_events

    def get(self, name: Hashable, version: Hashable, load: Callable[[], T]) -> T:
        """The value in the slot `name`, which is loaded first unless it has this version."""
        slot = self._slot(name)
        with slot.lock:
            if not slot.content or slot.content[0] != version:
                slot.content = version, load()
            value: T = slot.content[1]
            return value

    @contextmanager
    def outlook(self, task: Task, origin: pd.Timestamp | None, exactly: bool = True) -> Iterator["LiveOutlook"]:
        """Other threads wait for the task's readings until the block ends."""
        from traffic_tfm.live.model import LiveModel  # stored forecasts are served without torch

        name = "model", task, exactly and origin is not None
        with self._slot(name).lock:
            yield self.get(name, None, lambda: LiveModel(self._workspace, task)).outlook(origin, exactly)

    @contextmanager
    def outlook_of(self, task: Task, run: RunInfo) -> Iterator["LiveOutlook"]:
        """What a stored run was made from, for when readings or another model have come since."""
        from traffic_tfm.live.model import LiveModel

        name = "model", task, "as stored"
        with self._slot(name).lock:
            yield self.get(name, None, lambda: LiveModel(self._workspace, task)).outlook_of(run)

    def forget_readings(self, but_for: Task) -> None:
        """Frees the memory of the other tasks' recent readings."""
        for task in set(self._workspace.config.select_tasks()) - {but_for}:
            for which in (False, True, "as stored"):
                self._slots.pop(("model", task, which), None)

    def stored_run(self, task: Task, origin: pd.Timestamp | None = None) -> Run:
        """The same object comes back while nothing has changed.

        The newest run also shows later closures, and lacks the segments whose readings have all been taken out since.
        """
        runs, readings = self._store.runs, self._store.readings
        if origin is None:
            versions = tuple(table.stamp(RECHECK_S) for table in self._tables_behind_runs)
            amendments = self.get("amendments", readings.table.stamp(RECHECK_S), self._count_amendments)
            return self.get(("newest run", task), (*versions, amendments), lambda: self._load_newest_run(task))
        if runs.find(task.name) and (newest := self.stored_run(task)).info.origin == origin:
            return newest
        version = origin, runs.index.stamp(RECHECK_S), runs.rows.stamp(RECHECK_S)
        return self.get(("earlier run", task), version, lambda: runs.get(task.name, origin))

    def newest_run_at_hand(self, task: Task) -> Run | None:
        """None unless it is in memory and up to date. This never waits."""
        content, amendments = self._slot(("newest run", task)).content, self._slot("amendments").content
        if not (content and amendments and amendments[0] == self._store.readings.table.stamp_at_hand(RECHECK_S)):
            return None
        versions = tuple(table.stamp_at_hand(RECHECK_S) for table in self._tables_behind_runs)
        return content[1] if content[0] == (*versions, amendments[1]) else None

    def _count_amendments(self) -> int:
        return self._store.readings.amendment_count(self._store.readings.sequence())

    def _load_newest_run(self, task: Task) -> Run:
        run_id, info = self._store.runs.listed(task.name, None)
        run = self.get(("newest rows", task), run_id, lambda: self._store.runs.load(run_id, info))
        if info.withdrawals < self._count_amendments():
            run = _of_segments(run, self._store.readings.summary(task.measure).index)
        return with_closures(run, self._store.all_events(), task.step_s)

    def _slot(self, name: Hashable) -> _Slot:
        return self._slots.get(name) or self._slots.setdefault(name, _Slot())


def _of_segments(run: Run, segment_ids: "pd.Index[str]") -> Run:
    is_kept = segment_ids.get_indexer(pd.Index(run.rows["segment_id"])) >= 0
    if not is_kept.any():
        raise NotFoundError("The stored forecast is of segments that have no readings now. Run `traffic-tfm forecast`.")
    rows, usual_levels = (frame[is_kept].reset_index(drop=True) for frame in (run.rows, run.usual_levels))
    return run if is_kept.all() else Run(run.info, rows, usual_levels)
