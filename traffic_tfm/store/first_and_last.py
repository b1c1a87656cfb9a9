"""Each segment's first and last reading, kept up to date without reading the history again."""

from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from traffic_tfm.errors import UnavailableError
from traffic_tfm.store.tables import Table, literal
from traffic_tfm.task import MEASURES
from traffic_tfm.tidy import TIME

FIRST, LAST = ([f"{end}_{measure}" for measure in MEASURES] for end in ("first", "last"))
EXTENTS = pa.schema({"segment_id": pa.string()} | dict.fromkeys(FIRST + LAST, TIME))
SAVED = pa.schema([*EXTENTS, ("sequence", pa.int64()), ("basis", pa.string())])


@dataclass(frozen=True)
class _State:
    basis: str  # the table's identity and the withdrawn commits; with another, nothing carries over
    generation: int  # changes where the folder was replaced while this process ran
    sequence: int
    rows: pd.DataFrame  # FIRST and LAST by segment id, sorted


class FirstAndLast:
    """A process starts from the saved copy, and reads only the commits since. Losing that copy costs only time."""

    def __init__(self, root: str, readings: Table) -> None:
        self.saved, self._readings = Table(root, "extents", SAVED, ["segment_id"]), readings
        self._state: _State | None = None
        self._views: dict[str | None, tuple[_State, pd.DataFrame]] = {}

    def of(self, measure: str | None, sequence: int, counted: str) -> pd.DataFrame:
        """`first` and `last` by segment id, up to `sequence`, of the rows for which the SQL `counted` holds."""
        state = self._at(sequence, counted)
        seen, view = self._views.get(measure, (None, None))
        if view is None or seen is not state:
            first, last = ([f"first_{measure}"], [f"last_{measure}"]) if measure else (FIRST, LAST)
            view = pd.DataFrame({"first": state.rows[first].min(axis=1), "last": state.rows[last].max(axis=1)})
            view = view.dropna().astype("datetime64[us, UTC]")
            self._views[measure] = state, view
        return view

    def save(self, sequence: int, counted: str) -> None:
        """The caller holds the lock of the readings."""
        state = self._at(sequence, counted)
        self.saved.overwrite(state.rows.reset_index().assign(sequence=state.sequence, basis=state.basis))
        self.saved.vacuum()

    def drop_if_ahead(self) -> None:
        """Before a commit. After the readings were restored from a backup, their sequences will be used again."""
        with suppress(UnavailableError):
            if len(self.saved.read(f"sequence > {self._readings.version()} LIMIT 1")):
                self.saved.overwrite(self.saved.empty())

    def _at(self, sequence: int, counted: str) -> _State:
        basis, state = f"{self._readings.identity()} {counted}", self._state
        generation = self._readings.generation
        if not state or (state.basis, state.generation) != (basis, generation) or state.sequence > sequence:
            saved = self.saved.empty()
            with suppress(UnavailableError):
                saved = self.saved.read(f"basis = {literal(basis)} AND sequence <= {sequence}")
            known = int(saved["sequence"].iloc[0]) if len(saved) else -1
            state = _State(basis, generation, known, saved.set_index("segment_id")[FIRST + LAST])
        if state.sequence < sequence:
            since = self._scan(f"{counted} AND sequence > {state.sequence} AND sequence <= {sequence}")
            both = pd.concat([state.rows, since]).groupby("segment_id")
            state = replace(state, sequence=sequence, rows=both[FIRST].min().join(both[LAST].max()))
        self._state = state
        return state

    def _scan(self, where: str) -> pd.DataFrame:
        ends = ", ".join(
            f"{pick}(time) FILTER (WHERE {measure} IS NOT NULL) AS {name}"
            for pick, names in (("min", FIRST), ("max", LAST))
            for measure, name in zip(MEASURES, names, strict=True)
        )
        found = self._readings.query(f"SELECT segment_id, {ends} FROM t WHERE {where} GROUP BY segment_id")
        assert found is not None
        rows: pd.DataFrame = found.cast(EXTENTS).to_pandas().set_index("segment_id")
        return rows
