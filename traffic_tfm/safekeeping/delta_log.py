"""Reads and restarts a Delta table's log as plain files, because Delta itself opens no log that is damaged."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from traffic_tfm.store.folders import Folder
from traffic_tfm.store.inventory import LOG
from traffic_tfm.store.tables import Table

POINTER = f"{LOG}/_last_checkpoint"
# What decoding can raise. Files are read before that, so that one which is out of reach does not pass for damaged.
UNREADABLE = (OSError, ValueError, LookupError, TypeError, OverflowError, NotImplementedError)

Action = dict[str, Any]


def commit_path(version: int) -> str:
    return f"{LOG}/{version:020}.json"


def checkpoint_path(version: int) -> str:
    return f"{LOG}/{version:020}.checkpoint.parquet"


@dataclass(frozen=True)
class Listing:
    """The versions that have a file in a table's log."""

    commits: set[int]
    checkpoints: set[int]

    @classmethod
    def of(cls, folder: Folder) -> "Listing":
        names = "\n".join(folder.names(LOG))
        commits = re.findall(r"(?m)^(\d{20})\.json$", names)
        checkpoints = re.findall(r"(?m)^(\d{20})\.checkpoint\.parquet$", names)
        return cls(set(map(int, commits)), set(map(int, checkpoints)))

    @property
    def version(self) -> int:
        return max(self.commits | self.checkpoints, default=-1)


@dataclass
class Log:
    """All that can still be read of a table's log. Data files are named by their path in the table's folder."""

    version: int  # the highest of which there is any trace
    files: dict[str, Action] = field(default_factory=dict)  # those in use, each with the action that added it
    merged: set[str] = field(default_factory=set)  # files whose rows a compaction has copied to a larger one
    deleted: set[str] = field(default_factory=set)  # files whose rows were deleted or replaced
    faults: dict[str, str] = field(default_factory=dict)  # by file of the log, what is wrong with it
    lost_commits: list[int] = field(default_factory=list)  # those without which `files` may be wrong


def read_log(folder: Folder) -> Log:
    """It is safe beside a writer, whose later commits are left out."""
    pointed_at = _pointed_at(folder)
    log = Log(max(Listing.of(folder).version, pointed_at or -1))
    listing = Listing.of(folder)  # the first may have missed a commit that landed while it was made
    if pointed_at == -1:
        log.faults[POINTER] = "unreadable"
    elif pointed_at is not None and pointed_at not in listing.checkpoints:
        log.faults[checkpoint_path(pointed_at)] = "missing"
    start = _start_from_checkpoint(folder, listing, log)
    for version in range(min([start + 1, log.version, *listing.commits]), log.version + 1):
        actions = _read_commit(folder, version, log) if version in listing.commits else None
        if actions:
            _note_removals(actions, log)
            if version > start:
                _apply(actions, log)
        elif version > start:
            log.lost_commits.append(version)
    needed = range(max(min(start + 1, log.version), 0), log.version + 1)
    missing = [version for version in needed if version not in listing.commits]
    if missing:
        others = f", with {len(missing) - 1:,} more" if len(missing) > 1 else ""
        log.faults[commit_path(missing[0])] = f"missing{others}"
    return log


def restart_log(folder: Folder, table: Table, version: int, files: list[Action]) -> None:
    """Makes `version` a checkpoint that lists exactly these files, so that no earlier part of the log is needed."""
    with TemporaryDirectory() as scratch:
        draft = Table(scratch, table.name, table.schema, partitions=table.partitions)
        draft.commit_nothing(-1)
        commit = json.dumps({"commitInfo": {"operation": "REPAIR"}})
        adds = [json.dumps({"add": file}) for file in files]
        Path(draft.uri, commit_path(1)).write_text("\n".join([commit, *adds]))
        DeltaTable(draft.uri).create_checkpoint()
        checkpoint = Path(draft.uri, checkpoint_path(1)).read_bytes()  # it does not say which version it is of
    folder.write(checkpoint_path(version), checkpoint)
    folder.write(commit_path(version), commit.encode())


def _pointed_at(folder: Folder) -> int | None:
    """The version of the checkpoint that readers are sent to: None without a pointer, and -1 if it is unreadable."""
    if not folder.has(POINTER):
        return None
    content = folder.read(POINTER)
    try:
        return int(json.loads(content)["version"])
    except UNREADABLE:
        return -1


def _start_from_checkpoint(folder: Folder, listing: Listing, log: Log) -> int:
    """Takes the files from the newest checkpoint that can be read. Returns its version, or else -1."""
    for version in sorted((version for version in listing.checkpoints if version <= log.version), reverse=True):
        content = folder.read(checkpoint_path(version))
        try:
            actions = pq.ParquetFile(pa.BufferReader(content)).read()
            adds = actions["add"].drop_null().to_pylist(maps_as_pydicts="strict")
            log.files = {unquote(add["path"]): add for add in adds}
            return version
        except UNREADABLE:
            log.faults[checkpoint_path(version)] = "unreadable"
    return -1


def _read_commit(folder: Folder, version: int, log: Log) -> list[Action] | None:
    try:
        content = folder.read(commit_path(version))
    except FileNotFoundError:  # an old commit that was cleaned up a moment ago
        return None
    with suppress(*UNREADABLE):
        actions = [dict(json.loads(line)) for line in content.splitlines()]
        file_actions = [action[kind] for action in actions for kind in ("add", "remove") if kind in action]
        if actions and all("path" in action and "dataChange" in action for action in file_actions):
            return actions
    log.faults[commit_path(version)] = "unreadable"
    return None


def _note_removals(actions: list[Action], log: Log) -> None:
    for removal in (action["remove"] for action in actions if "remove" in action):
        paths = log.deleted if removal["dataChange"] else log.merged
        paths.add(unquote(removal["path"]))


def _apply(actions: list[Action], log: Log) -> None:
    for action in actions:
        options = action.get("commitInfo", {}).get("operationParameters", {})
        if options.get("mode") == "Overwrite" and not options.get("predicate"):
            log.files.clear()  # so no earlier commit matters any more
            log.lost_commits.clear()
    for action in actions:
        if "add" in action:
            log.files[unquote(action["add"]["path"])] = action["add"]
        if "remove" in action:
            log.files.pop(unquote(action["remove"]["path"]), None)
