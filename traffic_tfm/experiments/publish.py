"""Fitted weights become a registered version: calibrated, scored, and serving if they win."""

from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from traffic_tfm.evaluation.evaluate import WEATHER_NOTE, Scores, evaluate
from traffic_tfm.evaluation.plots import draw
from traffic_tfm.evaluation.promotion import Verdict, judge
from traffic_tfm.forecasting.baselines import BASELINES
from traffic_tfm.forecasting.calibration import conformity, fit_factors
from traffic_tfm.forecasting.model import Model, load_network
from traffic_tfm.forecasting.predict import Request, predict
from traffic_tfm.panel.history import History
from traffic_tfm.panel.load import load_panel, load_surroundings
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.windows import Level, Windows
from traffic_tfm.progress import say
from traffic_tfm.tracking.pyfunc import save_pyfunc
from traffic_tfm.tracking.serving import follow_registry
from traffic_tfm.tracking.tracker import TrackedRun
from traffic_tfm.training.fitted import Fitted, Lineage
from traffic_tfm.workspace import BASELINE, Workspace, copy_name

CALIBRATION_ROWS, SCORING_ROWS = 30_000, 80_000


@dataclass(frozen=True)
class Trained:
    task: str
    version: str
    run_id: str
    promoted: bool
    reason: str
    scores: Scores  # on the validation span
    notes: list[str]

    def __str__(self) -> str:
        outcome = "is the champion" if self.promoted else "is registered, but does not serve"
        lines = [f"Task {self.task}, on the validation span:", str(self.scores), *self.notes]
        return "\n".join([*lines, f"Version {self.version} {outcome}: {self.reason}."])


def publish(
    workspace: Workspace, run: TrackedRun, history: History, panel: Panel, fitted: Fitted, lineage: Lineage
) -> Trained:
    task, config = history.task, workspace.config
    place = {"timezone": config.timezone, "country": config.country, "segments": len(panel.segment_ids)}
    run.log_params(fitted.settings | vars(fitted.config) | vars(lineage) | vars(task) | place | {"task": task.name})
    run.log_data(f"{task.measure} readings", lineage.data_digest)

    say(f"Calibrating and scoring {task.name} on the validation span")
    level = Level(fitted.config.level_mean, fitted.config.level_spread)
    windows, network = Windows(panel, level), load_network(fitted.config, fitted.weights)
    start, stop = _validation_steps(panel, lineage)
    model = _calibrated(Model("unregistered", lineage, level, config.unit(task.measure), network), windows)
    scores = _score(model, windows, start, stop)
    model = replace(model, skill=1 - scores.mae() / max(scores.mae("weekly_profile"), 1e-9))
    run.log_scores(scores, draw(model, windows, scores, start, stop, config.timezone))

    model = _register(workspace, run, history, model)
    verdict = _contest(workspace, history, windows, model, run.id, min(BASELINES, key=scores.mae))
    workspace.note_training(task)
    run.tag(model_version=model.version, scored_on="validation", promoted=verdict.promoted, promotion=verdict.reason)
    notes = [WEATHER_NOTE] if lineage.weather_ahead == "observed" else []
    return Trained(task.name, model.version, run.id, verdict.promoted, verdict.reason, scores, notes)


def _register(workspace: Workspace, run: TrackedRun, history: History, model: Model) -> Model:
    task, tracker = history.task, workspace.tracker
    with workspace.switching(task), TemporaryDirectory() as scratch:
        model = replace(model, version=tracker.next_version(task.name))
        save_pyfunc(Path(scratch, "model"), model, load_surroundings(history, history.until, future_weather=False))
        model = replace(model, version=tracker.register(task.name, run, Path(scratch, "model")))
    model.save(workspace.model_folder(task, copy_name(model.version, run.id)))
    return model


def _contest(
    workspace: Workspace, history: History, windows: Windows, model: Model, run_id: str, best_baseline: str
) -> Verdict:
    task, tracker = history.task, workspace.tracker
    follow_registry(workspace, task)
    with workspace.switching(task):
        champion = workspace.champion(task)
        verdict = _judge(model, champion, history, windows)
        if verdict.promoted or not champion:  # the baseline also stands in for a champion whose files are lost
            baseline = replace(model, version=best_baseline, network=None, factors=None, skill=0.0)
            _calibrated(baseline, windows).save(workspace.model_folder(task, BASELINE))
            if verdict.promoted:
                tracker.move_champion(task.name, [*tracker.champions(task.name), model.version], verdict.reason)
            workspace.serve(task, copy_name(model.version, run_id) if verdict.promoted else BASELINE)
    return verdict


def _validation_steps(panel: Panel, lineage: Lineage) -> tuple[int, int]:
    start, stop = (panel.step_at(datetime.fromisoformat(time)) for time in (lineage.train_end, lineage.validation_end))
    return start, stop


def _sample(windows: Windows, start: int, stop: int, rows: int) -> Request:
    origins = torch.arange(start, max(start, stop))
    return Request.everything(windows.panel, origins[windows.panel.readings_per_step[start:stop] > 0], rows)


def _score(model: Model, windows: Windows, start: int, stop: int) -> Scores:
    return evaluate(model, windows, _sample(windows, start, stop, SCORING_ROWS), stop)


def _calibrated(model: Model, windows: Windows) -> Model:
    start, stop = _validation_steps(windows.panel, model.lineage)
    batches = predict(model, windows, _sample(windows, start, stop, CALIBRATION_ROWS))
    pairs = [(b.quantiles, b.rows(windows.targets(b.request.origins, b.request.tiles, stop))) for b in batches]
    quantiles, actual = (torch.cat(part) for part in zip(*pairs, strict=True))
    return replace(model, factors=fit_factors(conformity(quantiles, actual)))


def _judge(challenger: Model, champion: Model | None, history: History, windows: Windows) -> Verdict:
    panel = windows.panel
    _, stop = _validation_steps(panel, challenger.lineage)
    start = max(panel.step_at(datetime.fromisoformat(m.lineage.stopping_end)) for m in (challenger, champion) if m)
    scores = _score(replace(challenger, factors=None), windows, start, stop)  # only the medians compete
    readings = min(int(panel.readings_per_step[start:stop].sum()), scores.scored)
    if not champion:
        return judge(scores, None, readings)
    if champion.uses_future_weather != challenger.uses_future_weather:
        windows = Windows(load_panel(history, future_weather=champion.uses_future_weather), champion.level)
    held = _score(replace(champion, factors=None), windows.with_level(champion.level), start, stop)
    return judge(scores, held, readings)
