"""The baselines that every model has to beat.

Like the network, each gives ordered quantiles (B, H, N, Q) in the measure's unit. A window holds no targets, so a
forecaster cannot see them.
"""

from collections.abc import Callable
from statistics import NormalDist

from torch import Tensor

from traffic_tfm.panel.windows import Window, first_finite
from traffic_tfm.task import QUANTILES


def weekly_profile(window: Window) -> Tensor:
    return _around(window.weekly_profile(), window)


def persistence(window: Window) -> Tensor:
    """The last reading; the weekly profile where there is no recent one."""
    return _around(first_finite(window.newest()[0][:, None], window.weekly_profile()), window)


BASELINES: dict[str, Callable[[Window], Tensor]] = {"persistence": persistence, "weekly_profile": weekly_profile}


def _around(point: Tensor, window: Window) -> Tensor:
    """A rough interval, which calibration then scales for each lead time."""
    z = point.new_tensor([NormalDist().inv_cdf(level) for level in QUANTILES])
    return point[..., None] + 0.3 * window.spread[:, None, :, None] * z
