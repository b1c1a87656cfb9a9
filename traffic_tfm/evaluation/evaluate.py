"""Scores a model beside the baselines, on the same rows."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.evaluation.metrics import Scorer
from traffic_tfm.forecasting.baselines import BASELINES
from traffic_tfm.forecasting.health import SUSPECT
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Batch, Request, predict, to_frame
from traffic_tfm.forecasting.recent_errors import RecentErrors
from traffic_tfm.panel.windows import KNOWN, Windows
from traffic_tfm.store.revisions import Revisions
from traffic_tfm.task import MEDIAN

WEATHER_NOTE = "Observed weather stood in for weather forecasts, so any gain from weather is an upper bound."
RAIN_MM_PER_H = 0.5
RUSH_HOURS = (7, 8, 16, 17, 18)
FLOWING, JAMMED = 0.85, 0.6  # shares of a segment's mean speed
NIGHT_HOURS = (22, 23, 0, 1, 2, 3, 4)


@dataclass(frozen=True)
class Scores:
    by_slice: pd.DataFrame  # indexed by slice and forecaster
    by_lead: pd.DataFrame  # indexed by forecaster and lead
    by_segment: pd.DataFrame = field(default_factory=pd.DataFrame)  # scored, mae, weekly_profile, skill

    @property
    def scored(self) -> int:
        return int(self.by_slice["scored"].max()) if len(self.by_slice) else 0

    def mae(self, forecaster: str = "model", part: str = "all") -> float:
        return float(self.by_slice["mae"][part, forecaster])

    def __str__(self) -> str:
        lines = [
            f"  {'':<16}{'scored':>11}{'MAE':>10}{'weekly profile':>16}{'persistence':>13}{'in 80%':>8}{'in 90%':>8}"
        ]
        for part, row in self.by_slice.xs("model", level="forecaster").iterrows():
            errors = (
                f"{row['mae']:>10.3f}{self.mae('weekly_profile', str(part)):>16.3f}"
                f"{self.mae('persistence', str(part)):>13.3f}"
            )
            lines.append(
                f"  {str(part).replace('_', ' '):<16}{row['scored']:>11,.0f}{errors}"
                f"{row['coverage_80']:>8.1%}{row['coverage_90']:>8.1%}"
            )
        return "\n".join(lines)

    def as_dict(self) -> dict[str, Any]:
        """The model's overall metrics at the top, then `slices` and `leads` with every forecaster."""

        def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
            return [
                {str(k): v for k, v in row.items() if pd.notna(v)} for row in frame.reset_index().to_dict("records")
            ]

        slices = records(self.by_slice)
        overall = {
            row["forecaster"]: {k: v for k, v in row.items() if k in self.by_slice}
            for row in slices
            if row["slice"] == "all"
        }
        return {**overall.pop("model"), "baselines": overall, "slices": slices, "leads": records(self.by_lead)}


def evaluate(
    model: Model,
    windows: Windows,
    request: Request,
    stop: int,
    trusted: Collection[str] = (),
    on_rows: Callable[[pd.DataFrame], None] | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
    revisions: Revisions | None = None,
) -> Scores:
    """Every valid reading before step `stop` is scored.

    `on_rows` gets the forecasts with `actual` and the baselines.
    With `revisions`, each origin sees the readings as they then were.
    """
    scorer, done = Scorer(), 0
    sums = torch.zeros(len(windows.panel.segment_ids), 3, dtype=torch.float64)
    for batch in (
        _as_known(model, windows, request, trusted, revisions)
        if revisions
        else predict(model, windows, request, trusted)
    ):
        actual = batch.rows(windows.targets(batch.request.origins, batch.request.tiles, stop))
        baselines = {name: batch.rows(baseline(batch.window)[..., MEDIAN]) for name, baseline in BASELINES.items()}
        scorer.add({"model": batch.quantiles, **baselines}, actual, _slices(batch, windows, actual))
        terms = [
            actual.isfinite(),
            *((point - actual).abs() for point in (batch.quantiles[..., MEDIAN], baselines["weekly_profile"])),
        ]
        sums.index_add_(0, batch.segment, torch.stack([term.double().nansum(1) for term in terms], 1))
        if on_rows:
            on_rows(to_frame(model, windows.panel, [batch], {"actual": actual, **baselines}))
        done += len(batch.request.origins)
        on_progress(done / len(request.origins))
    return Scores(scorer.by_slice(), scorer.by_lead(), _by_segment(sums, windows.panel.segment_ids))


def _by_segment(sums: Tensor, segment_ids: list[str]) -> pd.DataFrame:
    scored, own, profile = sums.T
    columns = {
        "scored": scored.long(),
        "mae": own / scored,
        "weekly_profile": profile / scored,
        "skill": (1 - own / profile).where(profile > 0, torch.nan),
    }
    return pd.DataFrame(
        {name: values.numpy() for name, values in columns.items()}, pd.Index(segment_ids, name="segment_id")
    ).query("scored > 0")


def _as_known(
    model: Model, final: Windows, request: Request, trusted: Collection[str], revisions: Revisions
) -> Iterator[Batch]:
    windows, errors = Windows(replace(final.panel, values=final.panel.values.clone()), final.level), RecentErrors(model)
    for places, news in revisions.until(request.origins):
        if len(news.steps):
            windows.write(news.steps, news.segments, news.values)
            errors.forget(float(windows.panel.time_s(news.steps.min())))
        yield from predict(model, windows, request[places], trusted, errors)


def _slices(batch: Batch, windows: Windows, actual: Tensor) -> dict[str, Tensor]:
    panel, ahead = windows.panel, torch.arange(windows.panel.task.horizon)
    steps, origins = batch.origin[:, None] + ahead, batch.request.origins
    hindsight = batch.rows(
        windows.known(torch.full_like(origins, windows.steps), origins[:, None] + ahead, batch.request.tiles)
    )
    hour = panel.minute_of_day // 60
    return {
        "all": torch.ones_like(steps, dtype=torch.bool),
        "healthy_sensors": batch.degraded & SUSPECT == 0,
        "rush_hours": (torch.isin(hour, torch.tensor(RUSH_HOURS)) & ~panel.flag("rest_day"))[steps],
        "night": torch.isin(hour, torch.tensor(NIGHT_HOURS))[steps],
        "holidays": panel.flag("holiday")[steps],
        "rain": hindsight[..., 0] >= RAIN_MM_PER_H,
        "works": hindsight[..., KNOWN.index("works")] > 0,
        "jam_onset": _jam_onset(batch, actual, panel.task.measure),
    }


def _jam_onset(batch: Batch, actual: Tensor, measure: str) -> Tensor:
    """Jammed readings on segments that flowed at the origin. It selects by the outcome, so intervals cover less."""
    if measure not in ("speed", "travel_time"):
        return torch.zeros_like(actual, dtype=torch.bool)
    mean = batch.window.mean[batch.request.wanted][:, None]
    last = batch.window.newest()[0][batch.request.wanted][:, None]
    power = 1 if measure == "speed" else -1
    return ((last / mean) ** power >= FLOWING) & ((actual / mean) ** power < JAMMED)
