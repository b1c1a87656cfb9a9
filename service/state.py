"""What the API holds in memory. Each part is loaded again when the store or the champion has changed."""

import threading
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar

import pandas as pd
from fastapi import Depends, HTTPException, Request

from traffic_tfm import Project
from traffic_tfm.live.closures import with_closures
from traffic_tfm.questions.advise import roads_of
from traffic_tfm.questions.routes import Router
from traffic_tfm.roads.graph import Roads
from traffic_tfm.task import Task

from .encoded import HeldRun, Network

if TYPE_CHECKING:
    from traffic_tfm.live.model import LiveModel, Outlook

MAX_BUSY = {"computed": 8, "large": 8, "write": 16}  # requests of a kind in progress; together under the 40 threads
RECHECK_S = 1.0  # on S3, how long the version of a table is trusted

T = TypeVar("T")


@dataclass
class Slot(Generic[T]):
    _held: tuple[Hashable, T] | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def peek(self, version: Hashable) -> T | None:
        held = self._held
        return held[1] if held and held[0] == version else None

    def get(self, version: Hashable, load: Callable[[], T]) -> T:
        with self._lock:
            if not self._held or self._held[0] != version:
                self._held = version, load()
            return self._held[1]


class State:
    def __init__(self, project: Project) -> None:
        self.project, self.store = project, project.workspace.store
        tasks = project.config.select_tasks()
        self._tasks = {None: tasks[0]} | {task.name: task for task in tasks}
        self._network: Slot[Network] = Slot()
        # Asking for an earlier origin does not push the newest out of memory.
        kinds = [(task.name, earlier) for task in tasks for earlier in (False, True)]
        self._listed: dict[tuple[str, bool], Slot[HeldRun]] = {kind: Slot() for kind in kinds}
        self._runs: dict[tuple[str, bool], Slot[HeldRun]] = {kind: Slot() for kind in kinds}
        self._models: dict[tuple[str, bool], LiveModel] = {}
        self._computing = {kind: threading.Lock() for kind in kinds}
        self._behind_runs = self.store.runs.index, self.store.events, self.store.posted_events
        self._roads: Slot[Roads] = Slot()
        self._routers: dict[str, Slot[Router]] = {task.name: Slot() for task in tasks}
        self.busy = dict.fromkeys(MAX_BUSY, 0)

    def task(self, name: str | None) -> Task:
        return self._tasks.get(name) or self.project.config.task(name)

    def network(self) -> Network:
        version = self.store.segments.stamp(RECHECK_S), len(self.store.readings.summary())
        return self._network.get(version, lambda: Network(self.project.segments()))

    def run_at_hand(self, task_name: str | None) -> HeldRun | None:
        """The newest run, if it is in memory. This never waits."""
        if not (task := self._tasks.get(task_name)):
            return None
        return self._listed[task.name, False].peek(
            (*(table.stamp_at_hand(RECHECK_S) for table in self._behind_runs), None)
        )

    def run(self, task: Task, origin: pd.Timestamp | None = None) -> HeldRun:
        """The newest also shows closures that have become known since it was made."""
        if origin and self.store.runs.find(task.name) and (newest := self.run(task)).run.info.origin == origin:
            return newest
        runs, kind = self.store.runs, (task.name, origin is not None)

        def load() -> HeldRun:
            run_id, info = runs.listed(task.name, origin)
            held = self._runs[kind].get(run_id, lambda: HeldRun(runs.load(run_id, info), task))
            if not origin and (marked := with_closures(held.run, self.store.all_events(), task.step_s)) is not held.run:
                held = HeldRun(marked, task)
            return held

        return self._listed[kind].get((*(table.stamp(RECHECK_S) for table in self._behind_runs), origin), load)

    def router(self, held: HeldRun) -> Router:
        version = self.store.segments.stamp(RECHECK_S), self.store.links.stamp(RECHECK_S)
        roads = self._roads.get(version, lambda: roads_of(self.store))
        return self._routers[held.task.name].get((version, held), lambda: Router(roads, held.run, held.task.step_s))

    @contextmanager
    def outlook(self, task: Task, origin: pd.Timestamp | None) -> Iterator["Outlook"]:
        from traffic_tfm.live.model import LiveModel  # stored forecasts are served without torch

        kind = task.name, origin is not None
        with self._computing[kind]:
            yield self._models.setdefault(kind, LiveModel(self.project.workspace, task)).outlook(origin)


async def _state(request: Request) -> State:
    state: State = request.app.state.held
    return state


Held = Annotated[State, Depends(_state)]


@contextmanager
def turn(state: State, kind: str) -> Iterator[None]:
    """Refuses at once what would only queue. For the event loop, where counting needs no lock."""
    if state.busy[kind] >= MAX_BUSY[kind]:
        raise HTTPException(
            429, f"{MAX_BUSY[kind]} requests like this are in progress. Try again shortly.", {"Retry-After": "1"}
        )
    state.busy[kind] += 1
    try:
        yield
    finally:
        state.busy[kind] -= 1


def limited(kind: str) -> Any:
    async def take_turn(state: Held) -> AsyncIterator[None]:
        with turn(state, kind):
            yield

    return Depends(take_turn)
