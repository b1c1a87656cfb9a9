"""Train, calibrate, score, register, and decide whether the new model serves."""

import os
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from traffic_tfm.errors import InputError, NoModelError
from traffic_tfm.evaluation.evaluate import WEATHER_NOTE, Scores, evaluate
from traffic_tfm.evaluation.plots import draw
from traffic_tfm.evaluation.promotion import Verdict, judge
from traffic_tfm.forecasting.calibration import conformity, fit_factors
from traffic_tfm.forecasting.forecasters import BASELINES
from traffic_tfm.forecasting.model import Model, load_network
from traffic_tfm.forecasting.predict import Request, predict
from traffic_tfm.progress import bar, say
from traffic_tfm.sequences.load import History
from traffic_tfm.sequences.panel import Panel
from traffic_tfm.sequences.spans import Spans, cut_spans, newest_ends
from traffic_tfm.sequences.windows import Level, Windows
from traffic_tfm.task import Task
from traffic_tfm.tracking.pyfunc import save_pyfunc
from traffic_tfm.tracking.tracker import TrackedRun
from traffic_tfm.training.devices import fit_on_devices
from traffic_tfm.training.fitted import Check, FitOptions, Fitted, Lineage, describe_check, starting_from
from traffic_tfm.training.portable import load_results
from traffic_tfm.workflows.accuracy import reason_to_retrain
from traffic_tfm.workflows.champion import follow_registry, note_predecessor
from traffic_tfm.workflows.ledger import digest_of
from traffic_tfm.workflows.starting_point import checkpoints, find_start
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


def train(
    workspace: Workspace,
    task: Task,
    options: FitOptions,
    train_end: datetime | None = None,
    validation_end: datetime | None = None,
    init_from: str | None = None,
    up_to_date: bool = False,
) -> Trained:
    """The same request after an interruption resumes, on the spans that it had. `up_to_date` leaves no test span."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError(
            "Under a launcher, train with `python -m traffic_tfm.training --nodes N` on the file from "
            "`traffic-tfm export sequences`, and then `register` the result. On one machine, use --devices."
        )
    start = find_start(workspace, task, init_from) if init_from else None
    history = History.of(workspace.store, workspace.config, task)
    history = history.newest_part() if up_to_date else history
    panel, request = (
        history.panel(),
        digest_of(task, options, train_end, validation_end, start and start.name, up_to_date),
    )
    spans = cut_spans(panel, train_end, validation_end)
    spans = cut_spans(panel, *newest_ends(panel)) if up_to_date else spans
    with checkpoints(workspace.model_folder(task, "checkpoints") / request) as saved:
        if resumed := saved.spans_to_resume(panel):
            say("Resuming the run that was interrupted")
            spans = cut_spans(panel, *resumed)
        description, whole = spans.describe(panel), panel
        if (known := history.known_before(pd.Timestamp(panel.time(spans.validation_end)))) is not history:
            history, panel = known, known.panel()
        lineage = Lineage.of(panel, spans, history.sequence)
        if start:
            options = starting_from(start.lineage, lineage, options)
        if not resumed:
            saved.begin(whole, lineage)
        del whole
        say(f"Training {task.name} on {len(panel.segment_ids):,} segments\n{description}")
        tags = {"init_from": start.name} if start else {}
        with workspace.tracker.run(f"train {task.name}", task=task.name, **tags) as run:
            weights = start.fitted if start else None
            if options.devices > 1:
                fitted = fit_on_devices(
                    panel, lineage, options, (start.fitted, start.lineage) if start else None, saved.folder
                )
                _log_curve(run, fitted.curve)
            else:
                fitted = _fit_here(run, panel, spans, options, weights, saved.folder / f"{task.name}.ckpt")
            return _publish(workspace, run, history, panel, fitted, lineage)


def retrain(workspace: Workspace, task: Task, force: bool) -> Trained | None:
    """Where there is a reason to: on the newest readings, and from the champion's weights if there is one."""
    if not (reason := "it was asked for" if force else reason_to_retrain(workspace, task)):
        return None
    say(f"Retraining {task.name}, as {reason}")
    follow_registry(workspace, task)
    champion, options = _champion(workspace, task), FitOptions(workspace.config.schedule.retrain_time)
    start = str(workspace.model_folder(task, str(workspace.serving(task)))) if champion else None
    return train(workspace, task, options, init_from=start, up_to_date=True)


def _fit_here(
    run: TrackedRun, panel: Panel, spans: Spans, options: FitOptions, start: Fitted | None, checkpoint: Path
) -> Fitted:
    from traffic_tfm.training.fit import fit  # Lightning is slow to import, and `register` does without it

    logged = []
    with bar("Training") as advance:

        def on_progress(done: float, check: Check | None) -> None:
            advance(done)
            if check:
                say(f"  {done:4.0%} {describe_check(check)}")
                _log_curve(run, [check])
                logged.append(check)

        fitted = fit(panel, spans, options, on_progress, start, checkpoint)
    _log_curve(run, [check for check in fitted.curve if check not in logged])
    return fitted


