"""Refuses new rows that would do harm on a scale that no real batch does, unless the user confirms them."""

import json
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from traffic_tfm.errors import InputError, NeedsSettingError, some
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.record.entries import Entry, Read
from traffic_tfm.store.readings import keys

FEW_SEGMENTS = 20  # may always be added
FEW_ROWS = 5  # may always be overwritten


class RefusedError(InputError):
    """The files in `Staging.problems` were refused while the commit was being written, so it did not land."""


class Guards:
    """One block's checks. `see` each slice, and then `check`."""

    def __init__(self, known_ids: "pd.Index[str]", entries: Mapping[int, Entry], staging: Staging, is_on: bool) -> None:
        """`entries` describes the stored sources, by number."""
        self._known_ids = known_ids
        self._entries = entries
        self._is_on = is_on
        self._has_constants = any(file.constants for file in staging.files)
        self._is_unknown: np.ndarray | None = None  # by segment code
        self._unknown: list[pd.DataFrame] = []  # distinct pairs of `file` and `segment_id`
        self._overwritten: Counter[tuple[int, int]] = Counter()  # by the later source and the earlier

    def see(self, rows: pd.DataFrame, stored: pd.DataFrame, measure: str) -> None:
        if self._is_on and len(self._known_ids):
            if self._is_unknown is None:
                self._is_unknown = self._known_ids.get_indexer(rows["segment_id"].cat.categories) < 0
            unknown = rows[["file", "segment_id"]][self._is_unknown[rows["segment_id"].cat.codes]]
            self._unknown.append(unknown.drop_duplicates())
        if self._is_on and self._has_constants and (len(stored) or rows["file"].nunique() > 1):
            both = pd.concat([stored.filter(["key", "source", "batch", measure]), rows.assign(key=keys(rows))])
            both = both.loc[both["key"].duplicated(keep=False), ["key", "source", "batch", measure]]
            both = both.sort_values(["key", "batch"]).assign(earlier=lambda both: both["source"].shift())
            is_overwriting = (both["key"].diff() == 0) & (both[measure].diff().abs() > 0)
            self._overwritten.update(both[is_overwriting].value_counts(["source", "earlier"]).to_dict())

    def check(self, staging: Staging, reads: Mapping[int, Read], row_counts: "pd.Series[int]") -> None:
        problems = self._multiplying(reads) | self._of_another_site(staging, reads, row_counts)
        if problems:
            staging.problems.update(problems)
            raise RefusedError(str(next(iter(problems.values()))))

    def _multiplying(self, reads: Mapping[int, Read]) -> dict[int, InputError]:
        if not self._unknown:
            return {}
        unknown = pd.concat(self._unknown)
        ids = unknown["segment_id"].unique()
        if len(ids) <= max(len(self._known_ids), FEW_SEGMENTS):
            return {}
        return {
            int(file): NeedsSettingError(
                f"{reads[file].entry.name} has new segment ids, such as {some(ids, 3)}. This batch would add "
                f"{len(ids):,} to the project's {len(self._known_ids):,}. Check that the ids are the right ones.",
                setting="If so, run `traffic-tfm ingest --confirm`.",
                change="If so, send it again with confirm=true.",
            )
            for file in unknown["file"].unique()
        }

    def _of_another_site(
        self, staging: Staging, reads: Mapping[int, Read], row_counts: "pd.Series[int]"
    ) -> dict[int, InputError]:
        """A file that overwrites another, and differs from it in a column that nothing reads, is no correction."""
        files = {read.entry.source: file for file, read in reads.items()}

        def name_and_constants(source: int) -> tuple[str, dict[str, str]]:
            if source in files:
                return reads[files[source]].entry.name, staging.files[files[source]].constants
            entry = self._entries.get(source)
            return (entry.name, json.loads(entry.constants or "{}")) if entry else ("", {})

        problems: dict[int, InputError] = {}
        for (later, earlier), count in self._overwritten.items():
            if later not in files or later == earlier or count <= max(FEW_ROWS, row_counts.get(files[later], 0) / 2):
                continue
            (name, own), (other_name, other) = name_and_constants(later), name_and_constants(int(earlier))
            if column := next((column for column in own if other.get(column, own[column]) != own[column]), None):
                problems[files[later]] = NeedsSettingError(
                    f"{name} would overwrite {count:,} readings of {other_name}, though its column {column!r} says "
                    f"{own[column]!r} and not {other[column]!r}.",
                    setting="If that is another site, add the column to `segment_id`. If these are corrections, run "
                    "`traffic-tfm ingest --confirm`.",
                    change="If that is another site, make it part of `segment_id`. If these are corrections, send "
                    "them again with confirm=true.",
                )
        return problems
