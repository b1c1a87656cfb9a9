"""Each segment's first and last reading, kept up to date without reading the history again."""

from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from traffic_tfm.errors import UnavailableError
from traffic_tfm.store.tables import Table, literal
from traffic_tfm.task import MEASURES
from traffic_tfm.tidy import TIME

FIRST = [f"first_{measure}" for measure in MEASURES]
LAST = [f"last_{measure}" for measure in MEASURES]
FIRST_AND_LAST = pa.schema({"segment_id": pa.string()} | dict.fromkeys(FIRST + LAST, TIME))
SAVED = pa.schema([*FIRST_AND_LAST, ("sequence", pa.int64()), ("basis", pa.string())])


@dataclass(frozen=True)
class _State:
    basis: str  # the table's identity and the withdrawn commits; if it changes, the rows are computed again
    generation: int  # changes where the folder was replaced while this process ran
    sequence: int
    rows: pd.DataFrame  # FIRST and LAST by segment id, sorted


class FirstAndLast:
    """A process starts from the saved copy, and reads only the commits since. Losing that copy costs only time."""

    def __init__(self, root: str, readings: Table) -> None:
        self.saved = Table(root, "extents", SAVED, ["segment_id"])
        self._readings = readings
        self._state: _State | None = None
        self._views: dict[str | None, tuple[_State, pd.DataFrame]] = {}

    def of(self, measure: str | None, sequence: int, condition: str) -> pd.DataFrame:
        """`first` and `last` by segment id, up to `sequence`, of the rows for which the SQL `condition` holds."""
        state = self._at(sequence, condition)
        view_state, view = self._views.get(measure, (None, None))
        if view is None or view_state is not state:
            first, last = ([f"first_{measure}"], [f"last_{measure}"]) if measure else (FIRST, LAST)
            view = pd.DataFrame({"first": state.rows[first].min(axis=1), "last": state.rows[last].max(axis=1)})
            view = view.dropna().astype("datetime64[us, UTC]")
            self._views[measure] = state, view
        return view

    def save(self, sequence: int, condition: str) -> None:
        """The caller holds the lock of the readings."""
        state = self._at(sequence, condition)
        self.saved.overwrite(state.rows.reset_index().assign(sequence=state.sequence, basis=state.basis))
        self.saved.vacuum()

    def drop_if_ahead(self) -> None:
        """Call this before a commit: readings restored from a backup reuse sequences that the saved copy has seen."""
        with suppress(UnavailableError):
            if len(self.saved.read(f"sequence > {self._readings.version()} LIMIT 1")):
                self.saved.overwrite(self.saved.empty())

    def _at(self, sequence: int, condition: str) -> _State:
        basis = f"{self._readings.identity()} {condition}"
        state = self._state
        generation = self._readings.generation
        if not state or (state.basis, state.generation) != (basis, generation) or state.sequence > sequence:
            saved = self.saved.empty()
            with suppress(UnavailableError):
                saved = self.saved.read(f"basis = {literal(basis)} AND sequence <= {sequence}")
            saved_sequence = int(saved["sequence"].iloc[0]) if len(saved) else -1
            state = _State(basis, generation, saved_sequence, saved.set_index("segment_id")[FIRST + LAST])
        if state.sequence < sequence:
            since = self._scan(f"{condition} AND sequence > {state.sequence} AND sequence <= {sequence}")
            both = pd.concat([state.rows, since]).groupby("segment_id")
            state = replace(state, sequence=sequence, rows=both[FIRST].min().join(both[LAST].max()))
        self._state = state
        return state

    def _scan(self, where: str) -> pd.DataFrame:
        columns = ", ".join(
            f"{aggregate}(time) FILTER (WHERE {measure} IS NOT NULL) AS {end}_{measure}"
            for aggregate, end in (("min", "first"), ("max", "last"))
            for measure in MEASURES
        )
        result = self._readings.query(f"SELECT segment_id, {columns} FROM t WHERE {where} GROUP BY segment_id")
        assert result is not None
        rows: pd.DataFrame = result.cast(FIRST_AND_LAST).to_pandas().set_index("segment_id")
        return rows
