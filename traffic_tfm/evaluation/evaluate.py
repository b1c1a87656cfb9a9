"""Scores a model beside the baselines, on the same rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.display import Parts, Result
from traffic_tfm.evaluation.metrics import Scorer
from traffic_tfm.forecasting.baselines import BASELINES
from traffic_tfm.forecasting.degraded import SUSPECT
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Batch, Request, predict, to_frame
from traffic_tfm.instants import as_times
from traffic_tfm.panel.windows import KNOWN, Windows
from traffic_tfm.task import MEDIAN, RAIN_MM_PER_H

WEATHER_NOTE = "Observed weather stood in for weather forecasts, so any gain from weather is an upper bound."
RUSH_HOURS = (7, 8, 16, 17, 18)
FLOWING, JAMMED = 0.85, 0.6  # shares of a segment's mean speed
NIGHT_HOURS = (22, 23, 0, 1, 2, 3, 4)

OnRows = Callable[[pd.DataFrame], None]


@dataclass(frozen=True, repr=False)
class Scores(Result):
    by_slice: pd.DataFrame  # indexed by slice and forecaster
    by_lead: pd.DataFrame  # indexed by forecaster and lead
    by_segment: pd.DataFrame = field(default_factory=pd.DataFrame)  # scored, mae, weekly_profile, skill
    by_origin: pd.DataFrame = field(default_factory=pd.DataFrame)  # the same columns

    @property
    def scored(self) -> int:
        return int(self.by_slice["scored"].max()) if len(self.by_slice) else 0

    def mae(self, forecaster: str = "model", part: str = "all") -> float:
        return float(self.by_slice["mae"][part, forecaster])

    def parts(self) -> Parts:
        model = self.by_slice.xs("model", level="forecaster")
        errors = self.by_slice["mae"].unstack("forecaster").loc[model.index].map("{:.3f}".format)
        columns = {
            "": model.index.str.replace("_", " "),
            "scored": model["scored"].map("{:,}".format),
            "MAE": errors["model"],
            "weekly profile": errors["weekly_profile"],
            "persistence": errors["persistence"],
            "in 80%": model["coverage_80"].map("{:.1%}".format),
            "in 90%": model["coverage_90"].map("{:.1%}".format),
        }
        return [pd.DataFrame(columns)]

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


def evaluate(model: Model, windows: Windows, request: Request, stop: int, on_rows: OnRows | None = None) -> Scores:
    return score(predict(model, windows, request), windows, stop, on_rows)


def score(batches: Iterable[Batch], windows: Windows, stop: int, on_rows: OnRows | None = None) -> Scores:
    """Scores every reading before step `stop`. `on_rows` gets the forecasts with `actual` and the baselines."""
    panel, scorer = windows.panel, Scorer()
    by_segment = torch.zeros(len(panel.segment_ids), 3, dtype=torch.float64)
    by_origin = torch.zeros(windows.steps, 3, dtype=torch.float64)
    for batch in batches:
        actual = batch.rows(windows.targets(batch.request.origins, batch.request.tiles, stop))
        baselines = {name: batch.rows(baseline(batch.window)[..., MEDIAN]) for name, baseline in BASELINES.items()}
        scorer.add({"model": batch.quantiles, **baselines}, actual, _slices(batch, windows, actual))
        errors = [(point - actual).abs() for point in (batch.quantiles[..., MEDIAN], baselines["weekly_profile"])]
        sums = torch.stack([term.double().nansum(1) for term in (actual.isfinite(), *errors)], 1)
        by_segment.index_add_(0, batch.segment, sums)
        by_origin.index_add_(0, batch.origin, sums)
        if on_rows:
            on_rows(to_frame(batch.model, panel, [batch], {"actual": actual, **baselines}))
    segments = pd.Index(panel.segment_ids, name="segment_id")
    origins = as_times(panel.time_s(torch.arange(windows.steps))).rename("origin")
    return Scores(scorer.by_slice(), scorer.by_lead(), _means(by_segment, segments), _means(by_origin, origins))


def _means(sums: Tensor, index: "pd.Index[Any]") -> pd.DataFrame:
    scored, model_errors, profile_errors = sums.T
    columns = {
        "scored": scored.long(),
        "mae": model_errors / scored,
        "weekly_profile": profile_errors / scored,
        "skill": (1 - model_errors / profile_errors).where(profile_errors > 0, torch.nan),
    }
    return pd.DataFrame({name: values.numpy() for name, values in columns.items()}, index).query("scored > 0")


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
