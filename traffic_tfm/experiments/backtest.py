"""Rolls the origin through past readings, on the path that serves."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from traffic_tfm.config import Source
from traffic_tfm.errors import InputError
from traffic_tfm.evaluation.evaluate import WEATHER_NOTE, Scores, evaluate
from traffic_tfm.evaluation.plots import draw
from traffic_tfm.evaluation.report import error_map, render
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Request
from traffic_tfm.ingest.formats import cells, files
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.time_columns import parse_instants
from traffic_tfm.instants import as_seconds
from traffic_tfm.panel.history import History
from traffic_tfm.panel.load import load_panel
from traffic_tfm.panel.windows import Windows
from traffic_tfm.progress import bar, say
from traffic_tfm.saving import replacing
from traffic_tfm.store.revisions import find_revisions
from traffic_tfm.task import Task, format_duration
from traffic_tfm.workspace import Workspace

MANY_FORECASTS = 3_000_000  # over a minute on a laptop


@dataclass(frozen=True)
class Origins:
    """Every `every_s` in [start, end), or those listed in `file`."""

    start: pd.Timestamp | None = None
    end: pd.Timestamp | None = None
    every_s: int | None = None
    file: Path | None = None


@dataclass(frozen=True)
class Backtest:
    task: str
    model_version: str
    unit: str
    origins: pd.DatetimeIndex
    scores: Scores
    notes: list[str]
    run_id: str
    report: Path

    @property
    def heading(self) -> str:
        span = (
            f"{len(self.origins):,} origins from {self.origins[0]:%Y-%m-%d %H:%M} to "
            f"{self.origins[-1]:%Y-%m-%d %H:%M} UTC"
        )
        return f"Task {self.task} ({self.unit}), model {self.model_version}, {span}"

    def __str__(self) -> str:
        return "\n".join([f"{self.heading}:", str(self.scores), *self.notes, f"Report: {self.report}"])

    def as_dict(self) -> dict[str, Any]:
        about = {
            "task": self.task,
            "model_version": self.model_version,
            "unit": self.unit,
            "origins": len(self.origins),
        }
        span = {"first_origin": self.origins[0].isoformat(), "last_origin": self.origins[-1].isoformat()}
        return (
            about
            | span
            | self.scores.as_dict()
            | {"notes": self.notes, "run_id": self.run_id, "report": str(self.report)}
        )


def backtest(
    workspace: Workspace, task: Task, which: str, wanted: Origins, on_rows: Callable[[pd.DataFrame], None] | None
) -> Backtest:
    config = workspace.config
    model, training_run = workspace.registered(task, which)
    history = History.of(workspace.store, config, task)
    origins, segment_ids = _listed(wanted, history) if wanted.file else (_regular(wanted, history, model), None)
    distinct = origins.unique().sort_values()
    _check(distinct, history, model)

    say(f"Backtesting {task.name}, model {model.version}, from {len(distinct):,} origins")
    panel = load_panel(history, distinct[0], distinct[-1], model.uses_future_weather)
    steps = torch.tensor((as_seconds(origins) - panel.start_s) // task.step_s).long()
    request = (
        Request.everything(panel, steps.unique()) if segment_ids is None else Request.of(panel, steps, segment_ids)
    )
    windows, revisions = Windows(panel, model.level), find_revisions(history, panel)
    if wanted.every_s is None and (count := int(request.wanted.sum())) > MANY_FORECASTS:
        say(f"That is {count:,} forecasts. For a quicker answer, stop this and set --every, such as --every 13h.")
    with bar("Backtest") as advance:
        scores = evaluate(model, windows, request, windows.steps, config.trusted_segments, on_rows, advance, revisions)
    if not scores.scored:
        raise InputError("No reading follows these origins, so there is nothing to score. Choose others.")

    notes = [WEATHER_NOTE] if panel.weather_ahead == "observed" else []
    if revisions:
        notes.append("Live rows that came late, and corrections, counted as inputs only from their arrival.")
    if distinct[0] < pd.Timestamp(model.lineage.validation_end):
        notes.append("Some origins lie in the validation span, which stopped training and set the intervals.")
    with workspace.tracker.run(
        f"backtest {task.name}", task=task.name, model_version=model.version, training_run=training_run
    ) as run:
        result = Backtest(
            task=task.name,
            model_version=model.version,
            unit=model.unit_label,
            origins=distinct,
            scores=scores,
            notes=notes,
            run_id=run.id,
            report=workspace.folder / "reports" / f"backtest-{task.name}.html",
        )
        run.log_params(
            {
                "first_origin": distinct[0],
                "last_origin": distinct[-1],
                "origins": len(distinct),
                "weather_ahead": panel.weather_ahead,
            }
        )
        run.log_data(f"{task.measure} readings", panel.digest(windows.steps))
        stop = int(panel.readings_per_step.nonzero()[-1]) + 1
        segments = workspace.store.geo_segments()
        plots = draw(model, windows, scores, int(steps.min()), stop, config.timezone) | error_map(scores, segments)
        run.log_scores(scores, plots)
        facts = [*filter(None, [config.description]), f"{result.heading}.", *notes]
        page = render(f"Backtest of {task.name}", facts, scores, plots, segments)
        with replacing(result.report) as part:
            part.write_text(page, "utf-8")
        run.client.log_text(run.id, page, "report.html")
    return result


def _regular(wanted: Origins, history: History, model: Model) -> pd.DatetimeIndex:
    """By default, every origin of the test span whose whole horizon has passed."""
    task = history.task
    every_s = task.step_s if wanted.every_s is None else wanted.every_s
    if not every_s or every_s % task.step_s:
        raise InputError(f"--every must be a multiple of the task's step of {format_duration(task.step_s)}.")
    start = wanted.start or pd.Timestamp(model.lineage.validation_end)
    history.check_origin(start)
    if wanted.end:
        end = min(wanted.end, history.until)
    elif (end := history.floor(history.until) - (task.horizon - 1) * history.step) <= start:
        end = history.until
    if end <= start and not (wanted.start or wanted.end):
        raise InputError(
            f"Model {model.version} has seen all readings, so it has no test span yet. "
            "Ingest newer readings, choose another --model, or train with an earlier --validation-end."
        )
    if end <= start:
        raise InputError(
            f"There is no origin from {start.isoformat()} to {end.isoformat()}; readings end at "
            f"{history.until.isoformat()}. "
            "Correct --from and --to."
        )
    return pd.date_range(start, end, freq=pd.Timedelta(seconds=every_s), inclusive="left")


def _listed(wanted: Origins, history: History) -> tuple[pd.DatetimeIndex, list[str] | None]:
    if wanted.start or wanted.end or wanted.every_s:
        raise InputError("--origins lists the origins, so leave out --from, --to and --every.")
    path = files.find_files(Path.cwd(), [str(wanted.file)])[0]
    table = open_tables(path, Source(), ["origin", "segment_id"])[0]
    column, ids = table.find("origin"), table.find("segment_id")
    if not column:
        raise InputError(f"{path} has no column 'origin'. It needs one, and optionally 'segment_id'.")
    rows = table.distinct([column, ids])
    [origins] = parse_instants(rows, [column], history.config.timezone, table.label)
    if origins.empty or origins.hasnans:
        raise InputError(f"{path} needs an origin in every row, and at least one row.")
    return origins, cells.text(rows, [ids]).tolist() if ids else None


def _check(origins: pd.DatetimeIndex, history: History, model: Model) -> None:
    if len(off_step := origins[(origins - history.floor(origins[0])) % history.step != pd.Timedelta(0)]):
        history.check_origin(off_step[0])
    if origins[0] < pd.Timestamp(model.lineage.train_end):
        raise InputError(
            f"Model {model.version} was trained on readings up to {model.lineage.train_end}, so it cannot be scored "
            f"from {origins[0].isoformat()}. Start at {model.lineage.validation_end} or later."
        )
    if origins[-1] >= history.until:
        raise InputError(
            f"No reading follows the origin {origins[-1].isoformat()}: they end at {history.until.isoformat()}."
        )
