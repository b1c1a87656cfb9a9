"""`Project.live`: what a program that keeps running asks of a project. The HTTP API and the scheduler are built on it.

It is safe in several threads. It takes tasks and times that are already parsed, and imports torch only to compute.
"""

import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from traffic_tfm.errors import InputError, NotFoundError, TrafficError
from traffic_tfm.health.sensors import Sensors
from traffic_tfm.live.accuracy import reason_to_retrain
from traffic_tfm.live.cache import RECHECK_S, Cache
from traffic_tfm.live.refresh import following_events, store_if_new
from traffic_tfm.progress import say
from traffic_tfm.store.history import left_out
from traffic_tfm.store.ledger import SET_ASIDE
from traffic_tfm.store.runs import Run, RunInfo
from traffic_tfm.store.sensors import sensors
from traffic_tfm.store.tables import literal
from traffic_tfm.task import Task
from traffic_tfm.workspace import Workspace

if TYPE_CHECKING:
    import geopandas as gpd

    from traffic_tfm import Alerts, Explanation, IngestReport, PostedBody, Receipt, Scenario, WhatIf
    from traffic_tfm.questions.routes import Router

WATCH_EVERY_S = 5.0
RETRY_REGISTRY_S = 60.0
MAX_READINGS = 1_000_000  # in one answer

Moment = pd.Timestamp | None


