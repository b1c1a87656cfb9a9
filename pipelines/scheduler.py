"""Keeps the timetable until it is stopped."""

import logging
import signal
from datetime import UTC, datetime

from apscheduler.schedulers.blocking import BlockingScheduler

from traffic_tfm import Project
from traffic_tfm.task import format_duration

from .jobs import log
from .timetable import Timetable


def run_schedule(project: Project) -> None:
    timetable = Timetable(project)
    scheduler = BlockingScheduler(timezone=UTC)
    jobs = ", ".join(
        f"{job.name} every {format_duration(job.every_s)}" for lane in timetable.lanes.values() for job in lane
    )
    log(f"Running now, and then {project.config.schedule.wait} s into each slot: {jobs}.")
    log(
        "New readings, new forecasts and failures are logged here; `traffic-tfm status` shows every job. "
        "Stop with Ctrl+C."
    )
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    for lane in timetable.lanes:
        scheduler.add_job(
            timetable.run_lane,
            "interval",
            [lane],
            seconds=1,
            next_run_time=datetime.now(UTC),
            misfire_grace_time=None,
            coalesce=True,
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with project.live.watching_registry():
        try:
            scheduler.start()
        except KeyboardInterrupt:
            timetable.stop_training()
            scheduler.shutdown()  # lets running jobs finish
