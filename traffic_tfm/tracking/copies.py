"""A task's models as files in the project, so that forecasts go on while MLflow is down."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from traffic_tfm.errors import DamagedModelError, NoModelError
from traffic_tfm.task import Task

if TYPE_CHECKING:
    from traffic_tfm.forecasting.model import Model

BASELINE = "baseline"  # the name of the copy that serves where no trained model does


def copy_name(version: object, run_id: str) -> str:
    return f"{version}-{run_id}"


def version_and_run(name: str) -> tuple[str, str]:
    version, _, run_id = name.partition("-")
    return version, run_id


@dataclass(frozen=True)
class ModelCopies:
    folder: Path
    task: Task
    unit: str | None
    download: Callable[[str, Path], Path]  # takes a run's id and an empty folder, and returns the model's folder

    def registered(self) -> list[Path]:
        """The copies of registered versions, by rising number."""
        return sorted(self.folder.glob("[0-9]*-*"), key=lambda copy: int(version_and_run(copy.name)[0]))

    def card(self, name: str) -> dict[str, Any]:
        """The copy's model.json. It is empty where the copy is missing, damaged, or was made for another task."""
        try:
            card = json.loads((self.folder / name / "model.json").read_text())
            return dict(card) if self._fits(Task(**card["lineage"]["task"]), card["unit"]) else {}
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def load(self, name: str) -> "Model":
        """A copy that is missing or damaged is fetched from MLflow again."""
        from traffic_tfm.forecasting.model import Model

        try:
            model = Model.load(self.folder / name)
        except DamagedModelError:
            if name == BASELINE:
                raise NoModelError(
                    f"Task {self.task.name!r} has no model yet. "
                    "Run `traffic-tfm train`, or `traffic-tfm run` to ingest first."
                ) from None
            version, run_id = version_and_run(name)
            with TemporaryDirectory() as scratch:
                model = replace(Model.load(self.download(run_id, Path(scratch))), version=version)
            model.save(self.folder / name)
        if not self._fits(model.lineage.task, model.unit):
            raise NoModelError(
                f"Model {model.version} was trained for another measure, unit, step or horizon than task "
                f"{self.task.name!r} now has. Run `traffic-tfm train`."
            )
        return replace(model, unit=self.unit)

    def _fits(self, trained_for: Task, unit: str | None) -> bool:
        return trained_for == self.task and unit in (None, self.unit)
