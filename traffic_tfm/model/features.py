"""A window in physical units becomes scaled features, grouped by token.

Axes: L encoder tokens, D decoder tokens, B (origin, tile) pairs, N segments, P steps in a decoder token.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from traffic_tfm.model.config import ModelConfig
from traffic_tfm.model.inputs import HARMONICS, INPUTS, RATIO_STEPS, SURPRISE_STEPS
from traffic_tfm.panel.panel import ROAD_ATTRIBUTES
from traffic_tfm.panel.windows import BIN_WIDTHS, BINS, LAGS, RECENT_STEPS, Window, first_finite, is_of_events, observed

LIMIT = 20.0  # spreads from the mean; a broken reading cannot push a feature further
OWN_LIMIT = 5.0  # in the scale of an own input; for events, that is the largest in training
ATTRIBUTE_SCALES = {"road_class": 2.0, "lanes": 2.0, "length_m": 1000.0, "speed_limit": 50.0}


@dataclass(frozen=True)
class Features:
    """The last axis of `past`, `static`, `ahead` and `anchors` holds what `inputs_with` lists under that name."""

    past: Tensor  # L, B, N, inputs
    static: Tensor  # B, N, inputs
    ahead: Tensor  # D, B, N, P * inputs
    calendar: Tensor  # D, B, 1, the clock's inputs + P * DAY_FLAGS
    usual: Tensor  # D, B, N, P; where a forecast starts from
    anchors: Tensor  # D, B, N, P, inputs; departures from `usual` that a forecast can follow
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


def make_features(window: Window, config: ModelConfig) -> Features:
    recent = scale(window.recent, window)
    is_read = observed(recent)
    readings_per_bin = _bin_sums(is_read)
    surprise = _bin_sums((recent - scale(window.usual, window)).nan_to_num()) / readings_per_bin.clamp_min(1)
    past = _joined(
        "past",
        level=_bin_sums(recent.nan_to_num()) / readings_per_bin.clamp_min(1),
        surprise=surprise,
        share_read=readings_per_bin / recent.new_tensor(BIN_WIDTHS)[:, None, None, None],
        known=_token_means(_squash(window.known_past)),
        day=_token_means(window.past_day_flags.float())[:, :, None].expand(-1, -1, recent.shape[2], -1),
    )

    lags = (window.lags - window.mean[:, None, :, None]) / window.spread[:, None, :, None]
    lags = lags.clamp_min_(-LIMIT).clamp_max_(LIMIT)
    usual = first_finite(lags[..., 0], lags[..., LAGS.index("last_day")]).nan_to_num()[..., None]
    departures = (lags[..., 1:] - usual).nan_to_num()
    ahead = _joined(
        "ahead",
        usual=usual,
        departure=departures,
        lag_range=(window.lag_range / window.spread[:, None]).nan_to_num().clamp_max(LIMIT)[..., None],
        has_lag=observed(lags[..., [LAGS.index(name) for name in INPUTS["ahead"]["has_lag"]]]),
        known=_squash(window.known),
    )

    newest, age = window.newest()
    last = scale(newest[:, None], window)[:, 0].nan_to_num()
    ratios = _ratios(window)
    usual_level = usual + (window.mean / window.spread)[:, None, :, None]
    anchors = _joined(
        "anchors",
        departure=departures,
        last=last[:, None, :, None] - usual,
        usual=usual,
        surprise=_newest_surprises(surprise[-1], is_read[:, -BINS:].mT)[:, None].expand(-1, usual.shape[1], -1, -1),
        smoothing=_smoothed(usual) - usual,
        in_proportion=usual_level * ratios[:, None],
    )
    if config.own:
        own_past, own_ahead = _own(window, config).tensor_split([window.known_past.shape[1]], 1)
        past = torch.cat([past, _token_means(own_past)], -1)
        ahead = torch.cat([ahead, own_ahead], -1)
        # An input may add the same number to every road, or the same share.
        values = own_ahead[..., : len(config.own)]
        in_network_spreads = (config.level_spread / window.spread)[:, None, :, None]
        anchors = torch.cat([anchors, values * in_network_spreads, values * usual_level], -1)
    return Features(
        past=past,
        static=_static(window, ratios, age, config),
        ahead=by_token(ahead, config.patch).flatten(3),
        calendar=_calendar(window, config.patch),
        usual=by_token(usual, config.patch)[..., 0],
        anchors=by_token(anchors, config.patch),
        last=last,
        lateness=age.log1p(),
        present=window.reporting > 0,
    )


def _joined(tensor: str, **groups: Tensor) -> Tensor:
    """In the order that INPUTS gives, so that the names in a model's file say what its weights were fed."""
    widths = {name: values.shape[-1] for name, values in groups.items()}
    assert widths == {name: len(columns) for name, columns in INPUTS[tensor].items()}, "INPUTS is out of date"
    return torch.cat([groups[name] for name in INPUTS[tensor]], -1)


