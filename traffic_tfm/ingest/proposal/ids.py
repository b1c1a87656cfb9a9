"""Proposes `segment_id`, `site` and `lane`: the columns that, with the time, tell readings apart."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from traffic_tfm.errors import some
from traffic_tfm.ingest.formats.tables import name_key, plain
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.names import WEATHER, WORDS, id_rank, means, named
from traffic_tfm.ingest.proposal.sample import FILE, Sample
from traffic_tfm.ingest.readings.titles import FROM_PATH, filled_in, labelled_cells

FEW = 0.1  # the share of rows that may repeat another's id and time
SNAPSHOT_S = 600


@dataclass(frozen=True)
class IdFinder:
    sample: Sample
    time: list[str]  # columns
    readings: list[str]  # columns
    known_ids: Collection[str]  # the values that the segments file holds

    def propose(self, block: Block) -> None:
        sample = self.sample
        tidy = [c for c in self._unused if name_key(c) == "segmentid"]
        repeating = [c for c in self._unused if sample.repeats(c) or self._lists_sensors_once(c)]
        classes = [c for c in repeating if self._is_class(c)]
        lanes = named(repeating, "lane")[:1]
        directions = named(repeating, "direction")[:1]
        sites = [c for c in repeating if c not in (*classes, *lanes, *directions)]
        sites = tidy or sorted(
            (c for c in sites if id_rank(c) or not sample.is_number(c)), key=self._rank, reverse=True
        )

        # The id is the first column, or pair of columns, with which few rows of a file share a time.
        parts = list(dict.fromkeys([*directions, *lanes, *classes[:1]]))
        channels = named(repeating, "channel")[:1]
        keys = [[site] for site in sites] + [list(pair) for pair in combinations(sites[:5], 2)]
        keys += [list(dict.fromkeys([*sites[:count], channel])) for channel in channels for count in (1, 0)]
        if block.answers.get("layout") == "row-per-vehicle":
            ids = [c for c in sites if id_rank(c) and sample.repeats(c)][:1] + (directions or channels)
            self._set_ids(block, ids, [])
            return
        if not tidy and self._share_repeated([FILE, *parts]) < FEW:
            # One site at a time. A column that is not named like an id could as well describe the moment.
            has_own_stamps = bool(self.time) and sample.has_uneven_seconds(self.time)
            named_ids = [c for c in sites if id_rank(c)]
            keys = [[c] for c in named_ids if means(c, "site") or has_own_stamps or sample.runs_in_blocks(c)][:1] or [
                []
            ]
        key = next((key for key in keys if self._share_repeated([FILE, *key, *parts]) < FEW), tidy or None)
        if key is None:
            question = f"the column, or list of columns, that names a segment: {some(self._unused, 15)}"
            block.ask("segment_id", "column", question)
            return
        # A file that shows one direction or lane may be followed by files for the others.
        ids = key + [c for c in directions if self._varies(c, key) or (len(sample.distinct(c)) == 1 and not tidy)]
        summed = [c for c in parts if c not in ids and (self._varies(c, ids + self.time) or plain(c) == "lane")]
        summed = [c for c in summed if c not in directions]
        self._set_ids(block, ids + summed[:-1], summed[-1:])

    def _set_ids(self, block: Block, ids: list[str], lane: list[str]) -> None:
        """Sets `ids`, and adds what tells the files apart where their rows would overwrite each other."""
        is_tidy = [name_key(c) for c in ids[:1]] == ["segmentid"]
        by_file = [c for c in self._unused if c not in ids + lane and len(self.sample.distinct(c))]
        by_file = sorted((c for c in by_file if not self._varies(c, [FILE])), key=self._rank, reverse=True)
        if not is_tidy and self._files_collide(ids + lane):
            ids = [c for c in by_file if not self._files_collide([c, *ids, *lane])][:1] + ids
        elif not is_tidy and ids and self._is_local(ids[0]):
            ids = [c for c in by_file if id_rank(c) >= id_rank(ids[0]) > 0 or means(c, "site")][:1] + ids
        if not (is_tidy and len(ids) == 1):
            block.set("segment_id", ids, "joined with _" if len(ids) > 1 else "")
        if not is_tidy:
            self.propose_site(block, ids + lane, ids)
        block.set("lane", lane, "its rows are summed to their segment")

    def propose_site(self, block: Block, key: list[str], naming: list[str]) -> None:
        """Proposes `site` where the columns `naming` do not name one, or files differ for the same `key` and times."""
        table = self.sample.table
        labels = named(labelled_cells(table), "site")
        each = "{sheet}" if block.answers.get("sheet") == "*" else self._part_of_path(key)
        name = re.sub(r"(\.\w+)+$", "", table.name)
        collide = self._files_collide(key)
        are_parts = all(means(column, "direction", "heading", "channel") for column in naming)
        is_needed = not naming or (are_parts and bool(labels))
        if collide and not is_needed:
            block.ask("site", each, "the files cover the same ids and times; delete this if later ones correct them")
        elif not is_needed:
            return
        elif labels and (not collide or len({labelled_cells(t).get(labels[0]) for t in self.sample.tables}) > 1):
            block.set("site", f"{{{labels[0]}}}", "as the cell above the header names it")
        elif collide:
            block.set("site", each, "they cover the same times, so each is a site and gives it its name")
        elif len(self.sample.tables) == 1:
            block.set("site", name, "one site, with no id column; any name will do")
        else:
            block.ask("site", name, f'if all the files are of one site; "{each}" if each is a site of its own')

    def _part_of_path(self, key: list[str]) -> str:
        """Returns the first label for a part of the files' paths that keeps their rows apart."""
        for label in FROM_PATH:
            names = np.array([filled_in(label, table) for table in self.sample.alike])
            sites = self._rows[[FILE, *self.time, *key]].drop_duplicates()
            sites[FILE] = names[sites[FILE]]
            is_plain_name = label == FROM_PATH[0] and names[0] == filled_in("{file}", self.sample.table)
            if len(set(names)) > 1 and all(names) and sites.duplicated().mean() < FEW:
                return "{file}" if is_plain_name else label
        return "{file}"

    @cached_property
    def _unused(self) -> list[str]:
        taken = {*self.time, *self.readings, *self.sample.dates}
        columns = [c for c in self.sample.columns if c not in taken and not self.sample.is_serial(c)]
        return [c for c in columns if not means(c, *WEATHER, "latitude", "longitude", "geometry")]

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The sample's rows, without copies of a reading that differ only in, say, the weather beside it."""
        telling = [c for c in self._unused if id_rank(c) or means(c, "lane", "direction", "channel", "class")]
        return self.sample.frame.drop_duplicates([*self.time, *self.readings, *telling] if self.readings else None)

    def _rank(self, column: str) -> tuple[bool, int]:
        return bool(self.sample.distinct(column).isin(self.known_ids).mean() > 0.5), id_rank(column)

    def _is_class(self, column: str) -> bool:
        names_vehicles = (
            self.sample.distinct(column)[:50].str.fullmatch(f"(?i)({WORDS['vehicle']})( goods)?( vehicles?)?").sum() > 1
        )
        return bool(named([column], "class", exactly=True) or names_vehicles)

    def _is_local(self, column: str) -> bool:
        """Says whether ids such as 1, 2 or D3 could as well occur at another site."""
        is_part = means(column, "channel", "detector")
        return is_part and self.sample.looks_like(column, r"\D*\d{0,2}") and not self._rank(column)[0]

    def _lists_sensors_once(self, column: str) -> bool:
        """Says whether a column is an id in a snapshot, where no id has the time to come again."""
        return bool(id_rank(column) and self.time and np.ptp(self.sample.seconds(self.time)) < SNAPSHOT_S)

    def _share_repeated(self, columns: list[str]) -> float:
        """Returns the share of rows whose time and `columns` equal an earlier row's."""
        return float(self._rows.duplicated(self.time + columns).mean()) if self.time and len(self._rows) else 0.0

    def _files_collide(self, columns: list[str]) -> bool:
        """Says whether many rows share their minute and `columns` with other readings in another file."""
        if not self.time or self._rows[FILE].nunique() < 2:
            return False
        minutes = pd.Series(self.sample.seconds(self.time) // 60, self.sample.frame.index)
        rows = self._rows[[FILE, *columns]].assign(**{"\0minute": minutes}).drop_duplicates()
        return bool(rows.drop(columns=FILE).duplicated().mean() > 2 * FEW)

    def _varies(self, column: str, within: list[str]) -> bool:
        """Says whether `column` has several values among rows that agree in the columns `within`."""
        rows = self._rows[self._rows[column] != column].drop_duplicates([*within, column])
        return bool(rows.duplicated(within).any()) if within else len(rows) > 1
