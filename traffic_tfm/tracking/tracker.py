"""A project's MLflow experiment and registered models."""

import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from sqlalchemy.exc import SQLAlchemyError

from traffic_tfm.errors import NoModelError, NotFoundError, StoppedError, UnavailableError, some
from traffic_tfm.tracking.environment import mlflow_settings
from traffic_tfm.tracking.location import CHAMPION, Location, without_passwords

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from traffic_tfm.evaluation.evaluate import Scores

with mlflow_settings():
    from mlflow import MlflowClient
    from mlflow.entities import Dataset, DatasetInput, Metric, Param
    from mlflow.exceptions import MlflowException

NAME_TAG = "name"  # of a version whose run was given a name


@dataclass(frozen=True)
class TrackedRun:
    client: MlflowClient
    id: str

    def log_params(self, params: dict[str, Any]) -> None:
        self.client.log_batch(self.id, params=[Param(name, str(value)) for name, value in params.items()])

    def log_data(self, name: str, digest: str) -> None:
        self.client.log_inputs(self.id, [DatasetInput(Dataset(name, digest, "delta_table", "{}"))])

    def log_metrics(self, points: list[tuple[str, float, int]]) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(
            self.id, [Metric(name, value, now, step) for name, value, step in points if not math.isnan(value)]
        )

    def log_scores(self, scores: "Scores", plots: dict[str, "Figure"]) -> None:
        """`mae` is the model's on all rows, and `rain/weekly_profile/mae` a baseline's on a slice."""
        points = []
        for row in scores.by_slice.reset_index().to_dict("records"):
            prefix = "".join(
                f"{part}/" for part in (row.pop("slice"), row.pop("forecaster")) if part not in ("all", "model")
            )
            points += [(f"{prefix}{metric}", value, 0) for metric, value in row.items()]
        points += [
            (f"by_lead/{name}/mae", mae, lead) for name, lead, mae in scores.by_lead["mae"].reset_index().to_numpy()
        ]
        self.log_metrics(points)
        self.client.log_dict(self.id, scores.as_dict(), "scores.json")
        for name, figure in plots.items():
            self.client.log_figure(self.id, figure, f"plots/{name}.png")

    def tag(self, **tags: object) -> None:
        for name, value in tags.items():
            self.client.set_tag(self.id, name, value)


