"""The model whose weights a training run begins with."""

from dataclasses import dataclass
from pathlib import Path

from traffic_tfm.config import CONFIG_NAME
from traffic_tfm.errors import InputError, NoModelError, NotFoundError
from traffic_tfm.forecasting.model import Model
from traffic_tfm.task import Task
from traffic_tfm.training.fitted import Fitted, Lineage
from traffic_tfm.training.portable import load_start
from traffic_tfm.workspace import Workspace


@dataclass(frozen=True)
class Start:
    name: str
    fitted: Fitted
    lineage: Lineage

    @classmethod
    def of(cls, model: Model, named: str) -> "Start":
        if not model.network:
            raise InputError(f"A baseline serves in {named}, so there are no weights to start from.")
        fitted = Fitted(model.network.config, model.network.state_dict(), [], {})
        return cls(f"{named} (version {model.version})", fitted, model.lineage)


def find_start(workspace: Workspace, task: Task, which: str) -> Start:
    """`which` is a registered model, another project's folder, a model's folder or a results file."""
    path = Path(which).expanduser()
    if which.isdigit() or which in ("latest", "champion"):
        return Start.of(workspace.serving(task).registered(which)[0], which)
    if (path / CONFIG_NAME).is_file():
        other = Workspace(path)
        tasks = other.config.select_tasks()
        closest = max(tasks, key=lambda theirs: (theirs.measure == task.measure, theirs.step_s == task.step_s))
        return Start.of(other.serving(closest).model(), which)
    if (path / "model.json").is_file():
        return Start.of(Model.load(path), which)
    if path.is_file():
        return Start(which, *load_start(path, task))
    try:
        return Start.of(workspace.serving(task).registered(which)[0], which)
    except (NoModelError, NotFoundError):
        raise InputError(
            f"--init-from {which} names no model. "
            "Give a version, a run's name, latest, champion, or another project's folder."
        ) from None
