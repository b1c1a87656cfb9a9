"""Split conformal calibration: for each lead time, a factor on each quantile's distance from the median."""

import numpy as np
import torch
from torch import Tensor

from traffic_tfm.task import MEDIAN, QUANTILES

MIN_READINGS = 200  # for a lead time to get its own factors; with fewer, all lead times share them


def conformity(quantiles: Tensor, actual: Tensor) -> Tensor:
    """H, Q, rows: errors in units of each quantile's distance. Takes forecasts (rows, H, Q) and readings (rows, H)."""
    median = quantiles[..., MEDIAN, None]
    distance = (quantiles - median).abs().clamp_min(1e-6)
    return ((actual[..., None] - median) / distance).permute(1, 2, 0).contiguous()


def fit_factors(scores: Tensor) -> Tensor:
    """Turns the scores from `conformity` into factors (H, Q) for `calibrate`."""
    factors = _at_levels(scores)
    has_enough = scores[:, 0].isfinite().sum(1, keepdim=True) >= MIN_READINGS
    if not has_enough.all():
        shared_factors = _at_levels(scores.transpose(0, 1).flatten(1))
        factors = factors.where(has_enough, shared_factors)
    return (factors * (torch.tensor(QUANTILES) - 0.5).sign()).nan_to_num(1).clamp(0.05, 20)


def _at_levels(scores: Tensor) -> Tensor:
    """(..., Q, rows) -> (..., Q): each quantile's own level among the finite scores."""
    ordered = torch.from_numpy(np.sort(scores.numpy()))  # ten times as fast as torch's; NaN comes last
    last_rank = (scores.isfinite().sum(-1, keepdim=True) - 1).clamp_min(0)
    ranks = (last_rank * torch.tensor(QUANTILES)[:, None]).round().long()
    return ordered.gather(-1, ranks)[..., 0]


def calibrate(quantiles: Tensor, factors: Tensor, ceiling: float) -> Tensor:
    """`quantiles` and `factors` are (..., Q). The median stays; the result is ordered, from zero to `ceiling`."""
    median = quantiles[..., MEDIAN, None]
    levels = list(torch.addcmul(median, quantiles - median, factors).unbind(-1))
    for inner in range(MEDIAN, 0, -1):
        levels[inner - 1] = levels[inner - 1].minimum(levels[inner])
    for inner in range(MEDIAN, len(levels) - 1):
        levels[inner + 1] = levels[inner + 1].maximum(levels[inner])
    return torch.stack(levels, -1).clamp_(0, ceiling)
