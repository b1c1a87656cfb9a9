"""The name of everything that the network is fed, in order.

Weights fit only the inputs that they were trained on. So every file with weights records these names, and is refused
if they differ. When the meaning of an input changes, change its name.
"""

import hashlib
import json
from typing import Any

from traffic_tfm.errors import NoModelError, some
from traffic_tfm.panel.day_flags import DAY_FLAGS
from traffic_tfm.panel.panel import ROAD_ATTRIBUTES
from traffic_tfm.panel.windows import BIN_WIDTHS, BINS, KNOWN, LAGS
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
# Files from release 0.1.0 do not name their inputs. This is the digest of the inputs that it had.
UNNAMED_INPUTS = "c98fbbbb508a0f77"


def input_names() -> list[str]:
    """Such as `ahead.known.works`."""
    return [
        f"{tensor}.{group}.{name}" for tensor in INPUTS for group, names in INPUTS[tensor].items() for name in names
    ]


def width(tensor: str) -> int:
    return sum(map(len, INPUTS[tensor].values()))


def digest(names: list[str]) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]


def check_inputs(recorded: list[str] | None, file: object) -> None:
    present = input_names()
    if (digest(recorded) if recorded else UNNAMED_INPUTS) != digest(present):
        differing = sorted(set(recorded or present) ^ set(present))
        detail = f" ({some(differing)})" if differing else ""
        raise NoModelError(
            f"{file} was made for other inputs than this release gives a model{detail}. "
            "Use the release that made it, or train again."
        )
