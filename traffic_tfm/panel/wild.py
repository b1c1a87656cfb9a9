"""Tells a wild reading, such as one count of 9999, from traffic. A window treats it as missing.

Only a high reading can be wild, because a low one may be a jam or a closure. It is judged against the segment's peak,
which two readings in a row must reach. So a lasting rise counts from its second reading on.

Axes: B (origin, tile) pairs, N segments of a tile. Readings run along axis 1, and none is negative.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from traffic_tfm.task import WILD_MULTIPLES

RISING_IN_A_JAM = ("occupancy", "travel_time")
MIN_PAIRS = 12  # fewer may all lie in the night


def peak_of(readings: Tensor) -> Tensor:
    """The highest level that two neighbouring readings both reached. With few such pairs it is infinite."""
    pairs = torch.minimum(readings[:, 1:], readings[:, :-1])
    count = pairs.clamp(1, 1).nansum(1)
    peak = F.pad(pairs.nan_to_num_(), (0, 0, 0, 1)).amax(1)
    return peak.masked_fill(count < MIN_PAIRS, math.inf)


@dataclass(frozen=True)
class Limits:
    measure: str
    peak: Tensor  # B, 1, N
    slack: float  # so that a few vehicles on a quiet road are never wild

    @classmethod
    def of(cls, measure: str, sample: Tensor, network_spread: float) -> Self:
        """`sample` holds readings from the weeks before the origin, in order."""
        return cls(measure, peak_of(sample)[:, None], 0.5 * network_spread)

    def above(self, expected: Tensor) -> Tensor:
        """B, steps, N: the highest reading that is not wild. Where `expected` is NaN, the peak stands in."""
        of_peak, of_expected = WILD_MULTIPLES[self.measure]
        expected = torch.where(expected.isnan(), self.peak.nan_to_num(posinf=0), expected)
        return of_peak * torch.maximum(self.peak, expected) + of_expected * expected + self.slack

    @property
    def ceiling(self) -> Tensor:
        """B, 1, N: the limit at any hour."""
        return sum(WILD_MULTIPLES[self.measure]) * self.peak + self.slack

    def of_days(self, days: Tensor) -> tuple[Tensor, Tensor]:
        """Takes readings (B, days, steps, N) of the same hours, and judges the highest by the mean of the others.

        Returns the mean without a wild one, and the limit, as (B, steps, N) each.
        """
        count = days.clamp(1, 1).nansum(1)
        filled = days.nan_to_num()
        total, highest = filled.sum(1), filled.amax(1)
        others = (total - highest) / (count - 1)  # 0 / 0 for a single day
        limit = self.above(others.where(count > 1, math.nan))
        return torch.where(highest > limit, others, total / count), limit

    def tamed(self, recent: Tensor, usual: Tensor) -> Tensor:
        """Blanks the steps (B, steps, N) that lie far above both their neighbours and their usual value."""
        padded = F.pad(recent.nan_to_num(), (0, 0, 1, 1))
        neighbours = torch.maximum(padded[:, :-2], padded[:, 2:])
        is_wild = recent > self.above(torch.maximum(neighbours, usual.nan_to_num()))
        if self.measure in RISING_IN_A_JAM:
            is_wild[:, -1] = False  # only the next reading can show that it was no jam
        return recent.masked_fill(is_wild, math.nan)


def without_those_above(readings: Tensor, limit: Tensor) -> Tensor:
    return readings.masked_fill(readings > limit, math.nan)
