"""Copies a running project to a folder that is itself a project."""

import os
import re
import shutil
import sqlite3
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from traffic_tfm.config import CONFIG_NAME, read_settings
from traffic_tfm.display import Parts, Result
from traffic_tfm.errors import InputError, UnavailableError, some
from traffic_tfm.safekeeping.models import DATABASE
from traffic_tfm.safekeeping.snapshot import copy_store
from traffic_tfm.saving import full_path, writing
from traffic_tfm.workspace import STORE_VARIABLE, Workspace

UNFINISHED = f"{CONFIG_NAME}.unfinished-backup"
# The folders in which ingests and writers of files do their work, and those of version control and Python.
LEFT_OUT = re.compile(r"\.staging-.*|\.[0-9a-f]{12}|\.locks?|\.git|\.?venv")
TRIES = 3  # to copy a file that is being written


@dataclass(frozen=True, repr=False)
class Backup(Result):
    folder: Path
    tables: dict[str, int]  # the version of each
    size_bytes: int
    notes: list[str]

    def parts(self) -> Parts:
        size = f"{self.size_bytes / 1e6:,.1f} MB"
        return [f"Copied the project to {self.folder}: {len(self.tables)} tables, {size} in all.", *self.notes]


def backup(workspace: Workspace, out: Path) -> Backup:
    """The copy gets its traffic.toml last, so one that was interrupted does not open as a project."""
    out = full_path(out)
    _check_target(workspace, out)
    settings = _with_own_store(read_settings(workspace.folder))
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        (out / UNFINISHED).write_text(settings, encoding="utf-8")
        tables = copy_store(workspace.store, out / "store")
        # Models and source files come after the store, so the copy has all that its runs and readings name.
        _copy_models(workspace, out)
        restless = [path for path in _other_files(workspace) if not _copy_file(workspace.folder / path, out / path)]
        size_bytes = sum(_flush(path) for path in out.rglob("*") if path.is_file())
        (out / UNFINISHED).rename(out / CONFIG_NAME)
    return Backup(out, tables, size_bytes, list(_notes(workspace, restless)))


def _check_target(workspace: Workspace, out: Path) -> None:
    linked = [path for path in workspace.folder.iterdir() if path.is_symlink()]
    for copied in (workspace.folder, Path(workspace.store.root), *linked):
        if out.resolve().is_relative_to(copied.resolve()):
            raise InputError(f"{out} lies inside {copied}, which is to be copied. Choose a folder outside it.")
    if (out / UNFINISHED).exists():
        raise InputError(f"{out} holds a backup that was not finished. Remove it, or choose another folder.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Choose a new one for each backup.")


def _with_own_store(settings: str) -> str:
    """Turns the setting `store` into a comment, so that the copy uses its own folder `store`."""
    edited = re.sub(r"""(?m)^[ \t]*["']?store["']?[ \t]*=""", r"# In the original: \g<0>", settings)
    expected = {name: value for name, value in tomllib.loads(settings).items() if name != "store"}
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(edited) == expected:
            return edited
    raise InputError(f'Write the setting `store` in {CONFIG_NAME} on one line, as store = "...", and try again.')


def _copy_models(workspace: Workspace, out: Path) -> None:
    """No champion changes meanwhile, so MLflow's alias and the local copies agree. Forecasts do not wait."""
    with ExitStack() as locks:
        for serving in map(workspace.serving, workspace.config.select_tasks()):
            if serving.folder.exists():
                locks.enter_context(serving.switching())
        if (workspace.folder / DATABASE).exists():
            _copy_database(workspace.folder / DATABASE, out / DATABASE)
        for path in _files_in(workspace.folder / "models", set()):
            _copy_file(path, out / path.relative_to(workspace.folder))


def _copy_database(path: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    try:
        with closing(sqlite3.connect(path)) as database, closing(sqlite3.connect(target)) as copy:
            database.backup(copy)
    except sqlite3.Error as error:
        raise UnavailableError(f"Cannot copy {path}: {error}. Run `traffic-tfm check`.") from None


def _other_files(workspace: Workspace) -> list[Path]:
    """Source files, MLflow's artifacts, reports and all else, relative to the project's folder."""
    root = workspace.folder
    copied_already = [root / "store", Path(workspace.store.root), root / "models"]
    paths = [path.relative_to(root) for path in _files_in(root, {folder.resolve() for folder in copied_already})]
    # SQLite's journal has the database's name with an ending, and would undo part of the copy.
    return [path for path in paths if path != Path(CONFIG_NAME) and not str(path).startswith(str(DATABASE))]


def _files_in(folder: Path, skipped: set[Path]) -> Iterator[Path]:
    """Links are followed, so that the copy shares nothing with the original. `skipped` holds resolved folders."""
    if folder.resolve() in skipped:
        return
    try:
        paths = sorted(path for path in folder.iterdir() if not LEFT_OUT.fullmatch(path.name))
    except FileNotFoundError:
        return
    for path in paths:
        if path.is_dir():
            yield from _files_in(path, skipped | {folder.resolve()})
        elif path.is_file() and path.suffix != ".lock":
            yield path


def _copy_file(path: Path, target: Path) -> bool:
    """Keeps the file's time, by which `ingest` knows it. Returns False if the file kept changing."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(TRIES):
        try:
            before = path.stat()
            shutil.copyfile(path, target)
            after = path.stat()
        except FileNotFoundError:  # it was moved away meanwhile
            return True
        target.chmod(before.st_mode | 0o200)
        os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
        if (before.st_size, before.st_mtime_ns) == (after.st_size, after.st_mtime_ns):
            return True
    return False


def _flush(path: Path) -> int:
    """Makes the file outlast a power cut, and returns its size."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    return path.stat().st_size


def _notes(workspace: Workspace, restless: list[Path]) -> Iterator[str]:
    patterns = [pattern for source in workspace.config.sources for pattern in source.paths]
    outside = [pattern for pattern in patterns if not _is_inside(pattern, workspace.folder)]
    if outside:
        yield f"Source files outside the project were not copied: {', '.join(outside)}."
    if restless:
        yield f"These files kept changing, so their copies may end early: {some(restless)}."
    if workspace.mlflow.server:
        yield f"MLflow at {workspace.mlflow.shown_uri} was not copied, and the copy would use it too."
    if os.environ.get(STORE_VARIABLE):
        yield f"Unset {STORE_VARIABLE} before you open the copy, or it will use the original's store."


def _is_inside(pattern: str, folder: Path) -> bool:
    return Path(os.path.abspath(folder / Path(pattern).expanduser())).is_relative_to(folder)
