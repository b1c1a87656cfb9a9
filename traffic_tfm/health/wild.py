"""Finds wild readings for a report. `panel.wild` has the finer rule by which windows leave them out."""

import numpy as np

from traffic_tfm.health.faults import Array, Mask
from traffic_tfm.task import WILD_MULTIPLES

PEAK_DAYS = 14
MIN_DAYS = 3


def wild_days(measure: str, highs: Array) -> Mask:
    """Takes the highest reading of each day (day, segment). Marks those that are wild at any hour.

    The second highest of the two weeks before stands for the peak. What two days in a row reach is a rise.
    """
    highs = np.nan_to_num(highs, nan=-1, neginf=-1)
    highest, peak = np.full((2, *highs.shape), -1, np.float32)
    days = np.zeros(highs.shape, np.int8)
    for back in range(1, PEAK_DAYS + 1):
        earlier = highs[:-back]
        peak[back:] = np.maximum(peak[back:], np.minimum(highest[back:], earlier))
        highest[back:] = np.maximum(highest[back:], earlier)
        days[back:] += earlier >= 0
    slack = 0.15 * highs.mean(where=highs >= 0) if (highs >= 0).any() else 0  # about half the network's spread
    limit = sum(WILD_MULTIPLES[measure]) * peak + slack
    padded = np.pad(highs, ((1, 1), (0, 0)))
    day_before, next_day = padded[:-2], padded[2:]
    return np.asarray((days >= MIN_DAYS) & (highs > limit) & (next_day <= limit) & (day_before <= limit))
