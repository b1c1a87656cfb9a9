"""One Delta table, in a folder or on S3: SQL reads, atomic appends and replacement, and upkeep."""

import math
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import (
    CommitProperties,
    DeltaTable,
    Field,
    PostCommitHookProperties,
    QueryBuilder,
    Schema,
    Transaction,
    WriterProperties,
    write_deltalake,
)
from deltalake.exceptions import CommitFailedError, TableNotFoundError
from deltalake.transaction import AddAction, create_table_with_add_actions
from pyarrow.dataset import ParquetReadOptions
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from traffic_tfm import tidy
from traffic_tfm.errors import InputError, UnavailableError
from traffic_tfm.store.failures import DamagedStoreError, translating_failures
from traffic_tfm.store.fence import confirm_leases
from traffic_tfm.store.folders import Folder
from traffic_tfm.store.inventory import is_lost
from traffic_tfm.store.parquet_files import write_files

FORMAT = 2
DESCRIPTION = f"traffic-tfm store, format {FORMAT}"
# Files that no commit lists are kept this long: a writer may be about to commit them, or a reader to open them.
VACUUM_AFTER_H = 24
SETTINGS = {
    "delta.checkpointInterval": "10",
    "delta.logRetentionDuration": "interval 2 days",
    "delta.deletedFileRetentionDuration": f"interval {VACUUM_AFTER_H} hours",
}
# The types that a column may have if a later format adds it.
SQL_TYPES = {
    pa.float32(): "FLOAT",
    pa.int32(): "INT",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.string(): "VARCHAR",
}
# Given a path, any other mode would write on top of a table that another process has just created.
NEW_TABLE: dict[str, Any] = {"mode": "error", "description": DESCRIPTION, "configuration": SETTINGS}
COMMIT_OPTIONS: dict[str, Any] = {
    "commit_properties": CommitProperties(max_commit_retries=0),  # at a later version, its sequence would be wrong
    "post_commithook_properties": PostCommitHookProperties(cleanup_expired_logs=False),  # `compact` does that
}
CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
COMPRESSION = WriterProperties(compression="ZSTD", compression_level=1)
WRITE_OPTIONS: dict[str, Any] = COMMIT_OPTIONS | {"writer_properties": COMPRESSION}


class ConflictError(UnavailableError):
    """Another writer committed between a read and the write that depended on it."""


