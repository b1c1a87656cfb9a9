"""What a training run begins with: another model's weights, or the state of a run that was interrupted."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from traffic_tfm.config import CONFIG_NAME
from traffic_tfm.errors import InputError, StoppedError
from traffic_tfm.forecasting.model import Model
from traffic_tfm.outputs import replacing
from traffic_tfm.sequences.panel import Panel
from traffic_tfm.task import DAY_S, Task
from traffic_tfm.training.fitted import Fitted, Lineage
from traffic_tfm.training.portable import load_results
from traffic_tfm.workspace import Workspace, copy_name

RESUME_WITHIN_S = 7 * DAY_S


@dataclass(frozen=True)
class Start:
    name: str
    fitted: Fitted
    lineage: Lineage


def find_start(workspace: Workspace, task: Task, which: str) -> Start:
    """`which` is a version, `latest`, `champion`, another project's folder, a model's folder or a results file."""
    path = Path(which).expanduser()
    if which.isdigit() or which in ("latest", "champion"):
        registered = workspace.tracker.version(task.name, which)
        model = workspace.model(task, copy_name(registered.version, registered.run_id))
    elif (path / CONFIG_NAME).is_file():
        other = Workspace(path)
        closest = max(
            other.config.select_tasks(), key=lambda own: (own.measure == task.measure, own.step_s == task.step_s)
        )
        model = other.serving_model(closest)
    elif (path / "model.json").is_file():
        model = Model.load(path)
    elif path.is_file():
        return Start(which, *max(load_results(path), key=lambda result: result[1].task == task))
    else:
        raise InputError(
            f"--init-from {which} names no model. Give a version, latest, champion, or another project's folder."
        )
    if not model.network:
        raise InputError(f"A baseline serves in {which}, so there are no weights to start from.")
    fitted = Fitted(model.network.config, model.network.state_dict(), [], {})
    return Start(f"{which} (version {model.version})", fitted, model.lineage)


@dataclass(frozen=True)
class Checkpoints:
    """The state of one training request. It is kept until the model is registered."""

    folder: Path

    def spans_to_resume(self, panel: Panel) -> tuple[datetime, datetime] | None:
        """The interrupted run's ends of training and validation, if it is recent and its readings are unchanged."""
        note = self.folder / "run.json"
        if any(time.time() - state.stat().st_mtime < RESUME_WITHIN_S for state in self.folder.glob("*.ckpt")):
            digest, *ends = json.loads(note.read_text())
            train_end, validation_end = map(datetime.fromisoformat, ends)
            if panel.digest(panel.step_at(train_end)) == digest:
                return train_end, validation_end
        return None

    def begin(self, panel: Panel, lineage: Lineage) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        digest = panel.digest(panel.step_at(datetime.fromisoformat(lineage.train_end)))
        with replacing(self.folder / "run.json") as part:
            part.write_text(json.dumps([digest, lineage.train_end, lineage.validation_end]))


@contextmanager
def checkpoints(folder: Path) -> Iterator[Checkpoints]:
    try:
        with FileLock(folder.with_suffix(".lock"), blocking=False):
            yield Checkpoints(folder)
            shutil.rmtree(folder)
    except Timeout:
        raise InputError(
            "The same training is already running. Wait for it, or give this one another --seed."
        ) from None
    except StoppedError as error:
        raise StoppedError(f"{error} Repeat the command to resume.") from None
