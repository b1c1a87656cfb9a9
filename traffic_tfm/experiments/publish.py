"""Fitted weights become a registered version: calibrated, scored, and serving if they win."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from traffic_tfm.display import Parts, Result
from traffic_tfm.evaluation import validation
from traffic_tfm.evaluation.evaluate import WEATHER_NOTE, Scores
from traffic_tfm.evaluation.plots import draw
from traffic_tfm.forecasting.model import Model
from traffic_tfm.panel.history import History
from traffic_tfm.panel.panel import Panel
from traffic_tfm.progress import say
from traffic_tfm.tracking.copies import copy_name, version_and_run
from traffic_tfm.tracking.pyfunc import save_pyfunc
from traffic_tfm.tracking.tracker import NAME_TAG, TrackedRun
from traffic_tfm.training.fitted import Fitted, Lineage
from traffic_tfm.workspace import Workspace


@dataclass(frozen=True, repr=False)
class Trained(Result):
    task: str
    version: str
    run_id: str
    promoted: bool
    reason: str
    scores: Scores  # on the validation span
    notes: list[str]

    def parts(self) -> Parts:
        outcome = "is the champion" if self.promoted else "is registered, but does not serve"
        verdict = f"Version {self.version} {outcome}: {self.reason}."
        return [f"Task {self.task}, on the validation span:", *self.scores.parts(), *self.notes, verdict]


def publish(
    workspace: Workspace,
    run: TrackedRun,
    history: History,
    panel: Panel,
    fitted: Fitted,
    lineage: Lineage,
    name: str | None,
) -> Trained:
    task, config = history.task, workspace.config
    place = {"timezone": config.timezone, "country": config.country, "segments": len(panel.segment_ids)}
    run.log_params(fitted.settings | vars(fitted.config) | vars(lineage) | vars(task) | place | {"task": task.name})
    run.log_data(f"{task.measure} readings", lineage.data_digest)

    say(f"Calibrating and scoring {task.name} on the validation span")
    model, windows = validation.calibrated_model(fitted, lineage, config.unit(task.measure), panel)
    scores = validation.validation_scores(model, windows)
    model = replace(model, skill=1 - scores.mae() / max(scores.mae("weekly_profile"), 1e-9))
    run.log_scores(scores, draw(model, windows, scores, *validation.validation_steps(panel, lineage), config.timezone))

    model = _register(workspace, run, history, model)
    if name:
        workspace.tracker.tag_version(task.name, model.version, NAME_TAG, name)
    verdict = workspace.serving(task).challenge(
        model,
        run.id,
        contest=lambda champion: validation.contest(model, champion, history, windows),
        baseline=lambda: validation.best_baseline(model, scores, windows),
    )
    run.tag(model_version=model.version, scored_on="validation", promoted=verdict.promoted, promotion=verdict.reason)
    notes = [WEATHER_NOTE] if lineage.weather_ahead == "observed" else []
    return Trained(task.name, model.version, run.id, verdict.promoted, verdict.reason, scores, notes)


def _register(workspace: Workspace, run: TrackedRun, history: History, model: Model) -> Model:
    """A number that a local copy or a stored forecast bears is not given again, even by a new registry."""
    task, serving = history.task, workspace.serving(history.task)
    with serving.switching(), TemporaryDirectory() as scratch:
        used = [version_and_run(copy.name)[0] for copy in serving.copies.registered()]
        used += workspace.store.runs.model_versions(task.name)
        number = 1 + max([workspace.tracker.highest_version(task.name), *map(int, filter(str.isdigit, used))])
        folder = Path(scratch, "model")
        save_pyfunc(folder, replace(model, version=str(number)), history.context(history.until))
        model = replace(model, version=workspace.tracker.register(task.name, run, folder, number))
        model.save(serving.folder / copy_name(model.version, run.id))
    return model
