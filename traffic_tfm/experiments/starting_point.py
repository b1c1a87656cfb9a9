"""The model whose weights a training run begins with."""

from dataclasses import dataclass
from pathlib import Path

from traffic_tfm.config import CONFIG_NAME
from traffic_tfm.errors import InputError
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


def find_start(workspace: Workspace, task: Task, which: str) -> Start:
    """`which` is a version, `latest`, `champion`, another project's folder, a model's folder or a results file."""
    path = Path(which).expanduser()
    if which.isdigit() or which in ("latest", "champion"):
        model, _ = workspace.registered(task, which)
    elif (path / CONFIG_NAME).is_file():
        other = Workspace(path)
        closest = max(
            other.config.select_tasks(), key=lambda own: (own.measure == task.measure, own.step_s == task.step_s)
        )
        model = other.serving_model(closest)
    elif (path / "model.json").is_file():
        model = Model.load(path)
    elif path.is_file():
        return Start(which, *load_start(path, task))
    else:
        raise InputError(
            f"--init-from {which} names no model. Give a version, latest, champion, or another project's folder."
        )
    if not model.network:
        raise InputError(f"A baseline serves in {which}, so there are no weights to start from.")
    fitted = Fitted(model.network.config, model.network.state_dict(), [], {})
    return Start(f"{which} (version {model.version})", fitted, model.lineage)
