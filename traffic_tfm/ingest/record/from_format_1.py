"""Gives the rows of a format 1 store their sources. It changes no reading, and lands whole or not at all.

Format 1 recorded only which files went into each commit. The files that are still there are read once more to see
which rows are theirs, and those rows are appended again, with their source, in place of the commit.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from traffic_tfm.errors import InputError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.readings.layouts import open_readings
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.readings.zones import zones_in_project
from traffic_tfm.ingest.record.catalog import Key, Listed, digests, size_and_time
from traffic_tfm.ingest.record.entries import Entry, record
from traffic_tfm.progress import say
from traffic_tfm.store.digests import meaning_digest
from traffic_tfm.store.format_1 import NO_COMMIT
from traffic_tfm.store.readings import keys
from traffic_tfm.store.rows import WHOLE_ROW, scan_between, sql_between
from traffic_tfm.workspace import Workspace

READ_AGAIN = "format 1"  # in place of a digest of settings
OTHER_MEANING = "unknown"


def is_pending(workspace: Workspace) -> bool:
    readings = workspace.store.readings
    if not readings.stored.has_format_1(readings.sequence()):
        return False
    return readings.sources.read(f"kind = 'file' AND sequence <= {readings.sequence()} LIMIT 1").empty


class Migration:
    """The caller holds the store's lock."""

    def __init__(self, workspace: Workspace, listed: Sequence[Listed], scratch: Path) -> None:
        self._workspace = workspace
        self._stored = workspace.store.readings.stored
        self._scratch = Scratch(scratch)
        self._commit = workspace.store.readings.begin()
        self._before = self._commit.sequence - 1
        self._reads = self._stored.format_1.reads.assign(block=0)
        self._meanings = self._stored.format_1.meanings()
        # A file that two blocks list has a record for each, which its settings tell apart.
        twice = {file.key[0] for file in listed if file.key[1]}
        of_twice = self._reads[self._reads["path"].isin(twice)]
        self._reads.loc[of_twice.index, "block"] = of_twice.groupby("path")["settings"].transform(_numbered)
        self._by_file = dict(list(self._reads.groupby(["path", "block"])))
        self._present = [file for file in listed if file.key in self._by_file]
        self._entries = {file.key: self._entry(file.key, self._commit.new_batch()) for file in self._present}
        self._edited = {file.key for file in self._present if not self._holds_its_rows(file)}
        self._spans: list[pd.DataFrame] = []

    def run(self) -> None:
        say("Bringing the store to format 2. This happens once, and reads the files again.")
        files_by_commit: dict[int, dict[Key, None]] = defaultdict(dict)
        for commit, name, block in self._reads[["sequence", "path", "block"]].to_numpy():
            files_by_commit[commit][name, block] = None
        files_by_commit.pop(NO_COMMIT, None)
        owners: dict[int, int] = {}  # by commit, the source of the rows that no file is seen to hold
        gone: list[Entry] = []
        pairs = []
        for commit, files in files_by_commit.items():
            present = [key for key in files if key in self._entries]
            absent = [key for key in files if key not in self._entries]
            moved_on = [key for key in present if commit < self._entries[key].since]
            edited = [key for key in present if key in self._edited and key not in moved_on]
            is_shared = len(absent + moved_on + edited) > 1
            for place, key in enumerate(absent):
                gone.append(
                    replace(self._entry(key, self._commit.new_batch() if place else commit), is_shared=is_shared)
                )
            for key in moved_on + edited if is_shared else []:
                self._entries[key] = replace(self._entries[key], is_shared=True)
            if present:
                owners[commit] = commit if absent else self._entries[(moved_on + edited + present)[0]].source
                pairs += [(commit, self._entries[key].source) for key in present]
        self._commit.land(self._relabelled(owners, pd.DataFrame(pairs, columns=["source", "owner"]), gone))

    def _relabelled(self, owners: dict[int, int], pairs: pd.DataFrame, others: list[Entry]) -> Iterator[pd.DataFrame]:
        """Yields the rows of the commits in `owners`. `pairs` gives each commit's present files, as `owner`."""
        for block in self._workspace.config.observations:
            files = [file for file in self._present if file.source is block]
            sources = np.array([self._entries[file.key].source for file in files], np.int64)
            commits = pairs["source"][pairs["owner"].isin(sources)].unique().tolist()
            outside = pc.scalar(True)
            for rows in self._staged(files) if commits else ():
                span = rows["start"].min(), rows["start"].max() + 1
                outside &= ~scan_between(*span)
                where = f"coalesce(source, sequence) IN ({', '.join(map(str, commits))}) AND {sql_between(*span)}"
                earlier = self._stored.query(WHOLE_ROW, where, self._before, with_excluded=True)
                ids = earlier["segment_id"].cat.set_categories(rows["segment_id"].cat.categories)
                places = pd.DataFrame({"key": keys(earlier.assign(segment_id=ids)), "source": earlier["source"]})
                held = pd.DataFrame({"key": keys(rows), "owner": sources[rows["file"]]})
                owner = places.reset_index().merge(held).merge(pairs).groupby("index")["owner"].max()
                yield self._with_sources(earlier, owner.reindex(earlier.index).fillna(earlier["source"].map(owners)))
            for earlier in self._stored.scan_sources(commits, outside, self._before) if commits else ():
                yield self._with_sources(earlier, earlier["source"].map(owners))
        self._commit.replace_sources(pd.DataFrame({"source": list(owners), "since": 0, "start": pd.NaT}))
        record(self._commit, self._with_spans(others))

    def _staged(self, files: list[Listed]) -> Iterator[pd.DataFrame]:
        """Yields the files' rows. A file that today's rules read otherwise is marked to be read again."""
        config, source = self._workspace.config, files[0].source
        zones = zones_in_project(self._workspace.folder, config, source, [file.path for file in files])
        staging = Staging(source, config, self._scratch, Findings(), segment_zones=zones)
        for file in files:
            try:
                staging.read(open_readings(file.path, source) if file.path.stat().st_size else [])
            except InputError:
                if file.key not in self._edited:
                    raise
                staging.read([])  # it keeps its number, and the ingest that follows sets it aside
        staging.settle(strict=False)
        doubtful = set(staging.problems)
        staging.problems.clear()
        for rows in staging.rows():
            doubtful.update(rows["file"][rows["interval_s"] != config.step].unique().tolist())
            yield rows
        for number in doubtful:
            self._entries[files[number].key] = replace(self._entries[files[number].key], settings=READ_AGAIN)

    def _with_sources(self, rows: pd.DataFrame, sources: "pd.Series[float]") -> pd.DataFrame:
        rows = rows.assign(source=sources.astype(np.int32))
        self._spans.append(rows.groupby(["source", "batch"], as_index=False)["start"].agg(["min", "max", "size"]))
        return rows

    def _with_spans(self, others: list[Entry]) -> list[Entry]:
        """Returns all entries with their spans, and adds one for each commit that no file accounts for."""
        by_commit = self._stored.table.query_frame(
            'SELECT sequence, min(time) AS "first", max(time) AS "last", count(*) AS "rows" FROM t '
            f"WHERE batch IS NULL AND {self._stored.sql_live(self._before)} GROUP BY sequence"
        )
        spans = {row.pop("sequence"): row for row in by_commit.to_dict("records")}
        posted = sorted(set(spans) - set(self._reads["sequence"]))
        others = others + [Entry("request", f"request-{number}", "", source=number, batch=number) for number in posted]
        if self._spans:
            moved = pd.concat(self._spans)
            since = moved["source"].map({entry.source: entry.since for entry in self._entries.values()}).fillna(0)
            moved = moved[moved["batch"] >= since].groupby("source").agg({"min": "min", "max": "max", "size": "sum"})
            for source, (first_s, last_s, size) in zip(moved.index, moved.to_numpy().tolist(), strict=True):
                first, last = pd.to_datetime([first_s, last_s], unit="s", utc=True)
                spans[source] = {"first": first, "last": last, "rows": size}
        entries = [*others, *self._entries.values()]
        return [replace(entry, **spans.get(entry.source, {})) for entry in entries]  # type: ignore[arg-type]

    def _entry(self, key: Key, source: int) -> Entry:
        """Describes a file as it was last read."""
        reads = self._by_file[key]
        last = reads.iloc[-1]
        held = {last["digest"]}  # the versions that it has grown from
        for digest, grew_from in reads[["digest", "grew_from"]].to_numpy()[::-1]:
            held |= {grew_from} if digest in held else set()
        commits = reads[reads["sequence"] > NO_COMMIT]
        is_held = commits["digest"].isin(held)
        block = self._meanings.get(last["settings"])
        is_recent = last["settings"] == self._reads["settings"].iloc[-1]
        return Entry(
            *("file", key[0], last["digest"], int(key[1])),
            stat=last["stat"],
            settings=last["settings"],
            meaning=meaning_digest(block) if block else OTHER_MEANING if is_recent else None,
            source=source,
            batch=source,
            since=int(min(commits["sequence"][is_held], default=self._before + 1 if len(commits) else 0)),
            has_history=not is_held.all(),
        )

    def _holds_its_rows(self, file: Listed) -> bool:
        entry = self._entries[file.key]
        return entry.stat == size_and_time(file.path) or entry.digest in digests(file.path, entry.stat)


def _numbered(values: "pd.Series[str]") -> np.ndarray:
    return pd.factorize(values)[0]
