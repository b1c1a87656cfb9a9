"""The Python API of a project folder: what the commands do, on one object.

Each method imports what it needs when it is called, so that a command pays only for the libraries it uses.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import date
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from traffic_tfm import clock, outputs
from traffic_tfm.errors import InputError, NoModelError
from traffic_tfm.health.sensors import Sensors
from traffic_tfm.instants import Time, optional_time
from traffic_tfm.live.accuracy import Accuracy
from traffic_tfm.live.status import job_health, report_to_mlflow, status
from traffic_tfm.live_project import LiveProject
from traffic_tfm.progress import say
from traffic_tfm.saving import full_path
from traffic_tfm.task import Task, parse_duration
from traffic_tfm.workspace import Workspace

if TYPE_CHECKING:
    import geopandas as gpd

    from traffic_tfm import Alerts, Backtest, Comparison, Exclusion, Explanation, IngestReport, Trained, Trip, WhatIf
    from traffic_tfm.ingest.origin_lists import OriginList
    from traffic_tfm.safekeeping.backup import Backup
    from traffic_tfm.safekeeping.check import Checkup
    from traffic_tfm.training.options import ModelSettings

PathLike = str | Path
Files = PathLike | Sequence[PathLike] | pd.DataFrame


class Project:
    """A folder with a traffic.toml.

    Times are ISO 8601 text or datetimes; without an offset they are the project's local time. Durations are text
    such as `5min`. With no `task`, a method does every task, or the first where it gives one answer.
    """

    def __init__(self, folder: PathLike = ".") -> None:
        self.workspace = Workspace(Path(folder))
        self.folder, self.config = self.workspace.folder, self.workspace.config
        self.live = LiveProject(self.workspace)

    @classmethod
    def init(
        cls,
        folder: PathLike,
        observations: Files,
        *,
        segments: Files = (),
        links: Files = (),
        weather: Files = (),
        events: Files = (),
        inputs: Files = (),
        calendars: Files = (),
        measure: str | None = None,
        timezone: str | None = None,
        country: str | None = None,
        step: str | None = None,
        horizon: str | None = None,
        stamps: str | None = None,
        verbose: bool = False,
    ) -> "Project":
        """Inspects the files and writes traffic.toml. What they leave open raises, naming the lines to fill in.

        A frame in place of files is saved in the project's `data/`. With `verbose`, it prints what was understood.
        """
        from traffic_tfm.ingest.from_frames import named_zone
        from traffic_tfm.ingest.project_frames import saved_as_files
        from traffic_tfm.ingest.proposal.draft import Given
        from traffic_tfm.ingest.proposal.initialise import initialise

        given = {
            "observations": observations,
            "segments": segments,
            "links": links,
            "weather": weather,
            "events": events,
            "inputs": inputs,
            "calendars": calendars,
        }
        frames = {kind: files for kind, files in given.items() if isinstance(files, pd.DataFrame)}
        if isinstance(observations, pd.DataFrame):
            timezone = timezone or named_zone(observations)
        with saved_as_files(full_path(Path(folder)), frames) as saved:
            patterns = {kind: _listed(files) for kind, files in (given | saved).items()}
            understood = initialise(Path(folder), Given(patterns, measure, timezone, country, step, horizon, stamps))
        if verbose:
            print(understood.text, flush=True)
        understood.check()
        return cls(folder)

    def ingest(
        self,
        observations: pd.DataFrame | None = None,
        *,
        weather: pd.DataFrame | None = None,
        events: pd.DataFrame | None = None,
        reread: bool = False,
        confirm: bool = False,
    ) -> "IngestReport":
        """Stores the frames that are given, or without any the new and changed files. It is safe to repeat.

        `reread` reads the unchanged files too. `confirm` stores what was refused with a request to confirm it.
        """
        from traffic_tfm.ingest.feed import ingest_all

        with self.live.following_events():
            if observations is None and weather is None and events is None:
                return ingest_all(self.workspace, reread, confirm)
            from traffic_tfm.ingest.project_frames import ingest_frames

            return ingest_frames(self.workspace, observations, weather, events, confirm)

    def sources(self) -> pd.DataFrame:
        """A row for each file, request and frame of readings: its state, what it held, and when it was read."""
        from traffic_tfm.ingest.record.sources import sources

        return sources(self.workspace)

    def exclude(
        self,
        segment_ids: str | Sequence[str] = (),
        *,
        start: Time = None,
        end: Time = None,
        source: PathLike | None = None,
        reason: str = "",
        undo: int | None = None,
    ) -> "Exclusion":
        """Takes out the readings that match all that is given, with a reason. `undo` takes back an exclusion instead.

        The period is [start, end), and open where either is left out. `source` is a name that `sources` lists.
        """
        from traffic_tfm.ingest.record import exclusions

        ids = [str(name) for name in _listed(segment_ids)]
        if undo is None:
            period = self.time(start, "start"), self.time(end, "end")
            result = exclusions.exclude(self.workspace, ids, *period, str(source) if source else None, reason)
        elif ids or start or end or source:
            raise InputError("An exclusion is undone as a whole, so give only its number.")
        else:
            result = exclusions.undo(self.workspace, undo)
        for task in self.config.select_tasks():
            if self.workspace.store.scores.newest_day(task.name) and len(
                self.workspace.store.readings.summary(task.measure)
            ):
                self.monitor(task.name)
        return result

    def exclusions(self) -> pd.DataFrame:
        """A row for each segment of each exclusion, undone ones included."""
        from traffic_tfm.ingest.record.exclusions import exclusions

        return exclusions(self.workspace)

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
        devices: int = 1,
        init_from: PathLike | int | None = None,
        name: str | None = None,
        tags: Mapping[str, object] | None = None,
        **settings: "Unpack[ModelSettings]",
    ) -> "list[Trained]":
        """Trains and registers a model for each task. It serves only if it beats the baselines and the champion.

        `name` and `tags` go to the MLflow run, and the name then stands for the model too. `settings`, such as
        `size`, `learning_rate` and `width`, take the place of those under [training].
        """
        from traffic_tfm.experiments.provenance import Label
        from traffic_tfm.experiments.starting_point import find_start
        from traffic_tfm.experiments.train import train
        from traffic_tfm.training.options import FitOptions

        options = FitOptions(None if max_time is None else parse_duration(max_time), max_steps, seed, devices=devices)
        options = options.with_settings(dict(self.config.training)).with_settings(settings)
        ends = self.time(train_end, "train end"), self.time(validation_end, "validation end")
        label, trained = Label(name, tags or {}), []
        for selected in self.config.select_tasks(task):
            start = None if init_from is None else find_start(self.workspace, selected, str(init_from))
            trained.append(train(self.workspace, selected, options, ends, start, label))
        return trained

    def retrain(self, task: str | None = None, *, force: bool = False) -> "list[Trained]":
        """Trains, on the newest readings, the tasks whose model is missing, old, or has lost its skill."""
        from traffic_tfm.experiments.train import retrain

        results = [retrain(self.workspace, selected, force) for selected in self.config.select_tasks(task)]
        return [trained for trained in results if trained]

    def register(
        self, results: PathLike, *, name: str | None = None, tags: Mapping[str, object] | None = None
    ) -> "list[Trained]":
        """Calibrates, scores and registers models that were trained elsewhere on exported sequences."""
        from traffic_tfm.experiments.provenance import Label
        from traffic_tfm.experiments.train import register

        return register(self.workspace, Path(results), Label(name, tags or {}))

    def backtest(
        self,
        task: str | None = None,
        *,
        model: str | int = "latest",
        start: Time = None,
        end: Time = None,
        every: str | None = None,
        origins: "OriginList" = None,
        out: PathLike | None = None,
    ) -> "list[Backtest]":
        """Scores a model from origins in [start, end), by default over its test span. `out` gets every row."""
        from traffic_tfm.experiments.backtest import backtest_registered
        from traffic_tfm.ingest.origin_lists import wanted_origins

        wanted = wanted_origins(self.config.timezone, start, end, every, origins)
        if out:
            outputs.check_output(Path(out), outputs.TABULAR)
        with outputs.table_writer(Path(out)) if out else nullcontext() as write:
            tasks = self.config.select_tasks(task)
            return [backtest_registered(self.workspace, selected, str(model), wanted, write) for selected in tasks]

    def compare(
        self,
        *models: str | int | Sequence[str | int],
        task: str | None = None,
        start: Time = None,
        end: Time = None,
        every: str | None = None,
        origins: "OriginList" = None,
    ) -> "Comparison":
        """Scores models of one task on the same origins, and says whether each differs from the first beyond chance.

        A model is `latest`, `champion`, a version, a run's name, `weekly_profile` or `persistence`.
        """
        from traffic_tfm.experiments.backtest import compare_registered
        from traffic_tfm.ingest.origin_lists import wanted_origins

        names = [str(name) for given in models for name in _listed(given)]
        wanted = wanted_origins(self.config.timezone, start, end, every, origins)
        return compare_registered(self.workspace, self.config.task(task), names, wanted)

    def forecast(self, task: str | None = None, *, origin: Time = None, out: PathLike | None = None) -> pd.DataFrame:
        """Forecasts every segment and stores the run. `origin` may be `now`; by default it follows the last reading."""
        _check_forecast_file(out)
        runs = [self.live.compute(*self._ready(selected.name, origin)) for selected in self.config.select_tasks(task)]
        rows = pd.concat([run.rows for run in runs], ignore_index=True)
        if out:
            outputs.write_frame(rows, Path(out), self.live.segments())
        for run in runs:
            self.workspace.store.runs.add(run)
        return rows

    def run(self, *, max_time: str | None = None, out: PathLike | None = None) -> pd.DataFrame:
        """Ingests, trains the tasks that have no model, and forecasts."""
        _check_forecast_file(out)
        say(str(self.ingest()))
        for task in self.config.select_tasks():
            self.workspace.serving(task).follow_registry()
            try:
                self.workspace.serving(task).model()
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
        events: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
        inputs: Mapping[str, float] | None = None,
        start: Time = None,
        end: Time = None,
        segment_ids: Sequence[str] | None = None,
        origin: Time = None,
        out: PathLike | None = None,
    ) -> "WhatIf":
        """One task's forecast, by default the first's, with changed inputs and beside the unchanged one.

        `rain` is in mm and `snow` in cm an hour. `works` gives the share of each segment that is taken, and 1 closes
        it. `events` have the fields of a row of events, such as `kind` and `size`. `inputs` gives a value to each
        own column that is to change, or to `temperature`. All but holidays last from `start` to `end`.
        """
        from traffic_tfm.questions.scenario import Scenario

        _check_forecast_file(out)
        span = {"start": start, "end": end}
        changes = {
            "weather": None
            if rain is None and snow is None
            else {"rain_mm_per_h": rain, "snow_cm_per_h": snow, **span},
            "holidays": holidays,
            "works": [{"segment_id": name, "impact": impact, **span} for name, impact in (works or {}).items()],
            "events": [span | dict(event) for event in ([events] if isinstance(events, Mapping) else events)],
            "inputs": [{"name": name, "value": value, **span} for name, value in (inputs or {}).items()],
        }
        scenario = Scenario.parse(changes, self.config.timezone)
        answer = self.live.what_if(*self._ready(task, origin), scenario, segment_ids)
        if out:
            outputs.write_frame(answer.rows, Path(out), self.live.segments())
        return answer

    def explain(self, segment_id: str, task: str | None = None, *, origin: Time = None) -> "Explanation":
        """How far each kind of input moved one forecast, with the attention weights. It is logged to MLflow."""
        from traffic_tfm.questions.explain import log_explanation

        explanation = self.live.explain(*self._ready(task, origin), segment_id)
        log_explanation(self.workspace, explanation)
        return explanation

    def alerts(self, task: str | None = None, *, probability: float = 0.5) -> "Alerts":
        """From the newest stored run of one task, by default the first."""
        return self.live.alerts(self.config.task(task), probability)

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
        return self.live.router(task).trip(start, end, segment_ids, self.time(departure, "departure"), avoid)

    def promote(self, version: str | int, task: str | None = None) -> str:
        """Makes a version of one task, by default the first, the champion without a contest."""
        return self.workspace.serving(self.config.task(task)).promote(str(version))

    def rollback(self, task: str | None = None) -> str:
        """Makes the champion before the present one serve again, for one task, by default the first."""
        return self.workspace.serving(self.config.task(task)).rollback()

    def monitor(self, task: str | None = None) -> int:
        """Scores the stored forecasts against the readings that have come since, and counts the newly scored."""
        from traffic_tfm.live.scoring import score_live

        return sum(score_live(self.workspace, selected) for selected in self.config.select_tasks(task))

    def accuracy(self, task: str | None = None, *, days: int = 7) -> Accuracy:
        """The live scores of one task, by default the first."""
        return Accuracy.of(self.workspace, self.config.task(task), days)

    def report(self) -> None:
        """Logs the live scores, the feed's age and failing jobs to MLflow."""
        report_to_mlflow(self.workspace)

    def compact(self) -> int:
        """Merges the store's small files and removes expired runs. Counts the files merged."""
        from traffic_tfm.live.upkeep import compact

        return compact(self.workspace)

    def backup(self, out: PathLike) -> "Backup":
        """Copies the project to a new folder, consistently, while it runs."""
        from traffic_tfm.safekeeping.backup import backup

        return backup(self.workspace, Path(out))

    def check(self, *, repair: bool = False) -> "Checkup":
        """Finds damaged and missing files. With `repair`, it gets the project running again and deletes nothing."""
        from traffic_tfm.safekeeping.check import check

        return check(self.workspace, repair)

    def jobs(self) -> pd.DataFrame:
        """A row for each scheduled job: its last attempt, its last success, and the failures since."""
        return job_health(self.workspace)

    def status(self) -> pd.DataFrame:
        """A row for each task: its readings, the model that serves and the newest forecast."""
        return status(self.workspace)

    def sensors(self, task: str | None = None, *, out: PathLike | None = None) -> Sensors:
        """The health of one task's sensors, by default the first's, at the end of the readings."""
        if out:
            outputs.check_output(Path(out), outputs.TABULAR)
        sensors = self.workspace.sensors(self.config.task(task), is_exact=True)
        if out:
            with outputs.table_writer(Path(out)) as write:
                write(sensors.rows.reset_index())
        return sensors

    def export(self, kind: str, out: PathLike, task: str | None = None) -> None:
        """Writes observations, segments, links, weather, events, inputs, calendars, rejected or sequences to a file."""
        from traffic_tfm.exports import export

        export(self.workspace, kind, Path(out), task)

    def observations(self, start: Time = None, end: Time = None) -> pd.DataFrame:
        from traffic_tfm.exports import observations

        return pd.concat(
            observations(self.workspace.store, self.time(start, "start"), self.time(end, "end")), ignore_index=True
        )

    def segments(self) -> "gpd.GeoDataFrame":
        return self.live.segments().copy()

    def weather(self) -> pd.DataFrame:
        from traffic_tfm.exports import weather

        return weather(self.workspace.store)

    def stored_forecast(self, task: str | None = None, *, origin: Time = None) -> "gpd.GeoDataFrame":
        """The newest stored run of one task, by default the first, with each segment's geometry."""
        run = self.live.cache.stored_run(self.config.task(task), self.time(origin, "origin"))
        shapes = self.live.segments()[["segment_id", "geometry"]]
        return shapes.merge(run.rows, how="right", on="segment_id")[[*run.rows.columns, "geometry"]]

    def model_input(self, task: str | None = None, *, origin: Time = None) -> pd.DataFrame:
        """The rows from which the registered model, loaded with `mlflow.pyfunc`, gives the project's forecast."""
        from traffic_tfm.tracking.pyfunc import model_input

        with self.live.cache.outlook(*self._ready(task, origin)) as outlook:
            return model_input(outlook, outlook.recent.likes.archive)

    def time(self, value: Time, what: str = "time") -> pd.Timestamp | None:
        """`value` in UTC."""
        return optional_time(value, self.config.timezone, what)

    def _ready(self, task_name: str | None, origin: Time) -> tuple[Task, pd.Timestamp | None]:
        """Readies a task for a forecast, and returns it with the origin. Only its readings stay in memory."""
        task = self.config.task(task_name)
        time = self.workspace.history(task).floor(clock.now()) if origin == "now" else self.time(origin, "origin")
        self.workspace.serving(task).follow_registry()
        self.live.cache.forget_readings(but_for=task)
        return task, time


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | Path | Integral) else given


def _check_forecast_file(out: PathLike | None) -> None:
    if out:
        outputs.check_output(Path(out), outputs.TABULAR + outputs.SPATIAL)
