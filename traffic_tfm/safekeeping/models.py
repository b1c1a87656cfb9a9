"""Finds and repairs damage to the local copies of models, and to MLflow's database."""

import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from traffic_tfm.errors import DamagedModelError, TrafficError
from traffic_tfm.safekeeping.damage import Damage
from traffic_tfm.tracking.copies import BASELINE, version_and_run
from traffic_tfm.tracking.serving import Serving
from traffic_tfm.workspace import Workspace

DATABASE = Path("mlflow", "mlflow.db")
POINTER = "serving"  # the file that names the copy that serves


def model_damage(workspace: Workspace) -> Iterator[Damage]:
    if _is_corrupt(workspace.folder / DATABASE):
        yield Damage("mlflow", DATABASE.name, "corrupt. It held the record of training runs and the registry")
    for task in workspace.config.select_tasks():
        for name, problem in _faults(workspace.serving(task)).items():
            yield Damage("models", f"{task.name}/{name}", problem)


def repair_models(workspace: Workspace, aside: Path) -> Iterator[str]:
    """Yields a sentence for each thing that was done, or could not be."""
    if _is_corrupt(workspace.folder / DATABASE):
        for path in (workspace.folder / DATABASE.parent).glob(f"{DATABASE.name}*"):  # with its journal
            _move(path, aside / DATABASE.parent)
        yield "Not recovered: MLflow's record of runs and versions. The local copies of models go on serving."
    for task in workspace.config.select_tasks():
        serving = workspace.serving(task)
        for name in _faults(serving):
            with serving.switching():
                _move(serving.folder / name, aside / "models" / task.name)
            if name == POINTER:
                serving.follow_registry()
            if _is_back(serving, name):
                yield f"Fetched models/{task.name}/{name} from MLflow again."
            else:
                yield f"Not recovered: models/{task.name}/{name}. Run `traffic-tfm train` for a new model."


def _faults(serving: Serving) -> dict[str, str]:
    """Says what is wrong, by name in the task's folder."""
    faults = {}
    names = {copy.name for copy in [*serving.copies.registered(), *serving.folder.glob(BASELINE)]}
    if (serving.folder / POINTER).exists():
        served = (serving.folder / POINTER).read_text(errors="replace").strip()
        if re.fullmatch(rf"{BASELINE}|\d+-\w+", served):
            names.add(served)
        else:
            faults[POINTER] = "corrupt. It named the model that serves"
    for name in sorted(names):
        if not _loads(serving.folder / name):
            problem = "corrupt or incomplete" if (serving.folder / name).exists() else "missing"
            held = "the baseline" if name == BASELINE else f"version {version_and_run(name)[0]}"
            faults[name] = f"{problem}. It held {held}"
    return faults


def _loads(copy: Path) -> bool:
    from traffic_tfm.forecasting.model import Model  # a project without models needs no torch

    try:
        Model.load(copy)
    except DamagedModelError:
        return False
    return True


def _is_back(serving: Serving, name: str) -> bool:
    if name == POINTER:
        return serving.name() is not None
    with suppress(TrafficError):
        serving.copies.load(name)  # this fetches it
    return _loads(serving.folder / name)


def _is_corrupt(database: Path) -> bool:
    if not database.exists():
        return False
    try:
        with closing(sqlite3.connect(database)) as connection:
            return bool(connection.execute("PRAGMA integrity_check").fetchall() != [("ok",)])
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def _move(path: Path, folder: Path) -> None:
    if path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.move(path, folder / path.name)
