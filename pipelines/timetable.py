"""The jobs that keep a project running, and how often each is due."""

import os
import signal
import subprocess
import sys
from functools import partial

import pandas as pd

from traffic_tfm import IngestReport, Project, TrafficError, clock, outputs
from traffic_tfm.task import DAY_S, HOUR_S, Task

from .jobs import Job, log


class Timetable:
    """The jobs of a project, in lanes. A lane's jobs run in order, and no lane waits for another."""

    def __init__(self, project: Project) -> None:
        self.project = project
        config = project.config
        tasks = config.select_tasks()
        self._training: list[subprocess.Popen[str]] = []
        every = {task: config.schedule.every or task.step_s for task in tasks}
        self.lanes = {
            "forecast": [
                Job("ingest", min(every.values()), lambda _: project.live.ingest_feed(_log_ingest)),
                *(Job(f"forecast-{task.name}", every[task], partial(self._forecast, task)) for task in tasks),
                Job("monitor", min(every.values()), lambda _: project.monitor()),
            ],
            "weather": [Job("weather", HOUR_S, lambda _: project.refresh_weather(), 60)] if config.open_meteo else [],
            "upkeep": [
                Job("compact", HOUR_S, lambda _: project.compact(), 60),
                Job("report", HOUR_S, lambda _: project.report(), 300),
            ],
            "training": [
                Job(f"retrain-{t.name}", DAY_S, partial(self._retrain, t), 60) for t in tasks if config.schedule.retrain
            ],
        }

    def run_lane(self, name: str) -> None:
        if name == "training" and not self.project.live.has_readings():
            return  # the first ingest has yet to land
        for job in self.lanes[name]:
            if not job.run_if_due(self.project):
                return  # the next depends on it

    def stop_training(self) -> None:
        """Asks the training process to stop. It saves its state, and the next attempt resumes from there."""
        self.lanes["training"].clear()
        for process in self._training:
            process.send_signal(signal.SIGTERM)

    def _forecast(self, task: Task, slot: pd.Timestamp) -> None:
        live, schedule = self.project.live, self.project.config.schedule
        info, new_run = live.store_forecast(task, clock.now() - pd.Timedelta(seconds=schedule.wait))
        if new_run:
            log(f"Task {task.name}: stored the forecast from {info.origin.isoformat()}, by model {info.model_version}.")
        if schedule.export:
            run = new_run or live.cache.stored_run(task, info.origin)
            name = schedule.export.replace("{task}", task.name).replace("{origin}", f"{info.origin:%Y%m%dT%H%MZ}")
            outputs.write_frame(run.rows, self.project.folder / name, live.segments())

    def _retrain(self, task: Task, slot: pd.Timestamp) -> None:
        """Retrains in a process of low priority that leaves a core free, so that no forecast waits for it."""
        if not self.project.live.needs_retraining(task):
            return
        command = [sys.executable, "-P", "-m", "traffic_tfm.pipelines", "retrain", f"--project={self.project.folder}"]
        command.append(f"--task={task.name}")
        threads = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) - 1, 1))}
        with subprocess.Popen(
            command, env=threads | dict(os.environ), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            if hasattr(os, "setpriority"):
                os.setpriority(os.PRIO_PROCESS, process.pid, 10)
            self._training = [process]
            line = ""
            for line in process.stdout or ():
                log(line)
        if process.returncode:
            raise TrafficError(line.strip() or f"Training ended with status {process.returncode}.")


def _log_ingest(report: IngestReport) -> None:
    if report.files_read or report.findings.notes:
        log(
            f"Ingested {report.added:,} new rows, {report.corrected:,} corrections and "
            f"{report.findings.rejected.total():,} rejected. {' '.join(report.findings.notes)}"
        )
