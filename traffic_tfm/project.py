"""The Python API: what the commands do, on one object.

Each method imports its workflow when it is called, so that a command pays only for the libraries it uses.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from traffic_tfm import clock, outputs
from traffic_tfm.errors import InputError, NoModelError
from traffic_tfm.task import parse_duration
from traffic_tfm.workspace import Workspace

if TYPE_CHECKING:
    import geopandas as gpd

    from traffic_tfm.experiments.backtest import Backtest
    from traffic_tfm.experiments.publish import Trained
    from traffic_tfm.ingest.quality.report import IngestReport
    from traffic_tfm.live.accuracy import Accuracy
    from traffic_tfm.live.model import LiveModel, Outlook
    from traffic_tfm.questions.advise import Alerts
    from traffic_tfm.questions.explain import Explanation
    from traffic_tfm.questions.routes import Trip
    from traffic_tfm.questions.what_if import WhatIf

PathLike = str | Path
Paths = PathLike | Sequence[PathLike]
Time = str | datetime | None


class Project:
    """A folder with a traffic.toml.

    Times are ISO 8601 text or datetimes; without an offset they are the project's local time. Durations are text
    such as `5min`. With no `task`, a method does every task, or the first where it gives one answer.
    """

    def __init__(self, folder: PathLike = ".") -> None:
        self.workspace = Workspace(Path(folder))
        self.folder, self.config = self.workspace.folder, self.workspace.config
        self._live: LiveModel | None = None

    @classmethod
    def init(
        cls,
        folder: PathLike,
        observations: Paths,
        *,
        segments: Paths = (),
        links: Paths = (),
        weather: Paths = (),
        events: Paths = (),
        calendars: Paths = (),
        measure: str | None = None,
        timezone: str | None = None,
        country: str | None = None,
        step: str | None = None,
        horizon: str | None = None,
        stamps: str | None = None,
    ) -> "Project":
        """Inspects the files and writes traffic.toml. What they leave open raises, naming the lines to fill in."""
        from traffic_tfm.ingest.proposal.draft import Given
        from traffic_tfm.ingest.proposal.initialise import initialise

        given = {
            "observations": observations,
            "segments": segments,
            "links": links,
            "weather": weather,
            "events": events,
            "calendars": calendars,
        }
        patterns = {kind: [paths] if isinstance(paths, str | Path) else paths for kind, paths in given.items()}
        initialise(Path(folder), Given(patterns, measure, timezone, country, step, horizon, stamps)).check()
        return cls(folder)

    def ingest(self) -> "IngestReport":
        """Reads new and changed files into the store. It is safe to repeat."""
        from traffic_tfm.ingest.feed import ingest_all

        return ingest_all(self.workspace)

    def refresh_weather(self) -> int:
        """Fetches Open-Meteo's weather, and counts the new and changed rows."""
        from traffic_tfm.ingest.context.fetch_weather import fetch_weather
        from traffic_tfm.ingest.findings import Findings

        if not self.config.open_meteo:
            raise InputError("The settings have no [open_meteo]. Add that line, or run `traffic-tfm ingest` for files.")
        return fetch_weather(self.workspace, Findings())

    def train(
        self,
        task: str | None = None,
        *,
        max_time: str | None = None,
        max_steps: int | None = None,
        train_end: Time = None,
        validation_end: Time = None,
        seed: int = 0,
        size: str | None = None,
        devices: int = 1,
        init_from: PathLike | int | None = None,
    ) -> "list[Trained]":
        """Trains and registers a model for each task. It serves only if it beats the baselines and the champion."""
        from traffic_tfm.experiments.train import train
        from traffic_tfm.training.fitted import FitOptions

        options = FitOptions(None if max_time is None else parse_duration(max_time), max_steps, seed, size, devices)
        ends = self.time(train_end, "train end"), self.time(validation_end, "validation end")
        start = None if init_from is None else str(init_from)
        return [train(self.workspace, selected, options, *ends, start) for selected in self.config.select_tasks(task)]

    def retrain(self, task: str | None = None, *, force: bool = False) -> "list[Trained]":
        """Trains, on the newest readings, the tasks whose model is missing, old, or has lost its skill."""
        from traffic_tfm.experiments.train import retrain

        results = [retrain(self.workspace, selected, force) for selected in self.config.select_tasks(task)]
        return [trained for trained in results if trained]

    def register(self, results: PathLike) -> "list[Trained]":
        """As the end of `train`, for models that were trained elsewhere on exported sequences."""
        from traffic_tfm.experiments.train import register

        return register(self.workspace, Path(results))

    def backtest(
        self,
        task: str | None = None,
        *,
        model: str | int = "latest",
        start: Time = None,
        end: Time = None,
        every: str | None = None,
        origins: PathLike | None = None,
        out: PathLike | None = None,
    ) -> "list[Backtest]":
        """Scores a model from origins in [start, end), by default over its test span. `out` gets every row."""
        from traffic_tfm.experiments.backtest import Origins, backtest

        every_s = None if every is None else parse_duration(every)
        wanted = Origins(self.time(start, "from"), self.time(end, "to"), every_s, Path(origins) if origins else None)
        with ExitStack() as stack:
            if out:
                outputs.check_output(Path(out), outputs.TABULAR)
            write = stack.enter_context(outputs.table_writer(Path(out))) if out else None
            return [
                backtest(self.workspace, selected, str(model), wanted, write)
                for selected in self.config.select_tasks(task)
            ]

    def forecast(self, task: str | None = None, *, origin: Time = None, out: PathLike | None = None) -> pd.DataFrame:
        """Forecasts every segment and stores the run. `origin` may be `now`; by default it follows the last reading."""
        _check_forecast_file(out)
        runs = [self._outlook(selected.name, origin).forecast() for selected in self.config.select_tasks(task)]
        rows = pd.concat([run.rows for run in runs], ignore_index=True)
        if out:
            outputs.write_frame(rows, Path(out), self.workspace.store.geo_segments())
        for run in runs:
            self.workspace.store.runs.add(run)
        return rows

    def run(self, *, max_time: str | None = None, out: PathLike | None = None) -> pd.DataFrame:
        """Ingests, trains the tasks that have no model, and forecasts."""
        from traffic_tfm.progress import say
        from traffic_tfm.tracking.serving import follow_registry

        _check_forecast_file(out)
        say(str(self.ingest()))
        for task in self.config.select_tasks():
            follow_registry(self.workspace, task)
            try:
                self.workspace.serving_model(task)
            except NoModelError:
                say(str(self.train(task.name, max_time=max_time)[0]))
        return self.forecast(out=out)

    def what_if(
        self,
        task: str | None = None,
        *,
        rain: float | None = None,
        snow: float | None = None,
        holidays: Sequence[str | date] = (),
        works: Mapping[str, float] | None = None,
        start: Time = None,
        end: Time = None,
        segment_ids: Sequence[str] | None = None,
        origin: Time = None,
        out: PathLike | None = None,
    ) -> "WhatIf":
        """One task's forecast, by default the first's, with changed inputs and beside the unchanged one.

        `rain` is in mm and `snow` in cm an hour. `works` gives the share of each segment that is taken, and 1 closes
        it. Weather and works last from `start` to `end`.
        """
        from traffic_tfm.questions.scenario import Scenario, Weather, Works, parse_day
        from traffic_tfm.questions.what_if import what_if

        _check_forecast_file(out)
        span = self.time(start, "from"), self.time(end, "to")
        weather = None if rain is None and snow is None else Weather(rain, snow, *span)
        scenario = Scenario(
            weather, tuple(map(parse_day, holidays)), tuple(Works(*item, *span) for item in (works or {}).items())
        )
        answer = what_if(self._outlook(task, origin), scenario, segment_ids)
        if out:
            outputs.write_frame(answer.rows, Path(out), self.workspace.store.geo_segments())
        return answer

    def explain(self, segment_id: str, task: str | None = None, *, origin: Time = None) -> "Explanation":
        """How far each kind of input moved one forecast, with the attention weights. It is logged to MLflow."""
        from traffic_tfm.questions.explain import explain, log_explanation

        found = explain(self._outlook(task, origin), segment_id)
        log_explanation(self.workspace, found)
        return found

    def alerts(self, task: str | None = None, *, probability: float = 0.5) -> "Alerts":
        """From the newest stored run of one task, by default the first."""
        from traffic_tfm.questions.advise import alerts, newest_run

        selected = self.config.task(task)
        return alerts(self.workspace, selected, newest_run(self.workspace.store, selected), probability)

    def route(
        self,
        start: tuple[float, float] | None = None,
        end: tuple[float, float] | None = None,
        *,
        segment_ids: Sequence[str] = (),
        avoid: Sequence[str] = (),
        departure: Time = None,
        task: str | None = None,
    ) -> "Trip":
        """The fastest route between two (longitude, latitude) points, or the trip along `segment_ids`."""
        from traffic_tfm.questions import advise
        from traffic_tfm.questions.routes import Router

        selected, store = advise.route_task(self.workspace, task), self.workspace.store
        router = Router(advise.roads_of(store), advise.newest_run(store, selected), selected.step_s)
        return advise.route(router, start, end, segment_ids, self.time(departure, "departure"), avoid)

    def _outlook(self, name: str | None, origin: Time) -> "Outlook":
        """The last task's recent readings stay in memory, so that the next question is quick."""
        from traffic_tfm.live.model import LiveModel
        from traffic_tfm.tracking.serving import follow_registry

        task, is_now = self.config.task(name), origin == "now"
        time = clock.now() if is_now else self.time(origin, "origin")
        follow_registry(self.workspace, task)
        if not self._live or self._live.task != task:
            self._live = LiveModel(self.workspace, task)
        return self._live.outlook(time, exactly=not is_now)

    def promote(self, version: str | int, task: str | None = None) -> str:
        """Makes a version of one task, by default the first, the champion without a contest."""
        from traffic_tfm.tracking.serving import promote

        return promote(self.workspace, self.config.task(task), str(version))

    def rollback(self, task: str | None = None) -> str:
        """Makes the champion before the present one serve again, for one task, by default the first."""
        from traffic_tfm.tracking.serving import rollback

        return rollback(self.workspace, self.config.task(task))

    def monitor(self, task: str | None = None) -> int:
        """Scores the stored forecasts against the readings that have come since, and counts the newly scored."""
        from traffic_tfm.live.scoring import score_live

        return sum(score_live(self.workspace, selected) for selected in self.config.select_tasks(task))

    def accuracy(self, task: str | None = None, *, days: int = 7) -> "Accuracy":
        """The live scores of one task, by default the first."""
        from traffic_tfm.live.accuracy import Accuracy

        return Accuracy.of(self.workspace, self.config.task(task), days)

    def report(self) -> None:
        """Logs the live scores, the feed's age and failing jobs to MLflow."""
        from traffic_tfm.live.status import report_to_mlflow

        report_to_mlflow(self.workspace)

    def compact(self) -> int:
        """Merges the store's small files and removes expired runs. Counts the files merged."""
        from traffic_tfm.live.upkeep import compact

        return compact(self.workspace)

    def jobs(self) -> pd.DataFrame:
        """A row for each scheduled job: its last attempt, its last success, and the failures since."""
        return self.workspace.store.jobs.health()

    def status(self) -> pd.DataFrame:
        """A row for each task: its readings, the model that serves and the newest forecast."""
        from traffic_tfm.live.status import status

        return status(self.workspace)

    def export(self, kind: str, out: PathLike, task: str | None = None) -> None:
        """Writes observations, segments, links, weather, events, calendars, rejected or sequences to a file."""
        from traffic_tfm.store.export import export

        export(self.workspace, kind, Path(out), task)

    def observations(self, start: Time = None, end: Time = None) -> pd.DataFrame:
        from traffic_tfm.store.export import observations

        return pd.concat(
            observations(self.workspace.store, self.time(start, "start"), self.time(end, "end")), ignore_index=True
        )

    def segments(self) -> "gpd.GeoDataFrame":
        from traffic_tfm.store.export import segments

        return segments(self.workspace.store)

    def weather(self) -> pd.DataFrame:
        from traffic_tfm.store.export import weather

        return weather(self.workspace.store)

    def stored_forecast(self, task: str | None = None, *, origin: Time = None) -> "gpd.GeoDataFrame":
        """The newest stored run of one task, by default the first, with each segment's geometry."""
        from traffic_tfm.questions.advise import newest_run

        store, selected = self.workspace.store, self.config.task(task)
        run = store.runs.get(selected.name, self.time(origin, "origin")) if origin else newest_run(store, selected)
        shapes = self.workspace.store.geo_segments()[["segment_id", "geometry"]]
        return shapes.merge(run.rows, how="right", on="segment_id")[[*run.rows.columns, "geometry"]]

    def model_input(self, task: str | None = None, *, origin: Time = None) -> pd.DataFrame:
        """The rows from which the registered model, loaded with `mlflow.pyfunc`, gives the project's forecast."""
        from traffic_tfm.tracking.pyfunc import model_input

        outlook = self._outlook(task, origin)
        return model_input(outlook.windows, outlook.windows.panel.step_at(outlook.origin))

    def time(self, value: Time, what: str = "time") -> pd.Timestamp | None:
        """`value` in UTC."""
        from traffic_tfm.instants import parse_time

        return None if value is None else parse_time(value, self.config.timezone, what)


def _check_forecast_file(out: PathLike | None) -> None:
    if out:
        outputs.check_output(Path(out), outputs.TABULAR + outputs.SPATIAL)
