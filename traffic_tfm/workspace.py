"""A project folder: its settings, its store and its models."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from traffic_tfm.config import CONFIG_NAME, parse_config, read_settings
from traffic_tfm.errors import InputError
from traffic_tfm.health.sensors import Sensors
from traffic_tfm.saving import full_path
from traffic_tfm.store.history import StoredHistory
from traffic_tfm.store.sensors import sensors
from traffic_tfm.store.store import Store
from traffic_tfm.task import Task
from traffic_tfm.tracking.location import Location
from traffic_tfm.tracking.serving import Serving

if TYPE_CHECKING:
    from traffic_tfm.tracking.tracker import Tracker

STORE_VARIABLE = "TRAFFIC_TFM_STORE"


class Workspace:
    """torch and MLflow are imported on first use, so that `status` and stored forecasts start quickly."""

    def __init__(self, folder: Path) -> None:
        self.folder = full_path(folder)
        self.settings_text = read_settings(self.folder)
        self.config = parse_config(self.settings_text, self.folder / CONFIG_NAME)
        root = os.environ.get(STORE_VARIABLE) or self.config.store or "store"
        if "://" in root and not root.startswith("s3://"):
            raise InputError("The store is a folder or an address such as s3://bucket/prefix. Correct `store`.")
        root = root.rstrip("/") if "://" in root else str(self.folder / Path(root).expanduser())
        self.store = Store(root, self.config)
        self.mlflow = Location(self.folder / "mlflow", self.config.mlflow.tracking_uri, self.config.mlflow.experiment)
        self._serving = {
            task: Serving(self.folder / "models" / task.name, task, self.config, self.mlflow, lambda: self.tracker)
            for task in self.config.select_tasks()
        }

    @cached_property
    def tracker(self) -> "Tracker":
        from traffic_tfm.tracking.tracker import Tracker

        return Tracker(self.mlflow)

    def serving(self, task: Task) -> Serving:
        return self._serving[task]

    def history(self, task: Task) -> StoredHistory:
        return StoredHistory.of(self.store, self.config, task)

    def sensors(self, task: Task, is_exact: bool = False) -> Sensors:
        """Unless `is_exact`, the verdict on a large network may be an hour old."""
        return sensors(self.history(task), self.folder, is_exact)