class Tracker:
    def __init__(self, location: Location) -> None:
        self.location = location
        location.folder.mkdir(exist_ok=True)
        # The first set-up of the SQLite file crashes when processes race.
        with FileLock(location.folder / ".lock"), self.reachable():
            self.client = MlflowClient(location.uri, location.uri)
            experiment = self.client.get_experiment_by_name(location.experiment)
            if experiment is None:
                kind = {"mlflow.experimentKind": "custom_model_development"}
                self.experiment_id = self.client.create_experiment(location.experiment, location.artifacts, kind)
                return
            self.experiment_id = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(self.experiment_id)

    @contextmanager
    def reachable(self) -> Iterator[None]:
        """Every call of the client belongs inside this."""
        try:
            with mlflow_settings():
                yield
        except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
            reason = without_passwords(str(error))[:400]
            raise UnavailableError(
                f"MLflow at {self.location.shown_uri} failed: {reason}. "
                "Check that it is running, or that its file is whole."
            ) from None

    @contextmanager
    def run(self, name: str, tags: dict[str, str]) -> Iterator[TrackedRun]:
        tags = tags | {"traffic_tfm_version": metadata.version("traffic-tfm")}
        with self.reachable():
            run_id = self.client.create_run(self.experiment_id, tags=tags, run_name=name).info.run_id
            status = "FAILED"
            try:
                yield TrackedRun(self.client, run_id)
                status = "FINISHED"
            except (StoppedError, KeyboardInterrupt):
                status = "KILLED"
                raise
            finally:
                self.client.set_terminated(run_id, status)

    def highest_version(self, task: str) -> int:
        """0 before the first."""
        registered = self._registered(task)
        return max((int(found.version) for found in registered.latest_versions or []), default=0) if registered else 0

    def register(self, task: str, run: TrackedRun, folder: Path, lowest_version: int) -> str:
        """Logs a saved MLflow model to `run`, and returns its new version."""
        name = self.location.model_name(task)
        self.client.log_artifacts(run.id, str(folder), "model")
        if not self._registered(task):
            self.client.create_registered_model(name)
        source = f"{self.client.get_run(run.id).info.artifact_uri}/model"
        while True:
            version = str(self.client.create_model_version(name, source, run.id).version)
            if int(version) >= lowest_version:
                return version
            self.client.delete_model_version(name, version)  # MLflow cannot skip a number, but it never reuses one

    def champion(self, task: str) -> str | None:
        found = self._registered(task)
        version = found and found.aliases.get(CHAMPION)
        return str(version) if version else None

    def move_champion(self, task: str, line: list[str], reason: str) -> None:
        """To the last version of `line`, which becomes the line of champions."""
        with self.reachable():
            self.note_champions(task, line)
            self.client.set_registered_model_alias(self.location.model_name(task), CHAMPION, line[-1])
            self.tag_version(task, line[-1], "promotion", reason)

    def champions(self, task: str) -> list[str]:
        """The line of champions, oldest first and up to the present one, without those that were rolled back."""
        noted, present = self.noted_champions(task), self.champion(task)
        return [*noted, present] if present and noted[-1:] != [present] else noted

    def noted_champions(self, task: str) -> list[str]:
        """The line as commands left it. An alias that differs from its last version was moved in MLflow itself."""
        return str(self._registered(task).tags.get("champions", "")).split()

    def note_champions(self, task: str, line: list[str]) -> None:
        distinct = [version for version, _ in groupby(line)]
        with self.reachable():
            self.client.set_registered_model_tag(self.location.model_name(task), "champions", " ".join(distinct[-100:]))

    def log_live(self, task: str, metrics: dict[str, float]) -> None:
        """Adds a point to each metric of the task's one monitoring run. Steps are hours since 1970."""
        with self.reachable():
            found = self.client.search_runs([self.experiment_id], f"tags.monitors = '{task}'", max_results=1)
            run = (
                found[0]
                if found
                else self.client.create_run(self.experiment_id, tags={"monitors": task}, run_name=f"live {task}")
            )
            TrackedRun(self.client, run.info.run_id).log_metrics(
                [(name, value, int(time.time() // 3600)) for name, value in metrics.items()]
            )
            self.client.set_terminated(run.info.run_id)

    def tag_version(self, task: str, version: str, name: str, value: str) -> None:
        with self.reachable():
            self.client.set_model_version_tag(self.location.model_name(task), version, name, value)

    def version(self, task: str, which: str) -> Any:
        """MLflow's record of `latest`, `champion`, a version's number, or the newest version with that name."""
        with self.reachable():
            found = self.client.search_model_versions(f"name = '{self.location.model_name(task)}'")
        if not found:
            raise NoModelError(f"Task {task!r} has no model yet. Run `traffic-tfm train`.")
        in_order = sorted(found, key=lambda version: int(version.version))
        versions = {str(version.version): version for version in in_order}
        versions |= {version.tags[NAME_TAG]: version for version in in_order if NAME_TAG in version.tags}
        versions["latest"] = in_order[-1]
        if champion := self.champion(task):
            versions[CHAMPION] = versions[champion]
        elif which == CHAMPION:
            raise NoModelError(f"Task {task!r} has no champion: no model has beaten the baselines. Use --model latest.")
        if which not in versions:
            raise NotFoundError(f"Task {task!r} has no model {which!r}. Use one of {some(reversed(versions), 25)}.")
        return versions[which]

    def download(self, run_id: str, folder: Path) -> Path:
        """The model's own files, without MLflow's wrapping."""
        with self.reachable():
            return Path(self.client.download_artifacts(run_id, "model/artifacts/model", str(folder)))

    def _registered(self, task: str) -> Any:
        with self.reachable():
            return next(iter(self.client.search_registered_models(f"name = '{self.location.model_name(task)}'")), None)