def register(workspace: Workspace, path: Path) -> list[Trained]:
    """Brings back what `python -m traffic_tfm.training` made from this project's exported sequences."""
    trained = []
    for fitted, lineage in load_results(path):
        [task] = workspace.config.select_tasks(lineage.task.name)
        history = History.of(workspace.store, workspace.config, task)
        end = pd.Timestamp(lineage.validation_end)
        if task != lineage.task or end > history.until + history.step or end <= history.first:
            raise InputError(f"{path} was trained on another task or other readings. Export the sequences again.")
        panel = history.panel(future_weather=lineage.weather_ahead != "none")
        same = str(panel.digest(panel.step_at(end)) == lineage.data_digest).lower()
        if same == "false":
            say(f"{path} was trained on other readings than the store now holds. It is scored on the store's.")
        with workspace.tracker.run(
            f"train {task.name}", task=task.name, trained_elsewhere="true", same_readings=same
        ) as run:
            _log_curve(run, fitted.curve)
            trained.append(_publish(workspace, run, history, panel, fitted, lineage))
    return trained


def _log_curve(run: TrackedRun, curve: list[Check]) -> None:
    run.log_metrics(
        [(name, value, int(check["step"])) for check in curve for name, value in check.items() if name != "step"]
    )


def _publish(
    workspace: Workspace, run: TrackedRun, history: History, panel: Panel, fitted: Fitted, lineage: Lineage
) -> Trained:
    task, config, tracker = history.task, workspace.config, workspace.tracker
    place = {"timezone": config.timezone, "country": config.country, "segments": len(panel.segment_ids)}
    run.log_params(
        fitted.settings | asdict(fitted.config) | asdict(lineage) | asdict(task) | place | {"task": task.name}
    )
    run.log_data(f"{task.measure} readings", lineage.data_digest)

    say("Calibrating and scoring on the validation span")
    level = Level(fitted.config.level_mean, fitted.config.level_spread)
    windows = Windows(panel, level)
    start, stop = (panel.step_at(datetime.fromisoformat(time)) for time in (lineage.train_end, lineage.validation_end))
    model = Model(
        "unregistered",
        lineage,
        level,
        config.unit(task.measure),
        load_network(fitted.config, fitted.weights),
    )
    model = _calibrated(model, windows, start, stop)
    scores = _score(model, windows, start, stop)
    model = replace(model, skill=1 - scores.mae() / max(scores.mae("weekly_profile"), 1e-9))
    run.log_scores(scores, draw(model, windows, scores, start, stop, config.timezone))

    with workspace.switching(task), TemporaryDirectory() as scratch:
        model = replace(model, version=tracker.next_version(task.name))
        save_pyfunc(Path(scratch, "model"), model, history.surroundings(history.until, False))
        model = replace(model, version=tracker.register(task.name, run, Path(scratch, "model")))
    name = copy_name(model.version, run.id)
    model.save(workspace.model_folder(task, name))

    follow_registry(workspace, task)
    with workspace.switching(task):
        champion = _champion(workspace, task)
        verdict = _judge(model, champion, history, windows, stop)
        if verdict.promoted or not champion:  # the baseline also stands in for a champion whose files are lost
            baseline = replace(model, version=min(BASELINES, key=scores.mae), network=None, factors=None, skill=0.0)
            _calibrated(baseline, windows, start, stop).save(workspace.model_folder(task, BASELINE))
            if verdict.promoted:
                tracker.move_champion(task.name, model.version, verdict.reason)
                note_predecessor(workspace, task, model.version)
            workspace.serve(task, name if verdict.promoted else BASELINE)
    run.tag(model_version=model.version, scored_on="validation", promoted=verdict.promoted, promotion=verdict.reason)
    return Trained(
        task.name,
        model.version,
        run.id,
        verdict.promoted,
        verdict.reason,
        scores,
        [WEATHER_NOTE] * (lineage.weather_ahead == "observed"),
    )


def _sample(windows: Windows, start: int, stop: int, rows: int) -> Request:
    origins = torch.arange(start, max(start, stop))
    return Request.everything(windows.panel, origins[windows.panel.values[start:stop].isfinite().any(1)], rows)


def _score(model: Model, windows: Windows, start: int, stop: int) -> Scores:
    return evaluate(model, windows, _sample(windows, start, stop, SCORING_ROWS), stop)


def _calibrated(model: Model, windows: Windows, start: int, stop: int) -> Model:
    batches = predict(model, windows, _sample(windows, start, stop, CALIBRATION_ROWS))
    pairs = [(b.quantiles, b.rows(windows.targets(b.request.origins, b.request.tiles, stop))) for b in batches]
    quantiles, actual = (torch.cat(part) for part in zip(*pairs, strict=True))
    return replace(model, factors=fit_factors(conformity(quantiles, actual)))


def _champion(workspace: Workspace, task: Task) -> Model | None:
    """None too where the task has changed since, so that the old champion cannot forecast it."""
    try:
        model = workspace.serving_model(task)
    except NoModelError:
        return None
    return model if model.network else None


def _judge(challenger: Model, champion: Model | None, history: History, windows: Windows, stop: int) -> Verdict:
    panel = windows.panel
    start = max(panel.step_at(datetime.fromisoformat(m.lineage.stopping_end)) for m in (challenger, champion) if m)
    scores = _score(replace(challenger, factors=None), windows, start, stop)  # only the medians compete
    readings = min(int(panel.readings_per_step()[start:stop].sum()), scores.scored)
    if not champion:
        return judge(scores, None, readings)
    if champion.uses_future_weather != challenger.uses_future_weather:
        panel = history.panel(future_weather=champion.uses_future_weather)
    return judge(scores, _score(replace(champion, factors=None), Windows(panel, champion.level), start, stop), readings)
