"""A project folder: its settings, its store, and its local copies of models."""

import json
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from traffic_tfm.config import CONFIG_NAME, parse_config, read_settings
from traffic_tfm.errors import DamagedModelError, InputError, NoModelError, UnavailableError
from traffic_tfm.progress import say
from traffic_tfm.saving import full_path, replacing
from traffic_tfm.store.store import Store
from traffic_tfm.task import Task
from traffic_tfm.tracking.location import Location

if TYPE_CHECKING:
    from traffic_tfm.forecasting.model import Model
    from traffic_tfm.tracking.tracker import Tracker

BASELINE = "baseline"
STORE_VARIABLE = "TRAFFIC_TFM_STORE"


def copy_name(version: object, run_id: str) -> str:
    """Of a model's local copy. The run is part of it, since numbers start again in a new registry."""
    return f"{version}-{run_id}"


class Workspace:
    """torch and MLflow are imported on first use, so that `status` and stored forecasts start quickly."""

    def __init__(self, folder: Path) -> None:
        self.folder = full_path(folder)
        self.settings_text = read_settings(self.folder)
        self.config = parse_config(self.settings_text, self.folder / CONFIG_NAME)
        root = os.environ.get(STORE_VARIABLE) or self.config.store or "store"
        if "://" in root and not root.startswith("s3://"):
            raise InputError("The store is a folder or an address such as s3://bucket/prefix. Correct `store`.")
        self.store = Store(root.rstrip("/") if "://" in root else str(self.folder / Path(root).expanduser()))
        self.mlflow = Location(self.folder / "mlflow", self.config.mlflow.tracking_uri)

    @cached_property
    def tracker(self) -> "Tracker":
        from traffic_tfm.tracking.tracker import Tracker

        return Tracker(self.mlflow, self.config.mlflow.experiment)

    def model_folder(self, task: Task, name: str) -> Path:
        return self.folder / "models" / task.name / name

    def model_copies(self, task: Task) -> list[Path]:
        return list(self.model_folder(task, "").glob("[0-9]*-*"))

    def switching(self, task: Task) -> FileLock:
        """Held while a version is registered, or while the alias and what serves may disagree."""
        return FileLock(self.model_folder(task, ".lock"))

    def serving(self, task: Task) -> str | None:
        """The name of the copy that serves, or None before any training. It is known without MLflow."""
        pointer = self.model_folder(task, "serving")
        return pointer.read_text().strip() if pointer.exists() else None

    def serving_since(self, task: Task) -> int:
        """Changes with what serves, also when a baseline is calibrated anew."""
        pointer = self.model_folder(task, "serving")
        return pointer.stat().st_mtime_ns if pointer.exists() else 0

    def serving_card(self, task: Task) -> dict[str, Any]:
        """The description of what serves, read without torch; empty where no model fits the task."""
        path = self.model_folder(task, str(self.serving(task))) / "model.json"
        try:
            card = json.loads(path.read_text())
            return dict(card) if self._fits(task, Task(**card["lineage"]["task"]), card["unit"]) else {}
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def note_training(self, task: Task) -> None:
        with replacing(self.model_folder(task, "settings.json")) as part:
            part.write_text(self.config.model_inputs())

    def settings_changed(self, task: Task) -> bool:
        """Since the last training on this machine, in a way that a model would notice."""
        noted = self.model_folder(task, "settings.json")
        return noted.exists() and noted.read_text() != self.config.model_inputs()

    def _fits(self, task: Task, trained_for: Task, unit: str | None) -> bool:
        return trained_for == task and unit in (None, self.config.unit(task.measure))

    def serve(self, task: Task, name: str) -> None:
        self.model(task, name)  # fails before the switch, not after it
        with replacing(self.model_folder(task, "serving")) as part:
            part.write_text(name)

    def serving_model(self, task: Task) -> "Model":
        """While the champion's copy is damaged and MLflow cannot replace it, the baseline stands in."""
        name = self.serving(task) or BASELINE
        try:
            return self.model(task, name)
        except (DamagedModelError, UnavailableError) as error:
            if name == BASELINE or not self.model_folder(task, BASELINE).exists():
                raise
            say(f"{error} A baseline serves meanwhile.")
            return self.model(task, BASELINE)

    def champion(self, task: Task) -> "Model | None":
        """None while a baseline serves, and where the task has changed so that the old champion cannot forecast it."""
        try:
            model = self.serving_model(task)
        except NoModelError:
            return None
        return model if model.network else None

    def registered(self, task: Task, which: str) -> "tuple[Model, str]":
        """`latest`, `champion` or a version, with the id of the run that trained it."""
        found = self.tracker.version(task.name, which)
        return self.model(task, copy_name(found.version, found.run_id)), found.run_id

    def model(self, task: Task, name: str) -> "Model":
        """From the local copy, which is fetched from MLflow if it is missing or damaged."""
        from traffic_tfm.forecasting.model import Model

        folder, unit = self.model_folder(task, name), self.config.unit(task.measure)
        try:
            model = Model.load(folder)
        except DamagedModelError:
            if name == BASELINE:
                raise NoModelError(
                    f"Task {task.name!r} has no model yet. "
                    "Run `traffic-tfm train`, or `traffic-tfm run` to ingest first."
                ) from None
            version, _, run_id = name.partition("-")
            with TemporaryDirectory() as scratch:
                model = replace(Model.load(self.tracker.download(run_id, Path(scratch))), version=version)
            model.save(folder)
        if not self._fits(task, model.lineage.task, model.unit):
            raise NoModelError(
                f"Model {model.version} was trained for another measure, unit, step or horizon than task "
                f"{task.name!r} now has. Run `traffic-tfm train`."
            )
        return replace(model, unit=unit)
