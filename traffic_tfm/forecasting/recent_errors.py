"""Refreshes a model's calibration each day, by replaying it on a fixed sample of the week before.

Replays are shown no weather or works, since what was known of those then may be gone. So the factors depend on
the model, the calendar and earlier readings alone, and every interface arrives at the same ones.
Occasions are left out, since their errors are not those of the days after. Days are counted from 1970 in UTC.
"""

import math
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from traffic_tfm.forecasting.calibration import WET, Calibration, Errors
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.parallel import parallel_map
from traffic_tfm.panel.windows import KNOWN, Windows, replayed_days
from traffic_tfm.task import DAY_S

ROWS_PER_DAY = 1500
MIN_ORIGINS_PER_DAY = 12
ENOUGH_READINGS = 500  # for each lead time
RECENT_SHARE = 0.6  # in the factors for hours and sizes, which one week leaves noisy


class _Replay(NamedTuple):
    origins_s: Tensor  # rows
    quantiles: Tensor  # rows, H, Q
    conditions: Tensor  # rows, H, C
    segments: Tensor  # rows


@dataclass
class RecentErrors:
    """Serves one model and one set of segments. To use it with a newer panel, call `forget` with what changed."""

    model: Model
    _replays: dict[int, _Replay] = field(default_factory=dict)
    _calibrations: dict[int, Calibration] = field(default_factory=dict)

    def calibrations(self, windows: Windows, origins: Tensor) -> tuple[list[Calibration], Tensor]:
        """Returns the calibration of each day among the origins, and each origin's place in that list."""
        days, place = (windows.panel.time_s(origins) // DAY_S).unique(return_inverse=True)
        for day in days.tolist():
            if day not in self._calibrations:
                self._calibrations[day] = self._fit(windows, day)
        return [self._calibrations[day] for day in days.tolist()], place

    def forget(self, changed_s: float) -> None:
        """Drops what depends on inputs from `changed_s` on. Minus infinity drops everything."""
        changed_day = changed_s // DAY_S if math.isfinite(changed_s) else changed_s
        self._replays = {day: replay for day, replay in self._replays.items() if day < changed_day}
        self._calibrations = {day: known for day, known in self._calibrations.items() if day <= changed_day}

    def _fit(self, windows: Windows, today: int) -> Calibration:
        panel = windows.panel
        from_training = self.model.calibration
        assert from_training is not None
        days = range(today - replayed_days(panel.task), today)
        new = [day for day in days if day not in self._replays]
        replays = self._replays | dict(zip(new, parallel_map(partial(self._replay, windows), new), strict=True))
        self._replays = {day: replays[day] for day in days}
        origins_s, quantiles, shown, segments = map(torch.cat, zip(*self._replays.values(), strict=True))
        if not len(segments):
            return from_training
        steps = ((origins_s - panel.start_s) // panel.task.step_s)[:, None] + torch.arange(panel.task.horizon)
        is_over = panel.time_s(steps + 1) <= today * DAY_S
        steps = steps.where(is_over, 0)
        actual = panel.values[steps, segments[:, None]].where(is_over & ~panel.flag("occasion")[steps], math.nan)
        # The fewer the days and readings, the more the calibration from training counts.
        seen = actual.isfinite()
        share_of_days = len((origins_s[seen.any(1)] // DAY_S).unique()) / len(days)
        trust = share_of_days * (seen.sum(0) / ENOUGH_READINGS).clamp_max(1)
        recent = Calibration.fit(Errors(quantiles, actual, shown), knows_its_skew=self.model.network is not None)
        widening = from_training.widening.lerp(recent.widening, RECENT_SHARE * trust.mean())
        widening[WET] = from_training.widening[WET]  # replays are shown no rain
        return Calibration(from_training.by_lead.lerp(recent.by_lead, trust[:, None]), widening)

    def _replay(self, windows: Windows, day: int) -> _Replay:
        """Origins are spread evenly over the day. Those that the model trained on would flatter it."""
        panel, task = windows.panel, windows.panel.task
        tile_count, places = panel.tiles.shape
        count = min(max(ROWS_PER_DAY // places, MIN_ORIGINS_PER_DAY), task.steps_per_day * tile_count)
        random = torch.Generator().manual_seed(day % 2**32)
        share_of_day = (torch.arange(count) + torch.rand(1, generator=random)) / count
        step_of_day = (share_of_day * task.steps_per_day).long().clamp_max(task.steps_per_day - 1)
        origins = step_of_day - (panel.start_s - day * DAY_S) // task.step_s
        tiles = torch.randperm(tile_count, generator=random)[torch.arange(count) % tile_count]
        train_end = panel.step_at(datetime.fromisoformat(self.model.lineage.train_end))
        unseen = origins >= max(train_end, 0)
        origins, tiles = origins[unseen], tiles[unseen]
        if not len(origins):
            return _Replay(origins, torch.empty(0, *self.model.shape), tiles.new_empty(0, task.horizon, 3), tiles)
        core = panel.core[tiles]
        window = windows.cut(origins, tiles).without(*(name for name in KNOWN if name != "works_available"))
        quantiles = self.model(window).transpose(1, 2)[core]
        shown = self.model.conditions(window).transpose(1, 2)[core]
        origins_s = panel.time_s(origins)[:, None].expand_as(core)[core]
        return _Replay(origins_s, quantiles, shown, panel.tiles[tiles][core])
