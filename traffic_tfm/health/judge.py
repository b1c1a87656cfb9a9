"""The faults of sensors at a moment, from the readings before it alone.

Axes: B moments, S steps, N segments.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from traffic_tfm.health.faults import ENOUGH, Array, Fault, Mask, Stretch, has_jumped, is_near_zero, is_stuck
from traffic_tfm.task import Task

EARLIER_DAYS = (7, 14, 21, 28, 2)  # the last stands in where there are no earlier weeks
NEWEST_COUNTS, NEWEST_OTHERS = 6, 36  # steps; a speed can rest on one value for an hour at night
LEAST_STUCK_COUNT = 20
UNLIKELY = 0.02

Steps = NDArray[np.int64]


def hourly(task: Task, hours: int = 24) -> Steps:
    """One step in each of the hours before a moment, oldest first. Its minute varies, but is the same every day."""
    back, steps_per_hour = np.arange(hours)[::-1], task.steps_per_day // 24
    return -1 - back * steps_per_hour - back % 24 % steps_per_hour


def steps_judged(task: Task) -> tuple[Steps, Steps, Steps]:
    """Relative to a moment: every step of its last day or more, and two samples (earlier day, S).

    The first is of EARLIER_DAYS, and the second has a few steps of every day in four weeks.
    """
    newest = _newest(task)
    sample = np.concatenate([hourly(task), newest[:: len(newest) // NEWEST_COUNTS]])
    earlier = sample - np.array(EARLIER_DAYS)[:, None] * task.steps_per_day
    month = hourly(task)[::6] - np.arange(1, max(EARLIER_DAYS) + 1)[:, None] * task.steps_per_day
    return np.arange(-max(task.steps_per_day, len(newest)), 0), earlier, month


def judge(
    task: Task, moments: Steps, read: Callable[[Steps], Array], is_occasion: Mask, former_level: Array, trusted: Mask
) -> NDArray[np.int64]:
    """B, N: the bits of Fault.

    `read` takes steps (B, ...) and gives their readings (B, ..., N). `is_occasion` is by step: a holiday is no jump,
    and nothing to compare with. `former_level` (B, N) remembers more than the weeks that are read.
    """
    if task.measure == "speed":  # a holiday moves a day's mean speed too little to pass for a fault
        is_occasion = np.zeros_like(is_occasion)
    recent_steps, earlier_steps, month_steps = (np.add.outer(moments, steps) for steps in steps_judged(task))
    recent = read(recent_steps)
    earlier = read(np.where(is_occasion[earlier_steps.clip(0)], -1, earlier_steps)).swapaxes(0, 1)
    day, newest = Stretch.of(recent[:, hourly(task)]), Stretch.of(recent[:, _newest(task)])
    earlier_days, earlier_newest = Stretch.of(earlier[:, :, :24]), Stretch.of(earlier[:, :, 24:])
    is_ordinary = ~is_occasion[recent_steps.clip(0)].any(1, keepdims=True)
    is_count = task.measure == "volume"

    has_varied = (day.low < day.high) | (earlier_days.low < earlier_days.high).any(0)
    has_varied |= (former_level > 0) & ~np.isclose(former_level, day.mean)
    stuck = is_stuck(newest, has_varied, LEAST_STUCK_COUNT if is_count else 1) | is_stuck(day, has_varied)

    each_day = Stretch.of(read(month_steps.clip(-1)).swapaxes(0, 1))
    sound_days = np.where(each_day.share == 1, each_day.mean, np.nan)
    usual_day = np.fmax(former_level, np.fmax.reduce(np.concatenate([_means_of_enough(earlier_days), sound_days])))
    usual_newest = np.fmin.reduce(_means_of_enough(earlier_newest))
    has_recovered = newest.mean > usual_day / 2
    near_zero = (is_near_zero(day, usual_day) & ~has_recovered) | (is_near_zero(newest, usual_newest) & is_ordinary)

    # Two days ago may have been a Sunday, which matters little only to speeds.
    has_weeks = (earlier_days.share[:-1] >= ENOUGH).any(0)
    earlier_days.share[-1] *= ~has_weeks & (task.measure == "speed")
    jump = has_jumped(task.measure, day, earlier_days) & is_ordinary & ~stuck & ~near_zero

    silent, late = _silent_and_late(recent[:, -task.steps_per_day :], earlier_days.share.max(0))
    suspect = stuck * Fault.STUCK.value + near_zero * Fault.NEAR_ZERO.value + jump * Fault.JUMP.value
    return np.asarray(silent * Fault.SILENT.value + late * Fault.LATE.value + suspect * ~trusted)


def _newest(task: Task) -> Steps:
    return np.arange(-NEWEST_COUNTS if task.measure == "volume" else -NEWEST_OTHERS, 0)


def _means_of_enough(stretches: Stretch) -> Array:
    return np.where(stretches.share >= ENOUGH, stretches.mean, np.nan)


def _silent_and_late(day: Array, usual_share: Array) -> tuple[Mask, Mask]:
    """Takes the last day (B, S, N). A sensor is late if, at its own rate of reporting, such a pause is unlikely."""
    is_read = np.isfinite(day)
    count = is_read.sum(1, np.int16)
    place = np.arange(1, day.shape[1] + 1, dtype=np.int16)[:, None]
    until = (is_read * place).max(1)
    pause = day.shape[1] - until
    since_first = (is_read * place[::-1]).max(1)
    rate = np.where(count > 1, count / np.maximum(since_first - pause, 1), usual_share)
    return count == 0, (count > 0) & ((1 - rate) ** pause < UNLIKELY)
