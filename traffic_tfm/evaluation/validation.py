"""What the validation span decides once training is over: the width of the intervals, and whether a model serves."""

from dataclasses import dataclass, replace
from datetime import datetime

import torch

from traffic_tfm.evaluation.evaluate import Scores, evaluate
from traffic_tfm.forecasting.baselines import BASELINES
from traffic_tfm.forecasting.calibration import Calibration, Errors
from traffic_tfm.forecasting.model import Model, load_network
from traffic_tfm.forecasting.occasions import is_occasion
from traffic_tfm.forecasting.predict import Request, predict
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.history import History
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.windows import Level, Windows
from traffic_tfm.training.fitted import Fitted, Lineage

MIN_READINGS = 100
CALIBRATION_ROWS, SCORING_ROWS = 30_000, 80_000
CLEAR_MARGIN = 0.15  # a contest that a tenth of the rows decides by this share of the error is not run in full


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str
    is_clear: bool = False


def calibrated_model(fitted: Fitted, lineage: Lineage, unit: str | None, panel: Panel) -> tuple[Model, Windows]:
    """The model, and the panel's windows at its level."""
    level = Level(fitted.config.level_mean, fitted.config.level_spread)
    windows = Windows(panel, level)
    model = Model("unregistered", lineage, level, unit, load_network(fitted.config, fitted.weights))
    return calibrated(model, windows), windows


def best_baseline(model: Model, scores: Scores, windows: Windows) -> Model:
    """The one that did better in the model's validation scores, calibrated to serve in its place."""
    return calibrated(model.as_baseline(min(BASELINES, key=scores.mae)), windows)


def validation_steps(panel: Panel, lineage: Lineage) -> tuple[int, int]:
    return _step(panel, lineage.train_end), _step(panel, lineage.validation_end)


def validation_scores(model: Model, windows: Windows) -> Scores:
    start, stop = validation_steps(windows.panel, model.lineage)
    return evaluate(model, windows, _sample(windows.panel, start, stop, SCORING_ROWS), stop)


def contest(challenger: Model, champion: Model | None, history: History, windows: Windows) -> Verdict:
    """On the rows of the validation span that are later than anything that trained or stopped either model."""
    panel = windows.panel
    start = max(_step(panel, model.lineage.stopping_end) for model in (challenger, champion) if model)
    stop = _step(panel, challenger.lineage.validation_end)
    champion_windows = windows
    if champion and champion.uses_future_weather != challenger.uses_future_weather:
        champion_windows = Windows(load_panel(history, future_weather=champion.uses_future_weather), champion.level)

    def medians_scored(model: Model, shown: Windows, request: Request) -> Scores:
        return evaluate(replace(model, calibration=None), shown.with_level(model.level), request, stop)

    for rows in (SCORING_ROWS // 10, SCORING_ROWS):
        request = _sample(panel, start, stop, rows)
        scores = medians_scored(challenger, windows, request)
        champion_scores = medians_scored(champion, champion_windows, request) if champion else None
        verdict = judge(scores, champion_scores, min(int(panel.readings_per_step[start:stop].sum()), scores.scored))
        if verdict.is_clear:
            break
    return verdict


def judge(challenger: Scores, champion: Scores | None, readings: int) -> Verdict:
    """The challenger must beat both baselines and the champion, all scored on the same rows."""
    if readings < MIN_READINGS:
        reason = f"only {readings} readings are later than the models' training, and a decision needs {MIN_READINGS}"
        return Verdict(False, reason)
    rivals = {name.replace("_", " "): challenger.mae(name) for name in BASELINES}
    if champion:
        rivals["the champion"] = champion.mae()
    mae, best = challenger.mae(), min(rivals, key=rivals.__getitem__)
    wins = mae < rivals[best]
    outcome = "beats" if wins else "does not beat"
    reason = f"on the validation span's last part, its MAE of {mae:.5g} {outcome} {best} ({rivals[best]:.5g})"
    is_clear = abs(mae - rivals[best]) > CLEAR_MARGIN * rivals[best]
    return Verdict(wins, reason, is_clear)


def _step(panel: Panel, time: str) -> int:
    return panel.step_at(datetime.fromisoformat(time))


def _sample(panel: Panel, start: int, stop: int, rows: int) -> Request:
    origins = torch.arange(start, max(start, stop))
    return Request.everything(panel, origins[panel.readings_per_step[start:stop] > 0], rows)


def calibrated(model: Model, windows: Windows) -> Model:
    start, stop = validation_steps(windows.panel, model.lineage)
    parts = []
    for batch in predict(model, windows, _sample(windows.panel, start, stop, CALIBRATION_ROWS)):
        actual = windows.targets(batch.request.origins, batch.request.tiles, stop)
        on_ordinary_days = actual.masked_fill(is_occasion(batch.window)[..., None], torch.nan)
        shown = model.conditions(batch.window)
        parts.append((batch.uncalibrated, batch.rows(on_ordinary_days), batch.rows(shown)))
    errors = Errors(*map(torch.cat, zip(*parts, strict=True)))
    return replace(model, calibration=Calibration.fit(errors, knows_its_skew=model.network is not None))
