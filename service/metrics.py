"""Prometheus metrics. All but the request counts are read from the store, so they cover the scheduler too."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from traffic_tfm import Project

BY_TASK = {
    "feed_age_s": ("feed_age_seconds", "Since the end of the newest reading."),
    "stale": ("forecast_stale", "1 where the newest run's readings are over three steps old."),
    "bad_sensor_share": ("bad_sensor_share", "The share of sensors that are dead, or in another unit."),
    "mae": ("live_mae", "Mean absolute error of the stored forecasts, over the newest 7 days with scores."),
    "weekly_profile_mae": ("live_weekly_profile_mae", "That of the weekly profile, on the same rows."),
    "skill": ("live_skill", "The share by which the error is below the weekly profile's."),
    "coverage_80": ("live_coverage_80", "The share of readings inside the 80% interval."),
    "coverage_90": ("live_coverage_90", "The share of readings inside the 90% interval."),
    "forecast_origin": ("forecast_origin_timestamp_seconds", "The newest run's origin."),
}
BY_JOB = {
    "failures": ("job_failures", "Failed attempts since the last success."),
    "last_success": ("job_last_success_timestamp_seconds", "When the job last succeeded."),
    "seconds": ("job_duration_seconds", "Of its last attempt."),
}


@dataclass(frozen=True, eq=False)
class Metrics(Collector):
    project: Project
    replies: Counter

    def collect(self) -> Iterator[Metric]:
        tasks, jobs = self.project.status(), self.project.jobs()
        yield from _gauges(tasks, "task", BY_TASK)
        yield _sensors(tasks)
        yield from _gauges(jobs, "name", BY_JOB)  # Prometheus itself sets the label `job`
        yield from self.replies.collect()


def _gauges(table: pd.DataFrame, label: str, gauges: dict[str, tuple[str, str]]) -> Iterator[Metric]:
    for column, (name, meaning) in gauges.items():
        gauge = GaugeMetricFamily(f"traffic_tfm_{name}", meaning, labels=[label])
        for key, value in table[column].dropna().items():
            gauge.add_metric([str(key)], value.timestamp() if isinstance(value, pd.Timestamp) else float(value))
        yield gauge


def _sensors(tasks: pd.DataFrame) -> Metric:
    gauge = GaugeMetricFamily("traffic_tfm_sensors", "How many are in each state.", labels=["task", "state"])
    for column, counts in tasks.filter(regex="^sensors_").items():
        for task, count in counts.dropna().items():
            gauge.add_metric([str(task), str(column).removeprefix("sensors_")], count)
    return gauge


def reply_counter() -> Counter:
    return Counter("traffic_tfm_http_replies", "By status.", ["status"], registry=None)


@dataclass(frozen=True)
class CountReplies:
    app: ASGIApp
    replies: Counter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            if "status" in message:
                self.replies.labels(message["status"]).inc()
            await send(message)

        try:
            await self.app(scope, receive, counting)
        except Exception:
            self.replies.labels(500).inc()
            raise
