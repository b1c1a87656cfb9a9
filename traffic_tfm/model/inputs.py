"""The name of everything that the network is fed, in order.

Weights fit only the inputs that they were trained on. So every file with weights records these names, and
`migration` moves the weights by them. When the meaning of an input changes, change its name.
"""

from collections.abc import Collection
from typing import Any

from traffic_tfm.panel.day_flags import DAY_FLAGS
from traffic_tfm.panel.panel import ROAD_ATTRIBUTES
from traffic_tfm.panel.windows import BIN_WIDTHS, BINS, KNOWN, LAGS, is_of_events
from traffic_tfm.task import QUANTILE_NAMES

HARMONICS = range(1, 9)  # of the day
RATIO_STEPS = (3, 12, 48, BINS * sum(BIN_WIDTHS))  # the newest steps whose level is compared with the usual
SURPRISE_STEPS = (3, BINS)

# For each tensor that the network takes: its groups of columns, and each group's columns.
INPUTS: dict[str, dict[str, list[Any]]] = {
    "past": {
        "level": list(range(BINS)),
        "surprise": list(range(BINS)),
        "share_read": list(range(BINS)),
        "known": list(KNOWN),
        "day": list(DAY_FLAGS),
    },
    "static": {
        "ratio": list(RATIO_STEPS),
        "sensor": ["spread", "mean", "reporting", "lateness"],
        "road": list(ROAD_ATTRIBUTES),
        "road_is_known": list(ROAD_ATTRIBUTES),
    },
    "ahead": {
        "usual": [LAGS[0]],
        "departure": list(LAGS[1:]),
        "lag_range": ["alike"],
        "has_lag": [LAGS[0], "weekly_median"],
        "known": list(KNOWN),
    },
    "clock": {"sine": list(HARMONICS), "cosine": list(HARMONICS), "weekday": list(range(7))},
    "anchors": {
        "departure": list(LAGS[1:]),
        "last": ["reading"],
        "usual": [LAGS[0]],
        "surprise": list(SURPRISE_STEPS),
        "smoothing": [LAGS[0]],
        "in_proportion": list(RATIO_STEPS),
    },
    "tokens": {"bin_widths": list(BIN_WIDTHS)},
    "output": {"quantiles": list(QUANTILE_NAMES)},
}


def inputs_with(own: Collection[str]) -> dict[str, dict[str, list[Any]]]:
    """INPUTS, with the channels of the user's own inputs."""
    values = {"own": list(own), "own_is_known": [channel for channel in own if not is_of_events(channel)]}
    added = {"past": values, "ahead": values, "anchors": {"own": list(own), "own_in_proportion": list(own)}}
    return {tensor: groups | added.get(tensor, {}) for tensor, groups in INPUTS.items()}


def input_names(own: Collection[str] = ()) -> list[str]:
    """Such as `ahead.known.works`."""
    return [
        f"{tensor}.{group}.{name}"
        for tensor, groups in inputs_with(own).items()
        for group, names in groups.items()
        for name in names
    ]


def width(tensor: str, own: Collection[str] = ()) -> int:
    return sum(map(len, inputs_with(own)[tensor].values()))
