"""Training runs: from the store to fitted weights, which are then published."""

import os
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import pandas as pd

from traffic_tfm.errors import InputError
from traffic_tfm.experiments.provenance import Label, recorded_run
from traffic_tfm.experiments.publish import Trained, publish
from traffic_tfm.experiments.resuming import checkpoints
from traffic_tfm.experiments.starting_point import Start
from traffic_tfm.learning import fit_with_progress, without_later_segments
from traffic_tfm.live.accuracy import reason_to_retrain
from traffic_tfm.model.inputs import input_names
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.spans import cut_spans, newest_ends
from traffic_tfm.progress import say
from traffic_tfm.store.digests import digest_of
from traffic_tfm.task import Task
from traffic_tfm.tracking.tracker import TrackedRun
from traffic_tfm.training.devices import fit_on_devices
from traffic_tfm.training.fitted import Check, Lineage, starting_from
from traffic_tfm.training.options import FitOptions
from traffic_tfm.training.portable import load_results
from traffic_tfm.workspace import Workspace

Ends = tuple[datetime | None, datetime | None]  # of training and of validation


def train(
    workspace: Workspace, task: Task, options: FitOptions, ends: Ends | None, start: Start | None, label: Label
) -> Trained:
    """Without `ends`, it learns from the newest readings and leaves no test span.

    The same request after an interruption resumes, on the spans that it had.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError(
            "Under a launcher, train with `python -m traffic_tfm.training --nodes N` on the file from "
            "`traffic-tfm export sequences`, and then `register` the result. On one machine, use --devices."
        )
    serving = workspace.serving(task)
    serving.follow_registry()
    history = workspace.history(task) if ends else workspace.history(task).newest_part()
    request = digest_of(task, options, ends, start and start.name, input_names())
    with checkpoints(serving.folder / "checkpoints" / request) as saved:
        panel = load_panel(history)
        if resumed := saved.spans_to_resume(panel):
            say("Resuming the run that was interrupted")
            spans = cut_spans(panel, *resumed)
        else:
            spans = cut_spans(panel, *(ends or newest_ends(panel)), serving.earliest_ends())
            saved.begin(panel, spans)
        history, panel = without_later_segments(history, panel, spans)
        lineage, tags = Lineage.of(panel, spans, history.sequence), {}
        if start:
            lineage, options = starting_from(start.lineage, lineage, options)
            tags["init_from"] = start.name
        with recorded_run(workspace, "train", task, label, **tags) as run:
            curve = _Curve(run)
            if options.devices > 1:
                earlier = (start.fitted, start.lineage) if start else None
                fitted = fit_on_devices(panel, lineage, options, earlier, saved.folder)
            else:
                checkpoint = saved.folder / f"{task.name}.ckpt"
                fitted = fit_with_progress(
                    panel, spans, options, start.fitted if start else None, checkpoint, curve.log
                )
            curve.log(*fitted.curve)
            return publish(workspace, run, history, panel, fitted, lineage, label.name)


def retrain(workspace: Workspace, task: Task, force: bool) -> Trained | None:
    """Only where there is a reason to. It starts from the champion's weights, unless [training] has another shape."""
    serving = workspace.serving(task)
    serving.follow_registry()
    reason = "it was asked for" if force else reason_to_retrain(workspace, task)
    if not reason:
        return None
    say(f"Retraining {task.name}, as {reason}")
    options = FitOptions(workspace.config.schedule.retrain_time).with_settings(dict(workspace.config.training))
    champion, start = serving.champion(), None
    if champion and champion.network and options.can_start_from(champion.network.config):
        start = Start.of(champion, "champion")
    return train(workspace, task, options, None, start, Label())


def register(workspace: Workspace, path: Path, label: Label) -> list[Trained]:
    """Brings back what `python -m traffic_tfm.training` made from this project's exported sequences."""
    trained = []
    for fitted, lineage in load_results(path):
        task = workspace.config.task(lineage.task.name)
        history = workspace.history(task)
        end = pd.Timestamp(lineage.validation_end)
        if task != lineage.task or end > history.until + history.step or end <= history.first:
            raise InputError(f"{path} was trained on another task or other readings. Export the sequences again.")
        panel = load_panel(history, future_weather=lineage.weather_ahead != "none")
        same_readings = panel.digest(panel.step_at(end)) == lineage.data_digest
        if not same_readings:
            say(f"{path} was trained on other readings than the store now holds. It is scored on the store's.")
        tags = {"trained_elsewhere": "true", "same_readings": str(same_readings).lower()}
        with recorded_run(workspace, "train", task, label, **tags) as run:
            _Curve(run).log(*fitted.curve)
            trained.append(publish(workspace, run, history, panel, fitted, lineage, label.name))
    return trained


@dataclass
class _Curve:
    """Logs each check once. Those from before an interruption, or from other devices, are known only at the end."""

    run: TrackedRun
    logged: list[Check] = field(default_factory=list)

    def log(self, *checks: Check) -> None:
        new = [check for check in checks if check not in self.logged]
        self.logged += new
        self.run.log_metrics(
            [(name, check[name], int(check["step"])) for check in new for name in check if name != "step"]
        )
