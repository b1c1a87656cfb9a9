"""Proposes `segment_id`, `site` and `lane`: the columns that, with the time, tell readings apart."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path

import pandas as pd

from traffic_tfm.errors import some
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.names import WEATHER, id_rank, means, named
from traffic_tfm.ingest.proposal.sample import Sample, sample_of


@dataclass(frozen=True)
class IdFinder:
    sample: Sample
    paths: list[Path]
    time: list[str]  # columns
    readings: list[str]  # columns
    known_ids: Collection[str]  # the values that the segments file holds

    def propose(self, block: Block) -> None:
        sample = self.sample
        taken = (*self.time, *self.readings, *sample.dates)
        unused = [
            c for c in sample.columns if c not in taken and not means(c, *WEATHER, "latitude", "longitude", "geometry")
        ]
        tidy = [c for c in unused if plain(c) == "segment_id"]
        repeating = [c for c in unused if 0 < len(sample.distinct(c)) <= max(len(self._rows) / 2, 1)]
        directions = named(repeating, "direction")[:1]
        lanes = named(repeating, "lane")[:1]
        parts = directions + [c for c in lanes if c not in directions]
        sites = [c for c in repeating if c not in parts and (id_rank(c) or not sample.is_number(c))]
        sites = tidy or sorted(sites, key=self._rank, reverse=True)

        # The id is the first column, or pair of columns, with which few rows share a time.
        keys = [[site] for site in sites] + [list(pair) for pair in combinations(sites[:5], 2)]
        if not tidy and self._share_repeated(parts) < 0.1:
            # One site at a time. A column that is not named like an id could as well describe the moment.
            keys = [[c] for c in sites if id_rank(c) and self._runs_in_blocks(c)][:1] or [[]]
        ids = next((key for key in keys if self._share_repeated(key + parts) < 0.1), tidy or None)
        if ids is None:
            block.ask(
                "segment_id", "column", f"the column, or list of columns, that names a segment: {some(unused, 15)}"
            )
            return
        # A file that shows one direction or lane may be followed by files for the others.
        ids = ids + [c for c in directions if self._varies(c, ids) or (len(sample.distinct(c)) == 1 and not tidy)]
        if not ids:
            self._single_site(block)
        elif ids != tidy:
            block.set("segment_id", ids, "joined with _" if len(ids) > 1 else "")
        lane = [c for c in lanes if c not in ids and (self._varies(c, ids + self.time) or plain(c) == "lane")]
        block.set("lane", lane, "lanes are summed to their segment")

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The sample's rows, without copies of a reading that differ only in, say, the weather beside it."""
        telling = [c for c in self.sample.columns if id_rank(c) or means(c, "lane", "direction")]
        return self.sample.frame.drop_duplicates([*self.time, *self.readings, *telling] if self.readings else None)

    def _rank(self, column: str) -> tuple[bool, int]:
        return bool(self.sample.distinct(column).isin(self.known_ids).mean() > 0.5), id_rank(column)

    def _share_repeated(self, columns: list[str]) -> float:
        """Returns the share of rows whose time and `columns` equal an earlier row's."""
        return float(self._rows.duplicated(self.time + columns).mean()) if self.time and len(self._rows) else 0.0

    def _varies(self, column: str, within: list[str]) -> bool:
        """Says whether `column` has several values among rows that agree in the columns `within`."""
        rows = self._rows[self._rows[column].astype("str") != column].drop_duplicates([*within, column])
        return bool(rows.duplicated(within).any()) if within else len(rows) > 1

    def _runs_in_blocks(self, column: str) -> bool:
        """An id stays the same until a site's rows end; a code for the weather or the kind of day comes back."""
        codes = pd.Series(pd.factorize(self._rows[column])[0])
        return bool(means(column, "site") or (codes.diff() != 0).sum() <= 2 * codes.nunique())

    def _single_site(self, block: Block) -> None:
        name = re.sub(r"(\.\w+)+$", "", self.paths[0].name)
        if len(self.paths) == 1:
            block.set("site", name, "one site, with no id column; any name will do")
        elif self.time and self._shares_stamps(sample_of(self.paths[1])):
            block.set("site", "{file}", "the files cover the same times, so each is a site, named after its file")
        else:
            block.ask("site", name, 'if all the files are of one site; "{file}" if each is a site of its own')

    def _shares_stamps(self, other: Sample) -> bool:
        """Says whether another file has other readings for the same times. Equal readings would be a copy."""
        if not set(self.time) <= set(other.columns):
            return False
        stamps = pd.MultiIndex.from_frame(self.sample.frame[self.time].astype("str"))
        other_stamps = pd.MultiIndex.from_frame(other.frame[self.time].astype("str"))
        readings = self.sample.frame.head(50)[self.readings].astype("str")
        other_readings = other.frame.head(50).filter(self.readings).astype("str")
        return bool(stamps.isin(other_stamps).mean() > 0.5) and not readings.equals(other_readings)