def _own(window: Window, config: ModelConfig) -> Tensor:
    """B, bins + H, N, inputs: the channels that the model was trained with, and then which of its columns are known."""
    pairs, horizon, segments = window.lag_range.shape
    unknown = window.mean.new_full((pairs, window.known_past.shape[1] + horizon, segments), math.nan)
    scaled = {name: (window.own.get(name, unknown) - centre) / size for name, (centre, size) in config.own.items()}
    values = [channel.nan_to_num().clamp_(-OWN_LIMIT, OWN_LIMIT) for channel in scaled.values()]
    is_known = [observed(channel) for name, channel in scaled.items() if not is_of_events(name)]
    return torch.stack([*values, *is_known], -1)


def _token_means(bins: Tensor) -> Tensor:
    """B, L * BINS, ... -> L, B, ..."""
    return torch.unflatten(bins, 1, (-1, BINS)).mean(2).transpose(0, 1)


def _newest_surprises(surprise: Tensor, is_read: Tensor) -> Tensor:
    """B, N, SURPRISE_STEPS: the mean over the newest steps that were read. Both arguments are B, N, BINS."""
    read = surprise * is_read
    return torch.stack([read[..., -n:].sum(-1) / is_read[..., -n:].sum(-1).clamp_min(1) for n in SURPRISE_STEPS], -1)


def _bin_sums(steps: Tensor) -> Tensor:
    """B, S, N -> L, B, N, BINS."""
    runs = steps.split([BINS * width for width in BIN_WIDTHS], 1)
    return torch.stack([run.unflatten(1, (BINS, -1)).sum(2).mT for run in runs])


def _ratios(window: Window) -> Tensor:
    """B, N, RATIO_STEPS: by what share the newest steps lay above the usual."""
    excess = window.recent - window.usual
    both = torch.stack([excess, window.usual + 0 * excess]).nan_to_num_()  # the product copies the gaps
    runs = both.tensor_split([-steps for steps in reversed(RATIO_STEPS[:-1])], 2)[::-1]  # the newest first
    above, usual = torch.stack([run.sum(2) for run in runs], -1).cumsum(-1)
    return torch.clamp(above / (usual + 0.5 * window.spread[..., None]), -1, 1)


def _smoothed(steps: Tensor) -> Tensor:
    """B, H, ...: a weighted mean with the steps on either side. Ten days leave noise in the usual of a short step."""
    padded = torch.cat([steps[:, :1], steps[:, :1], steps, steps[:, -1:], steps[:, -1:]], 1)
    return (padded[:, :-4] + padded[:, 4:] + 2 * (padded[:, 1:-3] + padded[:, 3:-1] + steps)) / 8


def _squash(known: Tensor) -> Tensor:
    return known.add(2**-20).sqrt_().sub_(2**-10).clamp_max_(3)  # zero stays zero, without the CPU's slow root of it


def _static(window: Window, ratios: Tensor, age: Tensor, config: ModelConfig) -> Tensor:
    sensor = {
        "spread": (window.spread / config.level_spread).log().clamp(-3, 3),
        "mean": (window.mean / window.spread).log1p().clamp_max(5) - 1,
        "reporting": window.reporting,
        "lateness": age.log1p() / math.log(RECENT_STEPS),
    }
    scales = window.attributes.new_tensor([ATTRIBUTE_SCALES[name] for name in ROAD_ATTRIBUTES])
    road = (window.attributes / scales).log1p().clamp_max(5)
    return _joined(
        "static",
        ratio=3 * ratios,
        sensor=torch.stack([sensor[name] for name in INPUTS["static"]["sensor"]], -1),
        road=road.nan_to_num(),
        road_is_known=road.isfinite(),
    )


def _calendar(window: Window, patch: int) -> Tensor:
    harmonics = torch.tensor(HARMONICS, device=window.weekday.device)
    angle = window.minute_of_day[:, ::patch, None] * (2 * math.pi / 1440) * harmonics
    clock = _joined("clock", sine=angle.sin(), cosine=angle.cos(), weekday=F.one_hot(window.weekday[:, ::patch], 7))
    days = by_token(window.day_flags[:, :, None].float(), patch).flatten(3)
    return torch.cat([clock.transpose(0, 1)[:, :, None], days], -1)
