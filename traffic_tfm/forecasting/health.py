"""Why a forecast is degraded. Each segment is judged against its own past, before the origin only."""

import math

import torch
from torch import Tensor

from traffic_tfm.panel.windows import KNOWN, RECENT_STEPS, Window, observed

REASONS = ("stale_input", "no_history", "suspect_sensor", "weather_missing", "baseline", "closed")
CLOSED = 1 << REASONS.index("closed")  # the one reason that holds for a step, not for a whole forecast
SUSPECT = 1 << REASONS.index("suspect_sensor")


def reasons_text(bits: int) -> str:
    return ",".join(reason for place, reason in enumerate(REASONS) if bits >> place & 1)


def degraded(window: Window, measure: str, trusted: Tensor, needs_weather: bool, is_baseline: bool) -> Tensor:
    """B, N: one bit for each of REASONS but the last."""
    seen = observed(window.recent)
    no_history = (window.reporting == 0) & (seen.sum(1) == 0)
    flags = [
        _stale(window, seen) & ~no_history,
        no_history,
        _suspect(window, measure) & ~trusted,
        (window.known[..., KNOWN.index("weather_available")].amin(1) == 0) & needs_weather,
        torch.full_like(no_history, is_baseline),
    ]
    return torch.stack([flag.long() << place for place, flag in enumerate(flags)]).sum(0)


def _stale(window: Window, seen: Tensor) -> Tensor:
    """Silent for longer than the segment's own rate of reporting makes likely."""
    _, age = window.newest()
    count = seen.sum(1)
    since_first = (seen * torch.arange(RECENT_STEPS, 0, -1)[:, None]).amax(1)
    rate = (count / (since_first - age).clamp_min(1)).where(count > 1, window.reporting)
    return (1 - rate) ** age < 0.02


def _suspect(window: Window, measure: str) -> Tensor:
    """Frozen on one value, or counting almost nothing on a road that is usually busy. A closure looks the same."""
    is_count = measure == "volume"
    steps = 6 if is_count else 36  # a speed can rest on one value for an hour at night
    recent, usual = window.recent[:, -steps:], window.usual[:, -steps:]
    enough = recent.isfinite().sum(1) >= 2 * steps // 3
    highest = recent.nan_to_num(-math.inf).amax(1)
    expected = usual.where(recent.isfinite(), math.nan)
    lowest = recent.nan_to_num(math.inf).amin(1)
    usually_varies = expected.nan_to_num(-math.inf).amax(1) > expected.nan_to_num(math.inf).amin(1)
    frozen = (highest == lowest) & usually_varies & (highest >= (20 if is_count else 1))
    usual_mean = expected.nanmean(1)
    silent = (highest < 0.05 * usual_mean) & (usual_mean >= 10)
    return enough & (frozen | silent)
