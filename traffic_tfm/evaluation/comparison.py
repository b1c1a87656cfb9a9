"""Scores several models on the same origins, and says whether they differ by more than chance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from traffic_tfm.display import Parts, Result
from traffic_tfm.evaluation.backtest import backtest
from traffic_tfm.evaluation.origins import WantedOrigins
from traffic_tfm.forecasting.model import Model
from traffic_tfm.panel.history import History
from traffic_tfm.progress import say
from traffic_tfm.task import DAY_S

CONFIDENCE = 0.95
MIN_BLOCKS, MAX_BLOCKS = 4, 12
TINY = 1e-9  # keeps the ratio defined for a block without any error


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """`scores` has a row for each model. Its `difference` is the MAE less the first model's, from `low` to `high`."""

    task: str
    unit: str
    origins: pd.DatetimeIndex
    scores: pd.DataFrame
    notes: list[str]

    def parts(self) -> Parts:
        span = f"from {self.origins[0]:%Y-%m-%d %H:%M} to {self.origins[-1]:%Y-%m-%d %H:%M} UTC"
        figures = self.scores.select_dtypes(float).map("{:,.3f}".format, na_action="ignore")
        table = figures.join(self.scores.filter(["verdict"])).astype(object).fillna("").reset_index()
        table.insert(1, "scored", self.scores["scored"].map("{:,}".format).tolist())
        return [f"Task {self.task} ({self.unit}), {len(self.origins):,} origins {span}:", table, *self.notes]

    def as_dict(self) -> dict[str, Any]:
        models = [row.dropna().to_dict() for _, row in self.scores.reset_index().iterrows()]
        return {
            "task": self.task,
            "unit": self.unit,
            "origins": len(self.origins),
            "models": models,
            "notes": self.notes,
        }


def compare(history: History, models: dict[str, Model], wanted: WantedOrigins) -> Comparison:
    """By default, on the origins that lie in the test span of every model."""
    last_trained = max(models.values(), key=lambda model: model.lineage.validation_end)
    origins = wanted.find(history, last_trained)
    for model in models.values():
        origins.check(history, model)
    results = {}
    for name, model in models.items():
        say(f"Scoring {name} from {len(origins.times):,} origins")
        results[name], _ = backtest(history, [(model, origins)])

    first_name, *others = results
    first = results[first_name]
    confidence = 1 - (1 - CONFIDENCE) / len(others)  # so that the intervals hold together
    rows: dict[str, dict[str, object]] = {}
    for name, result in results.items():
        rmse = result.scores.by_slice["rmse"]["all", "model"]
        rows[name] = {"scored": result.scores.scored, "mae": result.scores.mae(), "rmse": rmse}
        if name != first_name:
            errors = first.scores.by_origin.assign(other_mae=result.scores.by_origin["mae"])
            low, high = difference_interval(errors, history.task.horizon_s, confidence)
            difference = result.scores.mae() - first.scores.mae()
            rows[name] |= {"difference": difference, "low": low, "high": high, "verdict": _verdict(low, high)}

    notes = [
        f"`difference` is the MAE less that of {first_name}, and `low` to `high` its {CONFIDENCE:.0%} interval.",
        "That covers the luck of which days were scored. To see the luck of training, train again with another seed.",
    ]
    notes += dict.fromkeys(note for result in results.values() for note in result.notes)
    scores = pd.DataFrame.from_dict(rows, "index").rename_axis("model")
    return Comparison(first.task, first.unit, first.origins, scores, notes)


def difference_interval(errors: pd.DataFrame, horizon_s: int, confidence: float) -> tuple[float, float]:
    """The interval of `other_mae` less `mae`, which `errors` gives by origin with `scored`. NaN with too few days.

    Errors of neighbouring origins, and of all segments at one time, move together. So the origins are cut into a few
    long blocks, of at least a day and two horizons, and only the blocks count as independent. Blocks are compared by
    the ratio of their errors, so that one hard week does not hide what all the others agree on.
    """
    seconds = (errors.index - errors.index.min()).total_seconds().to_numpy()
    block_days = np.ceil(max(DAY_S, 2 * horizon_s, (seconds.max() + 1) / MAX_BLOCKS) / DAY_S)
    block = seconds // (block_days * DAY_S)
    scored = errors["scored"].groupby(block).sum()
    if len(scored) < MIN_BLOCKS:
        return np.nan, np.nan
    first = (errors["mae"] * errors["scored"]).groupby(block).sum() + TINY
    other = (errors["other_mae"] * errors["scored"]).groupby(block).sum() + TINY
    spread = np.sqrt(np.cov(np.log(other / first), aweights=scored))
    # The overall ratio follows the blocks with large errors, so it rests on fewer blocks than there are.
    shares = (first + other) / (first + other).sum()
    margin = stats.t.ppf((1 + confidence) / 2, len(scored) - 1) * spread * np.sqrt((shares**2).sum())
    mae, other_mae = first.sum() / scored.sum(), other.sum() / scored.sum()
    return float(other_mae * np.exp(-margin) - mae), float(other_mae * np.exp(margin) - mae)


def _verdict(low: float, high: float) -> str:
    if np.isnan(low):
        return "too few days to tell"
    if low <= 0 <= high:
        return "within chance"
    return "better" if high < 0 else "worse"
