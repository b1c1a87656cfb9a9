"""Since when a fault has lasted. Axes: S hourly samples, oldest first; N segments."""

import warnings

import numpy as np
from numpy.typing import NDArray

from traffic_tfm.health.faults import NEAR_ZERO_SHARE, Array, Fault

WEEK_HOURS = 7 * 24
JUMP_LASTS_HOURS = 16 * 24  # after that, the new level is the usual one


def onsets(fault: Fault, samples: Array, former_level: Array) -> tuple[NDArray[np.intp], Array]:
    """Returns the sample with which the fault began, and for a jump how many times its earlier level a sensor reads."""
    factor = np.full(samples.shape[1], np.nan, np.float32)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # means of nothing are NaN
        if fault == Fault.JUMP:
            return _jump(samples)
        if fault == Fault.STUCK:
            newest = len(samples) - 1 - np.isfinite(samples)[::-1].argmax(0)
            fits = samples == np.take_along_axis(samples, newest[None], 0)
        else:
            fits = samples < 2 * NEAR_ZERO_SHARE * np.fmax(former_level, np.nanmean(samples, 0))
    # One reading that is clearly sound outweighs a night that was quiet anyway.
    return _start_of_run(np.where(fits, 1, -12) * np.isfinite(samples)), factor


def _jump(samples: Array) -> tuple[NDArray[np.intp], Array]:
    before = _oldest_of_its_hour(samples)
    rough = _ratio(samples[-24:], before[-24:])
    votes = np.nan_to_num(np.sign(np.abs(samples - before) - np.abs(samples - rough * before)))
    votes[:-JUMP_LASTS_HOURS] = -1
    start = _start_of_run(votes)
    is_after = np.arange(len(samples))[:, None] >= start
    return start, _ratio(np.where(is_after, samples, np.nan), before)


def _oldest_of_its_hour(samples: Array) -> Array:
    """For each sample, the oldest at the same hour of the week; without one, that of two days before."""
    before = np.full_like(samples, np.nan)
    for hours in (48, *range(WEEK_HOURS, len(samples), WEEK_HOURS)):
        before[hours:] = np.where(np.isnan(samples[:-hours]), before[hours:], samples[:-hours])
    return before


def _ratio(now: Array, before: Array) -> Array:
    return np.asarray(np.nansum(now + 0 * before, 0) / np.nansum(before + 0 * now, 0))  # the products copy the gaps


def _start_of_run(votes: NDArray[np.number]) -> NDArray[np.intp]:
    """The latest start from which the votes until the end have their highest sum."""
    return np.asarray(len(votes) - 1 - votes[::-1].cumsum(0).argmax(0))
