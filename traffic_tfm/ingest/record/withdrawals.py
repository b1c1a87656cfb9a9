"""Takes back the earlier rows that one block's files no longer stand by, and records the files as read."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from traffic_tfm.errors import some
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.record import mending
from traffic_tfm.ingest.record.entries import Entry, Read, record
from traffic_tfm.instants import as_times
from traffic_tfm.store.commit import Commit
from traffic_tfm.task import MEASURES

PLACE = ["source", "segment_id", "start"]


class Withdrawals:
    """Its `note_` methods take rows with the number of their `file`. Then call `decide`, and last `record`."""

    def __init__(self, commit: Commit, reads: dict[int, Read]) -> None:
        self._commit = commit
        self._reads = reads
        # By file: the rows that it held when it was last read are those from batch `since` on, within this span.
        self._held = pd.DataFrame(
            [
                (file, read.how, before.since, before.first.timestamp(), before.last.timestamp())
                for file, read in reads.items()
                if (before := read.before) and before.first and before.last and read.how in ("grown", "edited", "again")
            ],
            columns=["file", "how", "since", "first", "last"],
        ).set_index("file")
        self._missing: list[pd.DataFrame] = []
        self._content: list[pd.DataFrame] = []
        self._rewritten: list[pd.DataFrame] = []
        self._taken_back: list[pd.DataFrame] = []
        self._begins_anew: set[int] = set()  # the files that hold a batch with nothing of the one before
        self.left_behind: dict[int, str] = {}  # by file: a note on the rows that it lacks and that stay
        self.counts: Counter[str] = Counter()  # by file name, the rows that were withdrawn
        self.notes: list[str] = []

    def earlier_span(self) -> tuple[float, float] | None:
        """In seconds, of all that the files held before."""
        return (self._held["first"].min(), self._held["last"].max() + 1) if len(self._held) else None

    def note_missing(self, earlier: pd.DataFrame, is_known: bool = False) -> None:
        """Takes earlier rows that their file lacks now or, with `is_known`, has with fewer measures."""
        held = self._held.reindex(earlier["file"]).set_axis(earlier.index)
        was_held = (earlier["batch"] >= held["since"]) & earlier["start"].between(held["first"], held["last"])
        replaced = earlier["file"][was_held & (held["how"] == "again")].value_counts()
        for file, count in zip(replaced.index, replaced, strict=True):
            self.counts[self._reads[file].entry.name] += count
        missing = earlier[was_held & (held["how"] != "again")]
        if len(missing):
            self._missing.append(_with_value(missing, ["file", *PLACE]).assign(is_known=is_known))

    def note_rewritten(self, earlier: pd.DataFrame) -> None:
        """Takes earlier rows whose file now gives them another interval."""
        is_replaced_anyway = earlier["file"].isin(self._held.index[self._held["how"] == "again"])
        self._rewritten.append(earlier[~is_replaced_anyway][PLACE].astype({"segment_id": "str"}))

    def note_content(self, rows: pd.DataFrame) -> None:
        """Takes the rows that the files hold now, with the marks that `mending.withdrawn` needs."""
        edited = rows[rows["file"].isin(self._held.index[self._held["how"] == "edited"])]
        marks = ["is_known", "is_equal", "has_same_measure"]
        self._content.append(_with_value(edited, ["file", "segment_id", "start", *marks]))

    def decide(self, staging: Staging, has_overwritten: Callable[[pd.DataFrame], bool]) -> None:
        """`has_overwritten` says whether most of some earlier rows lie where another source has a reading too."""
        contents = dict(list(pd.concat(self._content).groupby("file"))) if self._content else {}
        by_file = list(pd.concat(self._missing, ignore_index=True).groupby("file")) if self._missing else []
        for number, missing in by_file:
            file = int(str(number))
            read, content = self._reads[file], contents.get(file)
            is_withdrawn = pd.Series(read.how == "grown", missing.index)
            if read.how == "edited" and content is not None:
                is_withdrawn = mending.withdrawn(missing, content, read.entry.has_history, read.is_polled)
                if not (read.entry.has_history or read.is_polled) and mending.is_same_but_later(missing, content):
                    is_withdrawn |= mending.is_far_later(missing, content) or has_overwritten(missing)
            is_withdrawn |= staging.are_blank(file, missing)
            if is_withdrawn.any():
                self._taken_back.append(missing[is_withdrawn][PLACE])
                self.counts[read.entry.name] += int(is_withdrawn.sum())
                self.notes.append(f"{read.entry.name} no longer has {_described(missing[is_withdrawn])}.")
            if not is_withdrawn.all():
                self.left_behind[file] = _described(missing[~is_withdrawn])
                stays_inside = content is None or missing["start"][~is_withdrawn].max() >= content["start"].min()
                if stays_inside and (content is None or 2 * content["is_known"].sum() < len(content)):
                    self._begins_anew.add(file)
        self._withdraw(pd.concat([*self._taken_back, *self._rewritten, pd.DataFrame(columns=PLACE)]))

    def with_intervals_revised(self, revised: pd.DataFrame) -> pd.DataFrame:
        """Takes the stored rows whose interval has come to light. Withdraws them, and returns them to be appended."""
        if revised.empty:
            return pd.DataFrame({"start": []})
        revised = revised.astype({"segment_id": "str", "source": np.int64})
        places = revised.assign(start=revised["stored_start"])[PLACE]
        gone = pd.concat([*self._taken_back, *self._rewritten, places[:0]])
        is_live = ~pd.MultiIndex.from_frame(places).isin(pd.MultiIndex.from_frame(gone))
        self._withdraw(places[is_live])
        return revised[is_live]

    def record(self, spans: pd.DataFrame, staging: Staging) -> None:
        """`spans` has each file's `first` and `last` start in seconds, and its number of `rows`."""
        entries = []
        for file, read in self._reads.items():
            entry = self._described_entry(file, read, staging)
            if file in spans.index:
                first, last = as_times(spans.loc[file, ["first", "last"]])
                entry = replace(entry, first=first, last=last, rows=int(spans["rows"][file]))
            if file in self.left_behind and not (read.entry.has_history or read.is_polled):
                self.notes.append(
                    f"{entry.name} has moved on, so it no longer has {self.left_behind[file]}. These stay stored. "
                    "If they were wrong, take them out with `traffic-tfm exclude`."
                )
            entries.append(entry)
        record(self._commit, entries)
        self._replace_those_read_again()
        self._replace_those_archived(entries)

    def _described_entry(self, file: int, read: Read, staging: Staging) -> Entry:
        staged = staging.files[file]
        return replace(
            read.entry,
            zone=(staging.source.timezone or staging.config.timezone) if staged.has_local_stamps else None,
            constants=json.dumps(staged.constants) if staged.constants else None,
            is_shared=staged.is_shared or read.how == "added",
            has_history=read.entry.has_history or file in self.left_behind or read.how == "added",
            since=read.entry.batch if file in self._begins_anew else read.entry.since,
        )

    def _replace_those_read_again(self) -> None:
        rules: list[dict[str, object]] = []
        for read in self._reads.values():
            if read.how == "again" and (before := read.before):
                if not before.has_history:
                    rules.append({"source": before.source, "since": 0})
                elif before.first and before.last:
                    end = before.last + pd.Timedelta(seconds=1)
                    rules.append({"source": before.source, "since": before.since, "start": before.first, "end": end})
        self._commit.replace_sources(pd.DataFrame(rules, columns=["source", "since", "start", "end"]))

    def _replace_those_archived(self, entries: list[Entry]) -> None:
        """An archived copy that is mended, or read with new settings, replaces what the feed's file held then."""
        rules = []
        for entry, read in zip(entries, self._reads.values(), strict=True):
            if not ((old := read.archives) and old.first and old.last and entry.first and entry.last):
                continue
            first, last = old.first, old.last
            if entry.digest != old.digest:
                first, last = max(first, entry.first), min(last, entry.last)
            if first <= last:
                rules.append((old.source, old.since, first, last + pd.Timedelta(seconds=1)))
                self.notes.append(f"{entry.name} takes the place of the rows that {old.name} held for its period.")
        self._commit.replace_sources(pd.DataFrame(rules, columns=["source", "since", "start", "end"]))

    def _withdraw(self, places: pd.DataFrame) -> None:
        start = places["start"].to_numpy(np.int64)
        self._commit.amend("withdrawn", places.assign(start=as_times(start), end=as_times(start + 1)))


def _with_value(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Keeps `columns`, with ids as text, and adds `value`: one number that stands for the row's measures."""
    return rows[columns].astype({"segment_id": "str"}).assign(value=rows.filter(MEASURES).sum(axis=1))


def _described(rows: pd.DataFrame) -> str:
    first, last = (f"{time:%Y-%m-%d %H:%M}" for time in as_times([rows["start"].min(), rows["start"].max()]))
    span = f"at {first}" if first == last else f"from {first} to {last}"
    return f"{len(rows):,} of its readings, of {some(rows['segment_id'].unique(), 3)}, {span} UTC"
