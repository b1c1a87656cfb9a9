"""Fits weights that were trained on other inputs to the present ones, so that one network serves every release.

An input that is new gets weights of zero, and so has no effect. The weights of a retired one are dropped.
"""

import torch
from torch import Tensor

from traffic_tfm.errors import NoModelError, some
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.model.inputs import input_names

_BINS = "0 1 2 3 4 5 6 7 8 9 10 11"
_KNOWN = "precipitation_mm_per_h snowfall_cm_per_h weather_available works closed works_available"
_LAGS = "alike_median weekly_median last_week last_alike_day last_day"
_ROAD = "road_class lanes length_m speed_limit"
_GROUPS_OF_0_1_0 = {
    "past.level": _BINS,
    "past.surprise": _BINS,
    "past.share_read": _BINS,
    "past.known": _KNOWN,
    "past.day": "holiday holiday_tomorrow holiday_yesterday holiday_a_week_ago rest_day bridge_day year_end "
    "school_holiday special_day calendar_available",
    "static.ratio": "3 12 48 156",
    "static.sensor": "spread mean reporting lateness",
    "static.road": _ROAD,
    "static.road_is_known": _ROAD,
    "ahead.usual": "alike_mean",
    "ahead.departure": _LAGS,
    "ahead.lag_range": "alike",
    "ahead.has_lag": "alike_mean weekly_median",
    "ahead.known": _KNOWN,
    "clock.sine": "1 2 3 4 5 6 7 8",
    "clock.cosine": "1 2 3 4 5 6 7 8",
    "clock.weekday": "0 1 2 3 4 5 6",
    "anchors.departure": _LAGS,
    "anchors.last": "reading",
    "anchors.usual": "alike_mean",
    "anchors.surprise": "3 12",
    "anchors.smoothing": "alike_mean",
    "anchors.in_proportion": "3 12 48 156",
    "tokens.bin_widths": "9 3 1",
    "output.quantiles": "q05 q10 q50 q90 q95",
}
# The files of release 0.1.0 do not name their inputs.
INPUTS_OF_0_1_0 = [f"{group}.{name}" for group, names in _GROUPS_OF_0_1_0.items() for name in names.split()]
# The lags now allow for these days, so the weights that made up for them would count twice.
RETIRED = {"past.day.holiday_a_week_ago", "past.day.bridge_day", "past.day.year_end"}


def checked_inputs(recorded: list[str] | None, file: object) -> list[str]:
    """The names of a file's inputs. It is refused if it needs any that this release does not give."""
    names = recorded or INPUTS_OF_0_1_0
    given = {*input_names(), *RETIRED}
    if unknown := [name for name in names if name not in given and not name.split(".")[1].startswith("own")]:
        raise NoModelError(
            f"{file} was made for other inputs than this release gives a model ({some(unknown)}). "
            "Use the release that made it, or train again."
        )
    return names


def columns_of(names: list[str], prefix: str) -> list[str]:
    return [name for name in names if name.startswith(f"{prefix}.")]


def migrated(weights: dict[str, Tensor], trained_on: list[str], config: ModelConfig) -> dict[str, Tensor]:
    """The weights for the inputs of `config`."""
    before, now = _layout(trained_on, config.patch), _layout(input_names(config.own), config.patch)
    result = dict(weights)
    for key, values in weights.items():
        layer = key.split(".")[0]
        if key.startswith("head.mix."):
            result[key] = by_name(values, 0, before["head"], now["head"])
        elif layer.startswith("embed") and layer in now and key.endswith("weight"):
            result[key] = by_name(values, 1, before[layer], now[layer])
    return result


def by_name(values: Tensor, axis: int, before: list[str], now: list[str]) -> Tensor:
    """Reorders an axis from the names `before` to the names `now`. New names get zeros."""
    if values.shape[axis] != len(before):
        raise ValueError("its weights do not fit the inputs that it names")
    place = {name: number for number, name in enumerate(before)}
    padded = torch.cat([values, torch.zeros_like(values.narrow(axis, 0, 1))], axis)
    return padded.index_select(axis, torch.tensor([place.get(name, len(before)) for name in now]))


def _layout(names: list[str], patch: int) -> dict[str, list[str]]:
    """For each layer that meets the inputs, the name of each of its columns."""

    def for_each_step(prefix: str) -> list[str]:
        return [f"{step} {name}" for step in range(patch) for name in columns_of(names, prefix)]

    return {
        "embed_past": columns_of(names, "past"),
        "embed_static": columns_of(names, "static"),
        "embed_calendar": columns_of(names, "clock") + for_each_step("past.day"),
        "embed_ahead": for_each_step("ahead"),
        "head": for_each_step("anchors"),
    }
