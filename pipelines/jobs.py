"""What the scheduler runs. A job has slots on the clock, and succeeds once in each, whichever process tries."""

import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import pandas as pd

from traffic_tfm import Project, TrafficError, clock, outputs
from traffic_tfm.progress import say
from traffic_tfm.quality.report import IngestReport
from traffic_tfm.store.locks import BusyError
from traffic_tfm.task import DAY_S, HOUR_S, Task
from traffic_tfm.workflows.accuracy import reason_to_retrain
from traffic_tfm.workflows.feed import ingest_feed
from traffic_tfm.workflows.forecast import LiveModel
from traffic_tfm.workflows.monitor import score_live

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
    _again: pd.Timestamp | None = field(default=None, init=False)  # None once the slot is done
    _failures: int = field(default=0, init=False)

    def run_if_due(self, project: Project) -> bool:
        """False while another process is at it.

        Only the present slot is ever due, so nothing is caught up after downtime. Retries wait ever longer.
        """
        now, store = clock.now(), project.workspace.store
        slot = slot_at(now - pd.Timedelta(seconds=project.config.schedule.wait), self.every_s, project.config.timezone)
        if slot != self._slot:
            self._slot, self._again, self._failures = slot, now, 0
        if not self._again or now < self._again:
            return True
        try:
            with store.lock(f"job-{self.name}", wait_s=0):
                if store.jobs.is_done(self.name, slot) or self._attempt(project, slot):
                    self._again = None
                    return True
        except BusyError:
            return False
        except Exception as error:  # the store itself fails, so the log is the only record
            log(f"Job {self.name} could not be recorded: {_cause(error)}")
        self._again = clock.now() + pd.Timedelta(seconds=self.first_retry_s * min(2**self._failures, 30))
        self._failures += 1
        return True

    def _attempt(self, project: Project, slot: pd.Timestamp) -> bool:
        began, cause = time.monotonic(), None
        try:
            self.work(slot)
        except Exception as error:
            log(f"Job {self.name} failed: {(cause := _cause(error))}")
        project.workspace.store.jobs.record(
            self.name, slot, clock.now(), time.monotonic() - began, cause and cause[-1000:]
        )
        return cause is None


def slot_at(time: pd.Timestamp, every_s: int, zone: str) -> pd.Timestamp:
    """Slots are evenly spaced, so that no clock change doubles or skips one. They fall on the local clock's steps."""
    midnight, every = pd.Timestamp("2024-01-01", tz=zone).tz_convert("UTC"), pd.Timedelta(seconds=every_s)
    return midnight + (time - midnight) // every * every


class Timetable:
    """The jobs of a project, in lanes. A lane's jobs run in order, and no lane waits for another."""

    def __init__(self, project: Project) -> None:
        self.project, config = project, project.config
        tasks, self._training = config.select_tasks(), list[subprocess.Popen[str]]()
        every = {task: config.schedule.every or task.step_s for task in tasks}
        self.lanes = {
            "forecast": [
                Job("ingest", min(every.values()), lambda _: ingest_feed(project.workspace, _log_ingest)),
                *(
                    Job(f"forecast-{t.name}", every[t], partial(self._forecast, t, LiveModel(project.workspace, t)))
                    for t in tasks
                ),
                Job("monitor", min(every.values()), lambda _: [score_live(project.workspace, task) for task in tasks]),
            ],
            "weather": [Job("weather", HOUR_S, lambda _: project.refresh_weather(), 60)] * bool(config.open_meteo),
            "upkeep": [
                Job("compact", HOUR_S, lambda _: project.compact(), 60),
                Job("report", HOUR_S, lambda _: project.report(), 300),
            ],
            "training": [
                Job(f"retrain-{t.name}", DAY_S, partial(self._retrain, t), 60) for t in tasks if config.schedule.retrain
            ],
        }

    def run_lane(self, name: str) -> None:
        if name == "training" and self.project.workspace.store.readings.sequence() < 0:
            return  # the first ingest has yet to land
        for job in self.lanes[name]:
            if not job.run_if_due(self.project):
                return  # the next depends on it

    def stop_training(self) -> None:
        """It saves its state, and the next attempt resumes."""
        self.lanes["training"].clear()
        for process in self._training:
            process.send_signal(signal.SIGTERM)

    def _forecast(self, task: Task, live: LiveModel, slot: pd.Timestamp) -> None:
        workspace, export = self.project.workspace, self.project.config.schedule.export
        outlook = live.outlook(clock.now() - pd.Timedelta(seconds=workspace.config.schedule.wait), exactly=False)
        found = workspace.store.runs.find(task.name, outlook.origin)
        if found and (found[1].data_digest, found[1].model_version) == (
            outlook.recent.digest(outlook.origin),
            outlook.model.version,
        ):
            run = workspace.store.runs.load(*found) if export else None
        else:
            workspace.store.runs.add(run := outlook.forecast())
            log(
                f"Task {task.name}: stored the forecast from {outlook.origin.isoformat()}, by model "
                f"{outlook.model.version}."
            )
        if run and export:
            name = export.replace("{task}", task.name).replace("{origin}", f"{outlook.origin:%Y%m%dT%H%MZ}")
            outputs.write_frame(run.rows, workspace.folder / name, workspace.store.geo_segments())

    def _retrain(self, task: Task, slot: pd.Timestamp) -> None:
        """In a process of low priority that leaves a core free, so that no forecast waits for it."""
        if not reason_to_retrain(self.project.workspace, task):
            return
        command = [
            sys.executable,
            "-P",
            "-m",
            "pipelines",
            "retrain",
            "-p",
            str(self.project.folder),
            "--task",
            task.name,
        ]
        threads = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) - 1, 1))}
        with subprocess.Popen(
            command, env=threads | dict(os.environ), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            if hasattr(os, "setpriority"):
                os.setpriority(os.PRIO_PROCESS, process.pid, 10)
            self._training[:], last = [process], ""
            for last in process.stdout or ():
                log(last)
        if process.returncode:
            raise TrafficError(last.strip() or f"Training ended with status {process.returncode}.")


def _log_ingest(report: IngestReport) -> None:
    if report.files_read or report.findings.notes:
        counts = (
            f"{report.added:,} new rows, {report.corrected:,} corrections and "
            f"{report.findings.rejected.total():,} rejected"
        )
        log(f"Ingested {counts}. {' '.join(report.findings.notes)}")


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, TrafficError | OSError) else traceback.format_exc()
