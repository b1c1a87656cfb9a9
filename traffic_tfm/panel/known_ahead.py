"""Inputs known in advance, such as weather and roadworks. Each row says from which origin on it is known."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class KnownAhead:
    """Sparse rows by (series, step, known from). Segments may share a series, as they share a weather station."""

    series: Tensor  # by segment
    keys: Tensor  # by row, ascending
    values: Tensor  # row, channel
    steps: int
    has_source: bool

    @classmethod
    def of(cls, series: Tensor, rows: Tensor, values: Tensor, steps: int, has_source: bool) -> Self:
        """`rows` holds (series, step, known from); the last two count the panel's `steps`."""
        keys, order = _key(rows[:, 0], rows[:, 1], rows[:, 2].clamp(0, steps), steps).sort(stable=True)
        return cls(series, keys, values[order].float(), steps, has_source)

    def look_up(self, origins: Tensor, steps: Tensor, segments: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the newest values known at each origin (B, steps, N, channel), and a mask that is 1 where any are.

        Where nothing is known yet, the values are zero.
        """
        shape = (*steps.shape, segments.shape[1])
        channels = self.values.shape[1]
        if not len(self.keys):
            return self.values.new_zeros(*shape, channels), self.values.new_zeros(*shape, 1)
        series = self.series[segments]
        if (series == series[:, :1]).all():  # the usual case, and far fewer look-ups
            series = series[:, :1]
        origins = origins[:, None, None]
        wanted = _key(series[:, None], steps[..., None], origins, self.steps)
        row = torch.searchsorted(self.keys, wanted, right=True) - 1
        is_same_step = self.keys[row] >= wanted - origins
        is_known = ((row >= 0) & (steps[..., None] >= 0) & is_same_step).float()[..., None]
        return (self.values[row] * is_known).expand(*shape, channels), is_known.expand(*shape, 1)

    def cells(self) -> tuple[Tensor, Tensor]:
        """Each row's series and step."""
        cell = self.keys // (self.steps + 1)
        return cell // self.steps, cell % self.steps

    def within(self, start: int, stop: int, in_advance: bool = False) -> Tensor:
        """The values for steps in [start, stop); with `in_advance`, only those known before their step was over."""
        _, step = self.cells()
        wanted = (step >= start) & (step < stop)
        if in_advance:
            known_from = self.keys % (self.steps + 1)
            wanted &= known_from <= step
        return self.values[wanted]

    def to(self, device: torch.device) -> Self:
        return replace(self, series=self.series.to(device), keys=self.keys.to(device), values=self.values.to(device))


def _key(series: Tensor, step: Tensor, known_from: Tensor, steps: int) -> Tensor:
    return (series * steps + step) * (steps + 1) + known_from
