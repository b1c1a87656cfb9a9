"""Training runs: from the store to fitted weights, which are then published."""

import os
from datetime import datetime
from pathlib import Path

import pandas as pd

from traffic_tfm.errors import InputError
from traffic_tfm.experiments.publish import Trained, publish
from traffic_tfm.experiments.resuming import Checkpoints, checkpoints
from traffic_tfm.experiments.starting_point import find_start
from traffic_tfm.ingest.files_read import digest_of
from traffic_tfm.live.accuracy import reason_to_retrain
from traffic_tfm.panel.history import History
from traffic_tfm.panel.load import load_panel
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans, cut_spans, newest_ends
from traffic_tfm.progress import bar, say
from traffic_tfm.task import Task
from traffic_tfm.tracking.serving import follow_registry
from traffic_tfm.tracking.tracker import TrackedRun
from traffic_tfm.training.devices import fit_on_devices
from traffic_tfm.training.fitted import Check, FitOptions, Fitted, Lineage, describe_check, starting_from
from traffic_tfm.training.portable import load_results
from traffic_tfm.workspace import Workspace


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
    request = digest_of(task, options, train_end, validation_end, start and start.name, up_to_date)
    with checkpoints(workspace.model_folder(task, "checkpoints") / request) as saved:
        history, panel, spans = _prepare(history, saved, None if up_to_date else (train_end, validation_end))
        lineage = Lineage.of(panel, spans, history.sequence)
        if start:
            lineage, options = starting_from(start.lineage, lineage, options)
        tags = {"init_from": start.name} if start else {}
        with workspace.tracker.run(f"train {task.name}", task=task.name, **tags) as run:
            if options.devices > 1:
                first = (start.fitted, start.lineage) if start else None
                fitted = fit_on_devices(panel, lineage, options, first, saved.folder)
                _log_curve(run, fitted.curve)
            else:
                weights = start.fitted if start else None
                fitted = _fit_here(run, panel, spans, options, weights, saved.folder / f"{task.name}.ckpt")
            return publish(workspace, run, history, panel, fitted, lineage)


def _prepare(
    history: History, saved: Checkpoints, ends: tuple[datetime | None, datetime | None] | None
) -> tuple[History, Panel, Spans]:
    """Without the segments that first appear in the test span. Without `ends`, there is no test span."""
    panel = load_panel(history)
    if resumed := saved.spans_to_resume(panel):
        say("Resuming the run that was interrupted")
    spans = cut_spans(panel, *(resumed or ends or newest_ends(panel)))
    if not resumed:
        saved.begin(panel, spans)
    known = history.known_before(pd.Timestamp(panel.time(spans.validation_end)))
    say(f"Training {history.task.name} on {len(known.segment_ids):,} segments\n{spans.describe(panel)}")
    return known, panel if known is history else load_panel(known), spans


def retrain(workspace: Workspace, task: Task, force: bool) -> Trained | None:
    """Where there is a reason to: on the newest readings, and from the champion's weights if there is one."""
    follow_registry(workspace, task)
    if not (reason := "it was asked for" if force else reason_to_retrain(workspace, task)):
        return None
    say(f"Retraining {task.name}, as {reason}")
    start = str(workspace.model_folder(task, str(workspace.serving(task)))) if workspace.champion(task) else None
    return train(workspace, task, FitOptions(workspace.config.schedule.retrain_time), init_from=start, up_to_date=True)


def _fit_here(
    run: TrackedRun, panel: Panel, spans: Spans, options: FitOptions, start: Fitted | None, checkpoint: Path
) -> Fitted:
    from traffic_tfm.training.fit import fit  # Lightning is slow to import, and `register` does without it

    logged, shares = [], []
    with bar("Training") as advance:

        def on_progress(done: float, check: Check | None) -> None:
            advance(done)
            if check:
                say(describe_check(done, check))
                _log_curve(run, [check])
                logged.append(check)
                shares.append(done)

        fitted = fit(panel, spans, options, on_progress, start, checkpoint)
    if shares and shares[-1] < 1:
        say("  Stopped early: the last checks were clearly worse than the best, whose weights are kept.")
    _log_curve(run, [check for check in fitted.curve if check not in logged])
    return fitted


def register(workspace: Workspace, path: Path) -> list[Trained]:
    """Brings back what `python -m traffic_tfm.training` made from this project's exported sequences."""
    trained = []
    for fitted, lineage in load_results(path):
        task = workspace.config.task(lineage.task.name)
        history = History.of(workspace.store, workspace.config, task)
        end = pd.Timestamp(lineage.validation_end)
        if task != lineage.task or end > history.until + history.step or end <= history.first:
            raise InputError(f"{path} was trained on another task or other readings. Export the sequences again.")
        panel = load_panel(history, future_weather=lineage.weather_ahead != "none")
        same = str(panel.digest(panel.step_at(end)) == lineage.data_digest).lower()
        if same == "false":
            say(f"{path} was trained on other readings than the store now holds. It is scored on the store's.")
        with workspace.tracker.run(
            f"train {task.name}", task=task.name, trained_elsewhere="true", same_readings=same
        ) as run:
            _log_curve(run, fitted.curve)
            trained.append(publish(workspace, run, history, panel, fitted, lineage))
    return trained


def _log_curve(run: TrackedRun, curve: list[Check]) -> None:
    run.log_metrics(
        [(name, value, int(check["step"])) for check in curve for name, value in check.items() if name != "step"]
    )
