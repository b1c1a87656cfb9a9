"""A project's backtests and comparisons of registered models."""

from collections.abc import Sequence
from dataclasses import replace

from traffic_tfm.errors import InputError
from traffic_tfm.evaluation.backtest import Backtest, backtest
from traffic_tfm.evaluation.comparison import Comparison, compare
from traffic_tfm.evaluation.evaluate import OnRows
from traffic_tfm.evaluation.gains import describe
from traffic_tfm.evaluation.origins import WantedOrigins
from traffic_tfm.evaluation.plots import draw
from traffic_tfm.evaluation.report import error_map, render
from traffic_tfm.experiments.provenance import Label, recorded_run
from traffic_tfm.forecasting.baselines import BASELINES
from traffic_tfm.progress import say
from traffic_tfm.saving import replacing
from traffic_tfm.task import Task
from traffic_tfm.workspace import Workspace


def backtest_registered(
    workspace: Workspace, task: Task, which: str, wanted: WantedOrigins, on_rows: OnRows | None
) -> Backtest:
    """It also writes the report, and logs everything to MLflow."""
    model, training_run = workspace.serving(task).registered(which)
    history = workspace.history(task)
    origins = wanted.find(history, model)
    say(f"Backtesting {task.name}, model {model.version}, from {origins.times.nunique():,} origins")
    result, windows = backtest(history, [(model, origins)], on_rows)
    serving = workspace.serving(task).card().get("version")
    if serving != model.version:
        result.notes.append(f"Model {model.version} does not serve" + (f": {serving} does." if serving else "."))

    panel, segments = windows.panel, workspace.store.geo_segments()
    after_readings = int(panel.readings_per_step.nonzero()[-1]) + 1
    plots = draw(model, windows, result.scores, panel.step_at(origins.first), after_readings, workspace.config.timezone)
    plots |= error_map(result.scores, segments)
    facts = [
        *filter(None, [workspace.config.description]),
        f"{result.heading}.",
        *describe(result.gains),
        *result.notes,
    ]
    page = render(f"Backtest of {task.name}", facts, result.scores, plots, segments)
    report = workspace.folder / "reports" / f"backtest-{task.name}.html"
    with replacing(report) as part:
        part.write_text(page, "utf-8")

    with recorded_run(
        workspace, "backtest", task, Label(), model_version=model.version, training_run=training_run
    ) as run:
        span = {"first_origin": origins.first, "last_origin": origins.last, "origins": len(result.origins)}
        run.log_params(span | {"weather_ahead": panel.weather_ahead})
        run.log_data(f"{task.measure} readings", panel.digest(windows.steps))
        run.log_scores(result.scores, plots)
        run.client.log_text(run.id, page, "report.html")
    return replace(result, run_id=run.id, report=report)


def compare_registered(workspace: Workspace, task: Task, names: Sequence[str], wanted: WantedOrigins) -> Comparison:
    """`names` may include the baselines."""
    if len(names) < 2 or len(set(names)) < len(names):
        raise InputError("Name two or more different models, such as `champion latest`, or `2 weekly_profile`.")
    trained = {name: workspace.serving(task).registered(name)[0] for name in names if name not in BASELINES}
    any_model = next(iter(trained.values()), None) or workspace.serving(task).model()
    models = {}
    for name in names:
        model = trained.get(name) or any_model.as_baseline(name)
        models[name if name == model.version else f"{name} ({model.version})"] = model
    comparison = compare(workspace.history(task), models, wanted)
    with recorded_run(workspace, "compare", task, Label()) as run:
        run.log_params({"models": ", ".join(models), "origins": len(comparison.origins)})
        run.client.log_dict(run.id, comparison.as_dict(), "comparison.json")
    return comparison
