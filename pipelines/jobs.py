"""A job has slots on the clock, and succeeds once in each, whichever process tries."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pandas as pd

from traffic_tfm import Project, TrafficError, clock
from traffic_tfm.errors import BusyError
from traffic_tfm.progress import say

FIRST_RETRY_S = 10


def log(message: str) -> None:
    say(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {message.strip()}")


@dataclass
class Job:
    name: str
    every_s: int
    work: Callable[[pd.Timestamp], object]  # takes its slot's start
    first_retry_s: int = FIRST_RETRY_S
    _slot: pd.Timestamp | None = field(default=None, init=False)
    _next_try: pd.Timestamp | None = field(default=None, init=False)  # None once the slot is done
    _failures: int = field(default=0, init=False)

    def run_if_due(self, project: Project) -> bool:
        """Returns False if another process is running the job, and True otherwise, also after a failure.

        Only the present slot is ever due, so nothing is caught up after downtime. Retries wait ever longer.
        """
        now = clock.now()
        jobs = project.live.jobs
        slot = slot_at(now - pd.Timedelta(seconds=project.config.schedule.wait), self.every_s, project.config.timezone)
        if slot != self._slot:
            self._slot = slot
            self._next_try = now
            self._failures = 0
        if not self._next_try or now < self._next_try:
            return True
        try:
            with jobs.claim(self.name):
                if jobs.is_done(self.name, slot) or self._attempt(project, slot):
                    self._next_try = None
                    return True
        except BusyError:
            return False
        except Exception as error:  # the store itself fails, so the log is the only record
            log(f"Job {self.name} could not be recorded: {_cause(error)}")
        self._next_try = clock.now() + pd.Timedelta(seconds=self.first_retry_s * min(2**self._failures, 30))
        self._failures += 1
        return True

    def _attempt(self, project: Project, slot: pd.Timestamp) -> bool:
        began = time.monotonic()
        cause = None
        try:
            self.work(slot)
        except Exception as error:
            cause = _cause(error)
            log(f"Job {self.name} failed: {cause}")
        recorded_cause = None if cause is None else cause[-1000:]
        project.live.jobs.record(self.name, slot, clock.now(), time.monotonic() - began, recorded_cause)
        return cause is None


def slot_at(time: pd.Timestamp, every_s: int, zone: str) -> pd.Timestamp:
    """Slots are evenly spaced, so that no clock change doubles or skips one. They fall on the local clock's steps."""
    midnight = pd.Timestamp("2024-01-01", tz=zone).tz_convert("UTC")
    every = pd.Timedelta(seconds=every_s)
    return midnight + (time - midnight) // every * every


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, TrafficError | OSError) else traceback.format_exc()
