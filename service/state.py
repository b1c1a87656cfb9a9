"""What the API adds to a project: its runs and segments in encoded form, and a count of the requests in progress."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from traffic_tfm import Project
from traffic_tfm.task import Task

from .encoded import EncodedRun, EncodedSegments

MAX_BUSY = {"computed": 8, "large": 8, "write": 16}  # requests of a kind in progress; together under the 40 threads


class State:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.live = project.live
        self.busy = dict.fromkeys(MAX_BUSY, 0)
        tasks = project.config.select_tasks()
        self._tasks = {None: tasks[0]} | {task.name: task for task in tasks}
        self._segments: EncodedSegments | None = None
        self._newest_runs: dict[Task, EncodedRun] = {}
        self._earlier_runs: dict[Task, EncodedRun] = {}

    def task(self, name: str | None) -> Task:
        return self._tasks.get(name) or self.project.config.task(name)

    def segments(self) -> EncodedSegments:
        frame = self.live.segments()
        if not self._segments or self._segments.frame is not frame:
            self._segments = EncodedSegments(frame)
        return self._segments

    def run(self, task: Task, origin: str | None = None) -> EncodedRun:
        """The newest stored run, or the one for `origin`."""
        run = self.live.cache.stored_run(task, self.project.time(origin, "origin"))
        for cached in (self._newest_runs.get(task), self._earlier_runs.get(task)):
            if cached and cached.run is run:
                return cached
        encoded = EncodedRun(run, task)
        encoded_runs = self._newest_runs if origin is None else self._earlier_runs
        encoded_runs[task] = encoded
        return encoded

    def run_at_hand(self, task: Task) -> EncodedRun | None:
        """The newest run, if it is in memory. This never waits."""
        cached = self._newest_runs.get(task)
        return cached if cached and cached.run is self.live.cache.newest_run_at_hand(task) else None


async def _state(request: Request) -> State:
    state: State = request.app.state.shared
    return state


SharedState = Annotated[State, Depends(_state)]


@contextmanager
def turn(state: State, kind: str) -> Iterator[None]:
    """Counts a request as in progress, or answers 429 if too many of its kind are.

    Call it on the event loop only, where counting needs no lock.
    """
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
    async def take_turn(state: SharedState) -> AsyncIterator[None]:
        with turn(state, kind):
            yield

    return Depends(take_turn)