def literal(value: str | pd.Timestamp) -> str:
    """A value as SQL."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"to_timestamp_micros({int(value.timestamp()) * 1_000_000})"


def _noting_versions(tables: Sequence["Table"]) -> dict[str, Any]:
    versions = [Transaction(table.name, table.version()) for table in tables if table.version() >= 0]
    return {"commit_properties": CommitProperties(max_commit_retries=0, app_transactions=versions)}


class Table:
    """Writers hold one of the store's locks. Readers need none: they see whole commits only."""

    def __init__(
        self, root: str, name: str, schema: pa.Schema, order: Sequence[str] = (), partitions: Sequence[str] = ()
    ) -> None:
        """`root` is a folder or an s3:// address. Delta keeps no order of rows, so `read` sorts by `order`."""
        self.name = name
        self.uri = f"{root}/{name}"
        self._root = root
        self.schema = schema
        self.generation = 0  # counts how often the folder was replaced, or its log cleaned up
        self.partitions = list(partitions)
        self._order = [(name, "ascending") for name in order]
        self._log = None if root.startswith("s3://") else f"{self.uri}/_delta_log"
        self._may_lack_columns = True  # until the first write
        self._s3_version = -1
        self._s3_checked_at = -math.inf
        self._last_commit = (-1, 0)  # in a folder: its version, and when it was written
        self._delta: DeltaTable | None = None
        self._handle_lock = threading.RLock()

    def version(self, max_age_s: float = 0) -> int:
        """The number of the newest commit, or -1 before the first.

        In a folder this takes microseconds; on S3 an answer is reused for `max_age_s`.
        """
        if self._log is None:
            if time.monotonic() - self._s3_checked_at >= max_age_s:
                with self._handle_lock:
                    delta = self._shared_handle()
                    self._s3_version = delta.version() if delta else -1
                self._s3_checked_at = time.monotonic()
            return self._s3_version
        version, written_ns = self._last_commit
        was_replaced = version >= 0 and self._written_ns(version) != written_ns  # or its log was cleaned up
        if was_replaced:
            version = -1
            self._delta = None
            self.generation += 1
        if version < 0 and os.path.isdir(self._log):
            names = (commit.stem for commit in Path(self._log).glob("*.json"))
            version = max((int(name) for name in names if name.isdigit()), default=-1)
        if version < 0:
            self._refuse_if_lost()
        while version >= 0 and self._written_ns(version + 1):
            version += 1
        if version != self._last_commit[0] or was_replaced:
            self._last_commit = version, self._written_ns(version)
        return version

    def _refuse_if_lost(self) -> None:
        if is_lost(self._root, self.name):
            raise DamagedStoreError(f"The table {self.uri} is missing. Run `traffic-tfm check`.")

    def _written_ns(self, version: int) -> int:
        try:
            return os.stat(f"{self._log}/{version:020}.json").st_mtime_ns
        except FileNotFoundError:
            return 0

    def stamp(self, max_age_s: float = 0) -> tuple[int, int]:
        """A value that changes whenever the rows may have changed."""
        return self.version(max_age_s), self.generation

    def stamp_at_hand(self, max_age_s: float) -> tuple[int, int] | None:
        """The stamp, or None if getting it would take a request to S3."""
        if self._log or time.monotonic() - self._s3_checked_at < max_age_s:
            return self.stamp(math.inf)
        return None

    def query(self, sql: str) -> pa.Table | None:
        """Runs `sql`, in which the table is called `t`. Returns None before the first commit."""
        with self._handle_lock, self._translating_errors():
            delta = self._shared_handle()
            if not delta:
                return None
            absent = self._absent_fields(delta)
            snapshot = QueryBuilder().register("stored" if absent else "t", delta)
        if absent:
            nulls = ", ".join(f"CAST(NULL AS {SQL_TYPES[field.type]}) AS {field.name}" for field in absent)
            sql = f"WITH t AS (SELECT *, {nulls} FROM stored) {sql}"
        with self._translating_errors():
            return pa.table(snapshot.execute(sql).read_all())

    def query_frame(self, sql: str) -> pd.DataFrame:
        """Like `query`, as a frame. Before the first commit it has the table's columns and no rows."""
        result = self.query(sql)
        frame: pd.DataFrame = (self.schema.empty_table() if result is None else result).to_pandas()
        return frame

    def scan(self, columns: list[str], where: pc.Expression) -> Iterator[pa.RecordBatch]:
        """Rows in no order, a row group at a time. Ids stay dictionary-coded: five times as fast as `query`."""
        options = ParquetReadOptions(dictionary_columns=["segment_id"])
        files = SubTreeFileSystem(self.uri, LocalFileSystem()) if self._log else None
        with self._handle_lock, self._translating_errors():
            delta = self._shared_handle()
            if not delta:
                return
            dataset = delta.to_pyarrow_dataset(filesystem=files, parquet_read_options=options)
            schema = pa.schema([*dataset.schema, *self._absent_fields(delta)])
        with self._translating_errors():
            for file in dataset.get_fragments(where):
                for group in file.split_by_row_group(where, schema):
                    rows = group.to_table(schema, columns, where, batch_size=1 << 21, use_threads=False)
                    yield from rows.to_batches()

    def identity(self) -> str:
        """An id that changes when the table is removed and created again."""
        with self._handle_lock:
            delta = self._shared_handle()
            return str(delta.metadata().id) if delta else ""

    def empty(self) -> pd.DataFrame:
        return tidy.empty(self.schema)

    def read(self, where: str = "true") -> pd.DataFrame:
        rows = self.query(f"SELECT * FROM t WHERE {where}")
        rows = self.schema.empty_table() if rows is None else rows.select(self.schema.names).cast(self.schema)
        frame: pd.DataFrame = self._sorted(rows).to_pandas()
        return frame

    def conform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with the columns and types that `read` would return."""
        return tidy.conform(frame, self.schema)

    def append(
        self, frames: Iterator[pd.DataFrame] | pd.DataFrame, after: int | None = None, relies_on: Sequence["Table"] = ()
    ) -> None:
        """Writes all the frames in one commit. Without rows there is no commit.

        With `after`, the commit directly follows that version, or else it raises ConflictError. A commit of several
        frames notes the versions that the tables in `relies_on` have at its end, so that `check` sees if one is lost.
        """
        if isinstance(frames, pd.DataFrame):
            if len(frames):
                self._write(tidy.as_table(frames, self.schema), after, mode="append")
            return
        assert not self.partitions, "A partitioned table takes one frame at a time."
        files = self._write_files(frames)
        if not files:
            return
        schema = Schema.from_arrow(self.schema)
        options = COMMIT_OPTIONS | _noting_versions(relies_on)
        with self._committing(after) as delta:
            if delta:
                assert not self._absent_fields(delta), "Upgrade the table first."
                delta.create_write_transaction([*files], "append", schema, **options)
            else:
                create_table_with_add_actions(self.uri, schema, files, **NEW_TABLE, **options)

    def commit_nothing(self, after: int, relies_on: Sequence["Table"] = ()) -> None:
        """Makes the version after `after`, with no rows."""
        self._write(self.schema.empty_table(), after, mode="append", **_noting_versions(relies_on))

    def version_relied_on(self, other: "Table") -> int:
        """The version of `other` that a commit of this table last noted, or -1."""
        with self._handle_lock, self._translating_errors():
            delta = self._shared_handle()
            version = delta.transaction_version(other.name) if delta else None
        return -1 if version is None else version

    def upgrade(self) -> None:
        """Marks a table of an earlier format, so that earlier releases refuse it, and adds the columns it lacks."""
        with self._handle_lock:
            stored = self._shared_handle()
        if stored and stored.metadata().description != DESCRIPTION:
            with self._committing() as delta:
                if delta:
                    delta.alter.set_table_description(DESCRIPTION, **COMMIT_OPTIONS)
        if stored and self._absent_fields(stored):
            with self._committing() as delta:
                if delta:
                    delta.alter.add_columns(list(map(Field.from_arrow, self._absent_fields(delta))), **COMMIT_OPTIONS)

    def replace(self, frame: pd.DataFrame) -> None:
        """Overwrites the table, but only if the rows differ. It reads every row, so it suits small tables."""
        if not self._sorted(tidy.as_table(frame, self.schema)).to_pandas().equals(self.read()):
            self.overwrite(frame)

    def overwrite(self, frame: pd.DataFrame) -> None:
        self._write(tidy.as_table(frame, self.schema), mode="overwrite")

    def replace_where(self, where: str, frame: pd.DataFrame) -> None:
        self._write(tidy.as_table(frame, self.schema), mode="overwrite", predicate=where)

    def swap(self, frame: pd.DataFrame, version: int) -> None:
        """Replaces every row if the table is still at `version`, and raises ConflictError if not."""
        self._write(tidy.as_table(frame, self.schema), version, mode="overwrite")

    def delete(self, where: str) -> None:
        with self._committing() as delta:
            if delta:
                delta.delete(where, **WRITE_OPTIONS)

    def compact(self, file_bytes: int = 8 << 20) -> int:
        """Merges small files, and removes those that have long been out of use. Returns how many were merged."""
        with self._committing() as delta:
            if not delta:
                return 0
            report = delta.optimize.compact(target_size=file_bytes, max_concurrent_tasks=2, **WRITE_OPTIONS)
        self.vacuum()
        return int(report["numFilesRemoved"])

    def vacuum(self) -> None:
        with self._committing() as delta:
            if delta:
                delta.vacuum(VACUUM_AFTER_H, dry_run=False, full=True)
                delta.cleanup_metadata()
        if self._log:
            for leftover in Path(self.uri).rglob("*#*"):  # killed writers leave these, and Delta's vacuum skips them
                if time.time() - leftover.stat().st_mtime > VACUUM_AFTER_H * 3600:
                    leftover.unlink()

    def _sorted(self, table: pa.Table) -> pa.Table:
        return table.sort_by(self._order) if self._order else table

    def _absent_fields(self, delta: DeltaTable) -> list[pa.Field]:
        """The columns that a table of an earlier format lacks. They read as empty."""
        stored = {field.name for field in delta.schema().fields}
        return [field for field in self.schema if field.name not in stored]

    def _shared_handle(self) -> DeltaTable | None:
        """Brings the readers' handle up to date. The caller must hold `_handle_lock`."""
        with self._translating_errors():
            behind = self._log is None or self.version() != (self._delta.version() if self._delta else -1)
            if behind:
                self._delta = self._new_handle()
        return self._delta

    def _new_handle(self) -> DeltaTable | None:
        try:
            if self._log and self.version() < 0:
                return None
            delta = DeltaTable(self.uri)
        except TableNotFoundError:
            self._refuse_if_lost()
            return None
        match = re.search(r"format (\d+)", delta.metadata().description or "")
        if match and int(match[1]) > FORMAT:
            raise InputError(f"{self.uri} has format {match[1]}, and this release reads {FORMAT}. Upgrade traffic-tfm.")
        return delta

    def _write_files(self, frames: Iterator[pd.DataFrame]) -> list[AddAction]:
        """An error in making a frame is raised as it is, and not as a failure of the store."""
        failures: list[Exception] = []
        # Parquet keeps ids in a dictionary anyway, so spelling them out first would only take time.
        schema = pa.schema(
            field.with_type(CODED_TEXT) if field.name == "segment_id" else field for field in self.schema
        )

        def parts() -> Iterator[pa.Table]:
            try:
                yield from (tidy.as_table(frame, schema) for frame in frames if len(frame))
            except Exception as error:
                failures.append(error)
                raise

        try:
            with self._translating_errors():
                return write_files(Folder(self.uri), parts())
        except UnavailableError as error:
            raise (failures[0] if failures else error) from None

    def _write(self, rows: pa.Table, after: int | None = None, **options: Any) -> None:
        # Writing through an opened table makes an overwrite fail, not drop rows, if another writer got in.
        if after is None and self._may_lack_columns:
            with self._handle_lock:
                stored = self._shared_handle()
            if stored and self._absent_fields(stored):
                self.upgrade()
            self._may_lack_columns = False
        with self._committing(after) as delta:
            options = WRITE_OPTIONS | (options if delta else NEW_TABLE)
            write_deltalake(delta or self.uri, rows, partition_by=self.partitions or None, **options)

    @contextmanager
    def _committing(self, after: int | None = None) -> Iterator[DeltaTable | None]:
        """Every commit is made inside this, through the handle that it yields. That is None before the first commit.

        Leases are confirmed after the handle is opened. So if a writer takes one over later and commits first, the
        commit here fails. Only a compaction does not: Delta moves it to the next version.
        """
        with self._translating_errors():
            delta = self._new_handle()
            confirm_leases()
            if after not in (None, delta.version() if delta else -1):
                raise CommitFailedError
            try:
                yield delta
            except Exception:
                if not delta and self._new_handle():  # another writer has created the table
                    raise CommitFailedError from None
                raise
        self._s3_checked_at = -math.inf  # so that this process sees its own write at once

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        with translating_failures(self.uri):
            try:
                yield
            except CommitFailedError:
                raise ConflictError(f"Another process wrote to {self.uri} at the same moment. Try again.") from None
