"""Wider ranges for the days that calibration leaves out: occasions, and kinds of day that a model has not seen.

A validation span holds too few of them to measure, so the amounts are fixed. docs/model.md says how they were chosen.
"""

from statistics import NormalDist

import torch
from torch import Tensor

from traffic_tfm.forecasting.model import Model
from traffic_tfm.panel.windows import Window
from traffic_tfm.task import MEDIAN, QUANTILES

WITH_LIKE = 0.3  # the share that is added, for a model that has never trained on a like
LIKES_TO_LEARN = 30  # days of training with a like, after which it needs none
WITHOUT_LIKE = 0.3
GUESSED_SHARE = 0.4  # of the guess at how an occasion differs, as the half-width of an 80% range
UNKNOWN_KIND_SPREADS = 1.0  # the same, for a first Saturday or Sunday

_Z = torch.tensor([NormalDist().inv_cdf(level) / NormalDist().inv_cdf(0.9) for level in QUANTILES])


def is_occasion(window: Window) -> Tensor:
    """B, H."""
    return window.flag("occasion") | window.flag("has_like")


def is_unseen(model: Model, window: Window) -> Tensor:
    """B, H, N: neither training nor the segment's readings have shown such a day."""
    is_learnt = window.flag("holiday") & bool(model.seen.get("holidays"))
    is_new = (window.flag("occasion") & ~is_learnt) | _is_of_unseen_kind(model, window)
    return is_new[..., None] | _lacks_its_kind(window)


def widened(quantiles: Tensor, model: Model, window: Window, wanted: Tensor) -> Tensor:
    """Takes and returns the quantiles (R, H, Q) of the `wanted` places (B, N)."""
    is_first_of_kind = _is_of_unseen_kind(model, window)[..., None] & _lacks_its_kind(window)
    if not (is_occasion(window).any() or is_first_of_kind.any()):
        return quantiles
    with_like = WITH_LIKE * max(1 - model.lineage.likes_seen / LIKES_TO_LEARN, 0)
    factor = (1 + with_like * window.flag("has_like") + WITHOUT_LIKE * window.flag("occasion"))[..., None]
    guess = (window.usual_ahead() * (1 - 1 / window.ratio)).nan_to_num(0, 0, 0).abs() * window.flag("occasion")[
        ..., None
    ]
    doubt = GUESSED_SHARE * guess + UNKNOWN_KIND_SPREADS * window.spread[:, None] * is_first_of_kind
    factor, doubt = (by_step.expand_as(guess).transpose(1, 2)[wanted][..., None] for by_step in (factor, doubt))
    median = quantiles[..., MEDIAN, None]
    return median + _Z.sign() * torch.hypot(factor * (quantiles - median), doubt * _Z)


def _is_of_unseen_kind(model: Model, window: Window) -> Tensor:
    return torch.isin(window.day_kind, window.day_kind.new_tensor(model.lineage.unseen_kinds))


def _lacks_its_kind(window: Window) -> Tensor:
    """The segment read something at that time on the day before, but on no earlier day of this kind."""
    return window.lag("alike_mean").isnan() & window.lag("last_day").isfinite()
