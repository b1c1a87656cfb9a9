"""The step and the units that held when each reading was stored, so that a change of settings relabels none."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config
from traffic_tfm.task import IN_BASE_UNITS, Measure

WITH_UNITS: tuple[Measure, ...] = ("speed", "occupancy", "travel_time")


class StoredUnits:
    def __init__(self, settings: pd.DataFrame, config: Config) -> None:
        """`settings` has the ledger's rows, oldest first."""
        self.settings = settings
        self.begins_in_format_1 = bool((settings["sequence"] < 0).any())
        # Rows of format 1 have no interval of their own.
        self.first_step_s = int(settings["step_s"].iloc[0]) if len(settings) else config.step
        self._from_sequence = settings["sequence"].to_numpy()
        self._factors: dict[str, NDArray[np.float64]] = {}
        for measure in WITH_UNITS:
            # Readings of an unstated unit have the one that is stated next.
            units = pd.Series([*settings[measure], config.unit(measure)], dtype=object)
            sizes = units.map(IN_BASE_UNITS).astype(float).bfill().ffill().fillna(1).to_numpy()
            if (sizes != sizes[-1]).any():
                self._factors[measure] = sizes[:-1] / sizes[-1]

    def converted(self, name: str, values: np.ndarray, sequences: NDArray[np.int64]) -> np.ndarray:
        """Returns a column of stored rows in the project's present unit."""
        if name not in self._factors:
            return values
        factors = self._factors[name][self._from_sequence.searchsorted(sequences, "right") - 1]
        return np.asarray(values * factors, np.float32)
