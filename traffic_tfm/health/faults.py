"""The faults that a sensor can have, and their rules. Each compares a stretch of readings with its past."""

from enum import IntFlag
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Mask = NDArray[np.bool_]

ENOUGH = 0.5  # of a stretch must have been read, for its values to be judged
BUSY = 10  # only a level from here up can be said to fall to nothing
NEAR_ZERO_SHARE = 0.05
JUMPS = {"volume": 1.6, "speed": 1.35, "occupancy": 3.0, "travel_time": 2.5}  # by so many times, up or down
AGREEING_WEEKS = 0.7  # the share of earlier weeks from which a day must differ so


class Fault(IntFlag):
    """The gravest comes first."""

    SILENT = 1  # for a day or more
    STUCK = 2
    NEAR_ZERO = 4  # a closure looks the same
    JUMP = 8  # in level or in unit
    LATE = 16  # silent for less than a day, but for longer than its own habits make likely


DEAD = Fault.SILENT | Fault.STUCK | Fault.NEAR_ZERO


class Stretch(NamedTuple):
    """A summary of some readings. Without any, its values are NaN."""

    share: Array  # of the steps that were read
    mean: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, readings: Array) -> Self:
        """Summarises the last axis but one. The mean leaves out the highest reading, which may be wild."""
        count = np.isfinite(readings).sum(-2, np.float32)
        low, high = np.fmin.reduce(readings, -2), np.fmax.reduce(readings, -2)
        total = np.fmax(readings, 0).sum(-2)  # `fmax` turns NaN into 0
        mean = np.where(count > 1, (total - high) / np.maximum(count - 1, 1), high)
        return cls(count / readings.shape[-2], mean, low, high)


def is_stuck(now: Stretch, has_varied: Mask, least: float = BUSY) -> Mask:
    """A value below `least` can repeat by chance."""
    return np.asarray((now.share >= ENOUGH) & (now.low == now.high) & (now.high >= least) & has_varied)


def is_near_zero(now: Stretch, usual: Array) -> Mask:
    return (now.share >= ENOUGH) & (usual >= BUSY) & (now.mean < NEAR_ZERO_SHARE * usual)


def has_jumped(measure: str, day: Stretch, earlier: Stretch) -> Mask:
    """`earlier` holds the same day in earlier weeks, along its first axis."""
    # Other measures than speed differ so much over a day that most of it must be there.
    enough = 0.4 if measure == "speed" else 0.85
    is_comparable = (earlier.share >= enough) & (day.share >= enough)
    factor = JUMPS[measure]
    chance = (
        3 * np.sqrt((day.mean + earlier.mean) / 24) if measure == "volume" else 0
    )  # small counts vary by themselves
    is_higher = is_comparable & (day.mean > factor * earlier.mean + chance)
    is_lower = is_comparable & (day.mean < earlier.mean / factor - chance)
    needed = np.maximum(AGREEING_WEEKS * is_comparable.sum(0), 1)
    return np.asarray((is_higher.sum(0) >= needed) | (is_lower.sum(0) >= needed))
