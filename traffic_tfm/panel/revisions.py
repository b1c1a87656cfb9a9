"""The values that cells of a panel had over time, so that a backtest shows each origin only what it then knew."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor


@dataclass(frozen=True)
class Revisions:
    """One entry for each value that a cell had, ordered by the origin from which it was known."""

    known_from: Tensor
    steps: Tensor
    segments: Tensor
    values: Tensor

    def by_origins(self, origins: Tensor) -> Iterator[tuple[Tensor, "Revisions"]]:
        """Yields the positions of the origins that knew the same readings, with the cells changed since the last group.

        The oldest group comes first, so a caller can write the changes into one panel as it goes.
        """
        known = torch.searchsorted(self.known_from, origins, right=True)
        order = known.argsort(stable=True)
        stops, group_sizes = known[order].unique_consecutive(return_counts=True)
        start = 0
        for stop, positions in zip(stops.tolist(), order.split(group_sizes.tolist()), strict=True):
            cells = pd.DataFrame({"step": self.steps[start:stop].numpy(), "segment": self.segments[start:stop].numpy()})
            last = start + torch.tensor(cells.drop_duplicates(keep="last").index.to_numpy())
            yield positions, Revisions(self.known_from[last], self.steps[last], self.segments[last], self.values[last])
            start = stop
