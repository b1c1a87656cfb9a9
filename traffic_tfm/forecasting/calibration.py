"""Split conformal calibration: a factor on each quantile's distance from the median.

It is the product of one factor for the lead time, and one for each of the step's conditions: its hour of the day, the
size of its road, and whether it rains. Axes: R rows, H steps ahead, Q quantiles, C kinds of condition.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from traffic_tfm.panel.windows import KNOWN, Level, Window
from traffic_tfm.task import MEDIAN, QUANTILES, RAIN_MM_PER_H

MIN_READINGS = 200  # for a lead time to get its own factors; with fewer, all lead times share them
HALF_TRUSTED = 100  # with so many readings in a condition, its factor goes half the way to what they ask for
LEAN_KEPT = 0.3  # of the difference between the factors below the median and those above it
RAIN_KEPT = 0.5  # of the factor for rain, which comes from a few days of one season
MOST_FITTED = 400_000  # readings that the conditions are fitted to
# A road's size is its mean, as a share of the network's. Speeds differ far less than the other measures do.
SIZE_EDGES, SPEED_EDGES = (0.05, 0.15, 0.3, 0.6, 1.0, 1.6), (0.6, 0.8, 0.9, 0.97, 1.03, 1.2)
CONDITION_COUNTS = (24, len(SIZE_EDGES) + 1, 2)  # hours, sizes, and dry or wet
FIRST_SIZE, DRY, WET = 24, sum(CONDITION_COUNTS) - 2, sum(CONDITION_COUNTS) - 1


class Errors(NamedTuple):
    """Forecasts before calibration, with what was then read."""

    quantiles: Tensor  # R, H, Q
    actual: Tensor  # R, H; NaN where it must not count
    conditions: Tensor  # R, H, C


def conditions(window: Window, level: Level, measure: str) -> Tensor:
    """B, H, N, C: the rows of `Calibration.widening` that apply. Without a weather forecast, present rain lasts."""
    hour = window.minute_of_day[..., None] // 60
    edges = level.mean * torch.tensor(SPEED_EDGES if measure == "speed" else SIZE_EDGES)
    size = FIRST_SIZE + torch.bucketize(window.mean, edges)[:, None]
    is_forecast = window.known[..., KNOWN.index("weather_available")] > 0
    rain = window.known[..., 0].where(is_forecast, window.known_past[:, -1:, :, 0])
    return torch.stack(torch.broadcast_tensors(hour, size, DRY + (rain >= RAIN_MM_PER_H)), -1)


@dataclass(frozen=True)
class Calibration:
    by_lead: Tensor  # H, Q
    widening: Tensor  # condition, Q; the two ends of an interval share one value

    @classmethod
    def of(cls, by_lead: list[list[float]], widening: list[list[float]] | None = None) -> Self:
        """Without `widening`, as in the models of release 0.1.0, conditions make no difference."""
        ones = torch.ones(sum(CONDITION_COUNTS), len(QUANTILES))
        return cls(torch.tensor(by_lead), ones if widening is None else torch.tensor(widening))

    @classmethod
    def fit(cls, errors: Errors, knows_its_skew: bool) -> Self:
        """A trained network knows on which side its errors lie. Where they lean otherwise, that is mostly chance."""
        scores = conformity(errors.quantiles, errors.actual)
        by_lead = fit_factors(scores)
        if knows_its_skew:
            by_lead = (by_lead * by_lead.flip(-1)).sqrt().lerp(by_lead, LEAN_KEPT)
        return cls(by_lead, _fit_widening(scores / by_lead[..., None], errors))

    def factors(self, conditions: Tensor) -> Tensor:
        """R, H, C -> R, H, Q."""
        return math.prod((self.widening[kind] for kind in conditions.unbind(-1)), start=self.by_lead)


def _fit_widening(scores: Tensor, errors: Errors) -> Tensor:
    """Each kind of condition in turn takes up what the ones before left over. `scores` are H, Q, R."""
    [cells] = errors.actual.flatten().isfinite().nonzero().T
    if len(cells) > MOST_FITTED:
        cells = cells[torch.linspace(0, len(cells) - 1, MOST_FITTED).long()]
    scores = scores.permute(2, 0, 1).flatten(0, 1)[cells]
    # Quantiles are cut off at zero, so a zero never lies above its interval.
    above = scores[:, MEDIAN + 1 :].flip(1).where(errors.actual.flatten()[cells, None] > 0, 0)
    needed = torch.maximum(-scores[:, :MEDIAN], above).clamp_min(0).numpy()  # the factor that each interval needed
    widening = np.ones((sum(CONDITION_COUNTS), MEDIAN), np.float32)
    for kind in errors.conditions.flatten(0, 1)[cells].numpy().T:
        for condition in np.flatnonzero(np.bincount(kind)):
            own = needed[kind == condition]
            asked = [np.quantile(own[:, end], 1 - 2 * QUANTILES[end]) for end in range(MEDIAN)]
            widening[condition] = np.clip(asked, 0.2, 5) ** (len(own) / (len(own) + HALF_TRUSTED))
        needed /= widening[kind]
    widening[WET] **= RAIN_KEPT
    lower = torch.from_numpy(widening)
    return torch.cat([lower, torch.ones(len(lower), 1), lower.flip(1)], 1)


def conformity(quantiles: Tensor, actual: Tensor) -> Tensor:
    """H, Q, rows: errors in units of each quantile's distance. Takes forecasts (rows, H, Q) and readings (rows, H)."""
    median = quantiles[..., MEDIAN, None]
    distance = (quantiles - median).abs().clamp_min(1e-6)
    return ((actual[..., None] - median) / distance).permute(1, 2, 0).contiguous()


def fit_factors(scores: Tensor) -> Tensor:
    """Turns the scores from `conformity` into factors (H, Q)."""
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


def calibrate(quantiles: Tensor, factors: Tensor) -> Tensor:
    """`quantiles` and `factors` are (..., Q). The median stays, and the result is ordered."""
    median = quantiles[..., MEDIAN, None]
    levels = list(torch.addcmul(median, quantiles - median, factors).unbind(-1))
    for inner in range(MEDIAN, 0, -1):
        levels[inner - 1] = levels[inner - 1].minimum(levels[inner])
    for inner in range(MEDIAN, len(levels) - 1):
        levels[inner + 1] = levels[inner + 1].maximum(levels[inner])
    return torch.stack(levels, -1)
