"""Statistics over axis 1 that skip NaN.

They avoid boolean masks and torch.sort, which on the CPU cost several times more than the rest of a window.
"""

import math

import torch
from torch import Tensor

MIN_READINGS = 12  # for a spread


def count_of(values: Tensor) -> Tensor:
    return values.clamp(1, 1).nansum(1)


def moments_of(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The count, the mean and the spread. With few readings, the spread is NaN."""
    count = count_of(values)
    mean = values.nansum(1) / count
    spread = ((values - mean[:, None]).square_().nansum(1) / count).sqrt()
    return count, mean, spread.where(count >= MIN_READINGS, math.nan)


def quantiles_of(values: Tensor, levels: tuple[float, ...]) -> list[Tensor]:
    """Interpolated, so the median of an even count is the mean of the middle two."""
    ordered = values.nan_to_num(math.inf)
    size = values.shape[1]
    for turn in range(size):  # odd-even transposition sort
        left, right = ordered[:, turn % 2 : size - 1 : 2], ordered[:, turn % 2 + 1 :: 2]
        smaller = torch.minimum(left, right)
        right.copy_(torch.maximum(left, right))
        left.copy_(smaller)
    last_rank = (count_of(values)[:, None] - 1).clamp_min(0)
    # With no reading both ends are infinite, and the result is NaN.
    quantiles = []
    for level in levels:
        rank = last_rank * level
        below, above = ordered.gather(1, rank.long()), ordered.gather(1, rank.ceil().long())
        quantiles.append(below.lerp(above, rank.frac())[:, 0])
    return quantiles