class LiveProject:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._store, self._config = workspace, workspace.store, workspace.config
        self.cache = Cache(workspace)
        self.jobs = workspace.store.jobs
        self._last_stored: dict[Task, tuple[object, ...]] = {}  # the versions of the context that each task's run had

    def compute(self, task: Task, origin: Moment, segment_ids: Sequence[str] | None = None) -> Run:
        """Without `origin`, from after the last reading. Nothing is stored."""
        with self.cache.outlook(task, origin) as outlook:
            return outlook.run(segment_ids)

    def store_forecast(self, task: Task, time: pd.Timestamp) -> tuple[RunInfo, Run | None]:
        """From the step that holds `time`. The run is None where the stored one already says the same."""
        with self.cache.outlook(task, time, exactly=False) as outlook:
            recent, stored = outlook.recent, self.run_info(task, outlook.origin)
            is_same_context = self._last_stored.get(task) == recent.context_versions
            if (
                stored
                and is_same_context
                and stored.made_from == (recent.digest(outlook.origin), outlook.model.version)
            ):
                return stored, None
            run = outlook.run()
            is_new = store_if_new(self._store.runs, run)
            self._last_stored[task] = recent.context_versions
            sensors(recent.history, self._workspace.folder, archive=recent.likes.archive)
        return (stored, None) if stored and not is_new else (run.info, run)

    def sensors(self, task: Task) -> Sensors:
        """The verdict on a large network may be an hour old."""
        return self._workspace.sensors(task)

    def following_events(self) -> AbstractContextManager[None]:
        """Afterwards, the newest stored runs have the events and inputs that the block stored."""
        return following_events(self._workspace, self.cache)

    def run_info(self, task: Task, origin: Moment = None) -> RunInfo | None:
        """Of the newest stored run or the one for `origin`, without its rows."""
        found = self._store.runs.find(task.name, origin)
        return found[1] if found else None

    def what_if(self, task: Task, origin: Moment, scenario: "Scenario", segment_ids: Sequence[str] | None) -> "WhatIf":
        from traffic_tfm.questions.what_if import what_if

        with self.cache.outlook(task, origin) as outlook:
            return what_if(outlook, scenario, segment_ids)

    def explain(self, task: Task, origin: Moment, segment_id: str) -> "Explanation":
        """Of the stored forecast from `origin`, by default the newest. Without one, of a forecast that is made now."""
        from traffic_tfm.questions.explain import explain

        shown = self._stored_medians(task, origin, segment_id)
        # The newest run's origin is asked for as the scheduler does, so that both use the same readings in memory.
        with self.cache.outlook(task, shown[0].origin if shown else origin, exactly=bool(origin)) as outlook:
            explanation = explain(outlook, segment_id)
        if shown and not explanation.is_of(shown[1]):
            with suppress(TrafficError), self.cache.outlook_of(task, shown[0]) as outlook:
                explanation = explain(outlook, segment_id)
        return replace(explanation, is_outdated=shown is not None and not explanation.is_of(shown[1]))

    def _stored_medians(self, task: Task, origin: Moment, segment_id: str) -> "tuple[RunInfo, pd.Series[float]] | None":
        try:
            run = self.cache.stored_run(task, origin)
        except NotFoundError:
            return None
        medians = run.rows["q50"][run.rows["segment_id"] == segment_id]
        return (run.info, medians) if len(medians) == task.horizon else None

    def chart(self, task: Task, origin: Moment, segment_id: str) -> pd.DataFrame:
        from traffic_tfm.questions.chart import chart_rows

        with self.cache.outlook(task, origin) as outlook:
            return chart_rows(outlook, segment_id)

    def alerts(self, task: Task, probability: float) -> "Alerts":
        from traffic_tfm.questions.alerts import alerts

        run = self.cache.stored_run(task)
        return alerts(self._workspace.history(task), run, probability)

    def router(self, task_name: str | None) -> "Router":
        """Through the newest stored run of a task; by default, of the first that can give travel times."""
        from traffic_tfm.questions.routes import Router
        from traffic_tfm.roads.graph import Roads

        task = min(self._config.select_tasks(task_name), key=lambda task: task.measure not in ("speed", "travel_time"))
        run, store, zone = self.cache.stored_run(task), self._store, self._config.timezone
        version = store.segments.stamp(RECHECK_S), store.links.stamp(RECHECK_S)
        roads = self.cache.get("roads", version, lambda: Roads(store.geo_segments(), store.links.read()))
        return self.cache.get(("router", task), (version, run), lambda: Router(roads, run, task.step_s, zone))

    def segments(self) -> "gpd.GeoDataFrame":
        """The same frame comes back while the segments are unchanged, so do not change it."""
        from traffic_tfm.exports import segments

        readings = self._store.readings
        version = self._store.segments.stamp(RECHECK_S), len(readings.summary()), readings.epoch(readings.sequence())
        return self.cache.get("segments", version, lambda: segments(self._store))

    def readings(self, segment_ids: Sequence[str], start: Moment, end: Moment) -> pd.DataFrame:
        """As they now stand, by segment and time. By default, those of every segment in the newest day."""
        summary, step_s = self._store.readings.summary(), self._config.step
        newest = self._store.readings.newest() if len(summary) else pd.Timestamp(0, tz="UTC")
        end = end or newest + pd.Timedelta(seconds=step_s)
        start = start or end - pd.Timedelta(days=1)
        if (end.timestamp() - start.timestamp()) / step_s * len(segment_ids or summary) > MAX_READINGS:
            raise InputError(
                f"A reply is limited to {MAX_READINGS:,} readings. Narrow `start` and `end`, or name segments."
            )
        rows = self._store.readings.of_segments(segment_ids, start, end)
        return rows.astype({"segment_id": "str"}).sort_values(["segment_id", "time"])

    def left_out(self, task: Task) -> str:
        """Names the segments whose readings are too long for the task, with the remedy. It may be empty."""
        return left_out(self._store.readings, task)

    def files_set_aside(self) -> list[str]:
        """Their names. This reads no file, so one that was mended counts until the next ingest."""
        sources = self._store.readings.sources
        names = f"SELECT name FROM t WHERE state = {literal(SET_ASIDE)}"
        last = sources.read(f"name IN ({names})").drop_duplicates(["name", "block"], keep="last")
        return [name for name in last["name"][last["state"] == SET_ASIDE] if (self._workspace.folder / name).exists()]

    def has_readings(self) -> bool:
        return self._store.readings.sequence() >= 0

    def post_readings(self, body: "PostedBody", layout: int | None = None, confirm: bool = False) -> "Receipt":
        from traffic_tfm.ingest.from_requests import store_posted_observations

        return store_posted_observations(self._workspace, body, layout, confirm)

    def post_events(self, body: "PostedBody") -> "Receipt":
        from traffic_tfm.ingest.from_requests import store_posted_events

        with self.following_events():
            return store_posted_events(self._workspace, body)

    def ingest_feed(self, on_report: "Callable[[IngestReport], None]") -> None:
        """Stores all files that can be read, and then raises what went wrong with the others."""
        from traffic_tfm.ingest.feed import ingest_feed

        ingest_feed(self._workspace, on_report)

    def model_card(self, task: Task) -> dict[str, Any]:
        """The model.json of what serves, or nothing before training. It also answers while MLflow is down."""
        return self._workspace.serving(task).card()

    def settings_changed(self, task: Task) -> bool:
        """Since the last training, in a way that a model would notice."""
        return self._workspace.serving(task).settings_changed()

    def needs_retraining(self, task: Task) -> bool:
        return reason_to_retrain(self._workspace, task) is not None

    @contextmanager
    def watching_registry(self) -> Iterator[None]:
        """Follows each task's champion from a thread of its own, so that a slow MLflow holds nothing up."""
        stopped = threading.Event()

        def watch() -> None:
            pause_s = 0.0
            while not stopped.wait(pause_s):
                try:
                    answers = [self._workspace.serving(task).follow_registry() for task in self._config.select_tasks()]
                except Exception:  # the thread must outlive any one failure
                    say(traceback.format_exc())
                    answers = [False]
                pause_s = WATCH_EVERY_S if all(answers) else RETRY_REGISTRY_S

        threading.Thread(target=watch, name="registry", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
