"""A window in physical units becomes scaled features, grouped by token.

Axes: L encoder tokens, D decoder tokens, B (origin, tile) pairs, N segments, P steps in a decoder token.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from traffic_tfm.model.config import ModelConfig
from traffic_tfm.panel.day_flags import DAY_FLAGS
from traffic_tfm.panel.panel import ROAD_ATTRIBUTES
from traffic_tfm.panel.windows import BIN_WIDTHS, BINS, KNOWN, LAGS, RECENT_STEPS, Window, first_finite, observed

HARMONICS = 8
LIMIT = 20.0  # spreads from the mean; a broken reading cannot push a feature further
ATTRIBUTE_SCALES = (2.0, 2.0, 1000.0, 50.0)

PAST_FEATURES = 3 * BINS + len(KNOWN) + len(DAY_FLAGS)
RATIOS = 4
STATIC_FEATURES = 4 + RATIOS + 2 * len(ROAD_ATTRIBUTES)
STEP_FEATURES = len(LAGS) + 3 + len(KNOWN)
CALENDAR_FEATURES = 2 * HARMONICS + 7
ANCHORS = len(LAGS) + 4 + RATIOS


@dataclass(frozen=True)
class Features:
    past: Tensor  # L, B, N, PAST_FEATURES
    static: Tensor  # B, N, STATIC_FEATURES
    ahead: Tensor  # D, B, N, P * STEP_FEATURES
    calendar: Tensor  # D, B, 1, CALENDAR_FEATURES + P * DAY_FLAGS
    usual: Tensor  # D, B, N, P; where a forecast starts from
    anchors: Tensor  # D, B, N, P, ANCHORS; departures from `usual` that a forecast can follow
    last: Tensor  # B, N
    lateness: Tensor  # B, N; log(1 + steps since the last reading)
    present: Tensor  # B, N; segments that others may attend to


def scale(values: Tensor, window: Window) -> Tensor:
    """Takes B, steps, N."""
    return ((values - window.mean[:, None]) / window.spread[:, None]).clamp_(-LIMIT, LIMIT)


def by_token(steps: Tensor, patch: int) -> Tensor:
    """B, H, N, features -> D, B, N, P, features. The last token is padded."""
    padded = F.pad(steps, (0, 0, 0, 0, 0, -steps.shape[1] % patch))
    return torch.unflatten(padded, 1, (-1, patch)).permute(1, 0, 3, 2, 4)


def features(window: Window, config: ModelConfig) -> Features:
    patch = config.patch
    recent = scale(window.recent, window)
    seen = observed(recent)
    count = _bin_sums(seen)
    level = _bin_sums(recent.nan_to_num()) / count.clamp_min(1)
    surprise = _bin_sums((recent - scale(window.usual, window)).nan_to_num()) / count.clamp_min(1)
    share = count / torch.tensor(BIN_WIDTHS, device=count.device)[:, None, None, None]
    known_past = _squash(window.known_past).unflatten(1, (-1, BINS)).mean(2).transpose(0, 1)
    past_days = window.past_day_flags.float().unflatten(1, (-1, BINS)).mean(2).transpose(0, 1)
    past_days = past_days[:, :, None].expand(-1, -1, recent.shape[2], -1)

    lags = (
        ((window.lags - window.mean[:, None, :, None]) / window.spread[:, None, :, None])
        .clamp_min_(-LIMIT)
        .clamp_max_(LIMIT)
    )
    usual = first_finite(lags[..., 0], lags[..., LAGS.index("last_day")]).nan_to_num()[..., None]
    departures = (lags[..., 1:] - usual).nan_to_num()
    lag_range = (window.lag_range / window.spread[:, None]).nan_to_num().clamp_max(LIMIT)[..., None]
    has_lags = observed(lags[..., [0, LAGS.index("weekly_median")]])

    newest, age = window.newest()
    last = scale(newest[:, None], window)[:, 0].nan_to_num()
    newest_bins = seen[:, -BINS:].mT
    surprises = [
        (surprise[-1] * newest_bins)[..., -n:].sum(-1) / newest_bins[..., -n:].sum(-1).clamp_min(1) for n in (3, BINS)
    ]
    carried = torch.stack(surprises, -1)[:, None].expand(-1, usual.shape[1], -1, -1)
    ratios = _ratios(window)
    in_proportion = (usual + (window.mean / window.spread)[:, None, :, None]) * ratios[:, None]
    smooth = _smoothed(usual) - usual
    anchors = torch.cat([departures, last[:, None, :, None] - usual, usual, carried, smooth, in_proportion], -1)
    ahead = torch.cat([usual, departures, lag_range, has_lags, _squash(window.known)], -1)

    return Features(
        past=torch.cat([level, surprise, share, known_past, past_days], -1),
        static=torch.cat([3 * ratios, _static(window, age, config)], -1),
        ahead=by_token(ahead, patch).flatten(3),
        calendar=_calendar(window, patch),
        usual=by_token(usual, patch)[..., 0],
        anchors=by_token(anchors, patch),
        last=last,
        lateness=age.log1p(),
        present=window.reporting > 0,
    )


def _bin_sums(steps: Tensor) -> Tensor:
    """B, S, N -> L, B, N, BINS."""
    runs = steps.split([BINS * width for width in BIN_WIDTHS], 1)
    return torch.stack([run.unflatten(1, (BINS, -1)).sum(2).mT for run in runs])


def _ratios(window: Window) -> Tensor:
    """B, N, RATIOS: by what share the newest 3, 12, 48 and all recent steps lay above the usual."""
    excess = window.recent - window.usual
    both = torch.stack([excess, window.usual + 0 * excess]).nan_to_num_()  # the product copies the gaps
    runs = both.split([RECENT_STEPS - 48, 36, 9, 3], 2)[::-1]
    above, usual = torch.stack([run.sum(2) for run in runs], -1).cumsum(-1)
    return torch.clamp(above / (usual + 0.5 * window.spread[..., None]), -1, 1)


def _smoothed(steps: Tensor) -> Tensor:
    """B, H, ...: a weighted mean with the steps on either side. Ten days leave noise in the usual of a short step."""
    padded = torch.cat([steps[:, :1], steps[:, :1], steps, steps[:, -1:], steps[:, -1:]], 1)
    return (padded[:, :-4] + padded[:, 4:] + 2 * (padded[:, 1:-3] + padded[:, 3:-1] + steps)) / 8


def _squash(known: Tensor) -> Tensor:
    return known.add(2**-20).sqrt_().sub_(2**-10).clamp_max_(3)  # zero stays zero, without the CPU's slow root of it


def _static(window: Window, age: Tensor, config: ModelConfig) -> Tensor:
    own = [
        (window.spread / config.level_spread).log().clamp(-3, 3),
        (window.mean / window.spread).log1p().clamp_max(5) - 1,
        window.reporting,
        age.log1p() / math.log(RECENT_STEPS),
    ]
    attributes = (window.attributes / window.attributes.new_tensor(ATTRIBUTE_SCALES)).log1p().clamp_max(5)
    return torch.cat([torch.stack(own, -1), attributes.nan_to_num(), attributes.isfinite()], -1)


def _calendar(window: Window, patch: int) -> Tensor:
    harmonic = torch.arange(1, HARMONICS + 1, device=window.weekday.device)
    angle = window.minute_of_day[:, ::patch, None] * (2 * math.pi / 1440) * harmonic
    clock = torch.cat([angle.sin(), angle.cos(), F.one_hot(window.weekday[:, ::patch], 7)], -1)
    days = by_token(window.day_flags[:, :, None].float(), patch).flatten(3)
    return torch.cat([clock.transpose(0, 1)[:, :, None], days], -1)
