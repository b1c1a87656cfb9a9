"""The first and last reading of each segment and interval, kept up to date without reading the history again."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from traffic_tfm.errors import UnavailableError
from traffic_tfm.instants import as_seconds, as_times
from traffic_tfm.store.periods import END_OF_TIME_S, Periods
from traffic_tfm.store.rows import StoredRows
from traffic_tfm.store.rules import with_old_ids
from traffic_tfm.store.tables import Table, literal
from traffic_tfm.task import MEASURES
from traffic_tfm.tidy import TIME

KEY = ["segment_id", "interval_s"]
FIRST = [f"first_{measure}" for measure in MEASURES]
LAST = [f"last_{measure}" for measure in MEASURES]
SAVED = pa.schema(
    {"segment_id": pa.string()}
    | dict.fromkeys(FIRST + LAST, TIME)
    | {"sequence": pa.int64(), "basis": pa.string(), "interval_s": pa.int32()}
)
MERGED_EVERY = 30  # row groups


@dataclass(frozen=True)
class _State:
    basis: str  # names the table and the joined segments; if it changes, the rows are computed again
    generation: int  # changes where the folder was replaced while this process ran
    sequence: int
    rows: pd.DataFrame


class FirstAndLast:
    """A process starts from the saved copy, and reads only the commits since. Losing that copy costs only time."""

    def __init__(self, root: str, stored: StoredRows) -> None:
        self.saved = Table(root, "extents", SAVED)
        self._stored = stored
        self._state: _State | None = None

    def at(self, sequence: int) -> pd.DataFrame:
        """KEY, and FIRST and LAST in seconds, with ids as they are stored. The same frame comes back while it holds."""
        return self._at(sequence).rows

    def save(self, sequence: int) -> None:
        """The caller holds the lock of the readings."""
        state = self._at(sequence)
        times = {name: as_times(state.rows[name]) for name in FIRST + LAST}
        self.saved.upgrade()
        self.saved.overwrite(state.rows.assign(**times, sequence=state.sequence, basis=state.basis))
        self.saved.vacuum()

    def drop_if_ahead(self) -> None:
        """Call this before a commit: readings restored from a backup reuse sequences that the saved copy has seen."""
        with suppress(UnavailableError):
            if len(self.saved.read(f"sequence > {self._stored.table.version()} LIMIT 1")):
                self.saved.upgrade()
                self.saved.overwrite(self.saved.empty())

    def _at(self, sequence: int) -> _State:
        table, joined = self._stored.table, self._stored.config.joined_segments
        basis = f"{table.identity()} {sorted(joined.items())}"
        state = self._state
        if not state or (state.basis, state.generation) != (basis, table.generation) or state.sequence > sequence:
            saved = self.saved.empty()
            with suppress(UnavailableError):
                saved = self.saved.read(f"basis = {literal(basis)} AND sequence <= {sequence}")
            rows = saved[KEY].assign(**{name: as_seconds(saved[name]) for name in FIRST + LAST})
            state = _State(basis, table.generation, int(saved["sequence"].iloc[0]) if len(saved) else -1, rows)
        if state.sequence < sequence:
            state = replace(state, sequence=sequence, rows=self._brought_up(state, sequence))
        self._state = state
        return state

    def _brought_up(self, state: _State, sequence: int) -> pd.DataFrame:
        """Adds the later commits. Segments whose first or last reading an amendment may have moved are read anew."""
        amendments = self._stored.rules.at(sequence).amendments
        amendments = amendments[amendments["sequence"] > state.sequence]
        is_later = pc.field("sequence") > state.sequence
        if amendments.empty or state.sequence < 0:
            return self._merged_with_scan(state.rows, is_later, sequence)
        amendments = with_old_ids(amendments, self._stored.config.joined_segments)
        restored = amendments["segment_id"][amendments["kind"] == "undone"]
        periods, rows = Periods(amendments), state.rows
        is_touched = np.zeros(len(rows), bool)
        for name in FIRST + LAST:
            known = rows[rows[name].notna()]
            start, length_s = known[name].to_numpy(np.int64), known["interval_s"].to_numpy()
            is_touched[rows[name].notna()] |= periods.cover(pd.Categorical(known["segment_id"]), start, length_s)
        if restored.isna().any() or is_touched.all():
            return self._merged_with_scan(rows[:0], pc.scalar(True), sequence)
        anew = [*rows["segment_id"][is_touched], *restored]
        where = is_later | pc.field("segment_id").isin(anew) if anew else is_later
        return self._merged_with_scan(rows[~rows["segment_id"].isin(anew)], where, sequence)

    def _merged_with_scan(self, known: pd.DataFrame, where: pc.Expression, sequence: int) -> pd.DataFrame:
        parts = [known]
        for rows in self._stored.scan(MEASURES, where, sequence):
            intervals = rows["interval_s"].to_numpy()
            is_uniform = intervals.min() == intervals.max()
            parts += [_of_one_interval(part) for _, part in ([(0, rows)] if is_uniform else rows.groupby("interval_s"))]
            if len(parts) > MERGED_EVERY:
                parts = [_merged(parts)]
        return _merged(parts) if len(parts) > 1 else parts[0]


def _of_one_interval(rows: pd.DataFrame) -> pd.DataFrame:
    ids, codes = rows["segment_id"].cat.categories, rows["segment_id"].cat.codes.to_numpy(np.intp)
    start = rows["start"].to_numpy()
    result = {"segment_id": ids, "interval_s": rows["interval_s"].iloc[0]}
    for measure in MEASURES:
        first, last = np.full(len(ids), END_OF_TIME_S), np.zeros(len(ids), np.int64)
        is_read = rows[measure].notna().to_numpy()
        chosen = slice(None) if is_read.all() else np.flatnonzero(is_read)
        np.minimum.at(first, codes[chosen], start[chosen])
        np.maximum.at(last, codes[chosen], start[chosen])
        result[f"first_{measure}"] = np.where(last > 0, first, np.nan)
        result[f"last_{measure}"] = np.where(last > 0, last, np.nan)
    return pd.DataFrame(result).dropna(subset=LAST, how="all")


def _merged(parts: list[pd.DataFrame]) -> pd.DataFrame:
    both = pd.concat(parts).groupby(KEY)
    return both[FIRST].min().join(both[LAST].max()).reset_index()
