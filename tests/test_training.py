import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from tests.making import forecast, make_panel, noise, readings, write
from traffic_tfm import InputError, NoModelError, Project
from traffic_tfm.evaluation.evaluate import evaluate
from traffic_tfm.forecasting.predict import InvalidForecastError, Request
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.spans import cut_spans
from traffic_tfm.panel.windows import Windows
from traffic_tfm.training import budget
from traffic_tfm.training.fit import fit
from traffic_tfm.training.options import FitOptions
from traffic_tfm.training.portable import load_results, save_results

ONLY_TORCH = """
import runpy, sys
for name in "mlflow geopandas deltalake pandas pyarrow pydantic holidays safetensors shapely fastapi typer".split():
    sys.modules[name] = None
runpy.run_module("traffic_tfm.training", run_name="__main__")
"""


def test_the_test_span_shapes_neither_weights_nor_calibration_nor_promotion(project_of):
    rows, results = readings(days=30), []
    for factor in (1, 100):
        volume = rows["volume"].where(rows["time"] < "2024-04-27T00:00Z", rows["volume"] * factor)
        late = readings(["appears late"], days=2)[: 48 * (factor > 1)]
        project = project_of({"obs.csv": pd.concat([rows.assign(volume=volume), late])})
        assert not project.ingest().findings.rejected
        [trained] = project.train(max_steps=10, seed=3, validation_end="2024-04-27T00:00Z")
        folder = next(project.folder.glob("models/task/1-*"))
        results.append((load_file(folder / "weights.safetensors"), (folder / "model.json").read_text(), trained.reason))
    torch.testing.assert_close(results[0][0], results[1][0], rtol=0, atol=0)
    assert results[0][1:] == results[1][1:]


def test_another_seed_gives_other_weights():
    panel = make_panel(noise(400, 2))
    one, other = (fit(panel, cut_spans(panel), FitOptions(max_steps=2, seed=seed)).weights for seed in (1, 2))
    assert not torch.equal(one["embed_newest.weight"], other["embed_newest.weight"])


def test_the_learning_rate_fits_the_time_limit_unless_steps_are_given(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(budget.time, "monotonic", lambda: clock[0])
    timed, counted = budget.Budget(10**9, 60), budget.Budget(10, 60, by_clock=False)
    timed.count_step(), counted.count_step()
    clock[0] += 30
    timed.count_step(), counted.count_step()
    assert (timed.learning_rate_factor, counted.progress) == (pytest.approx(0.51), 0.2)
    clock[0] += 30
    timed.count_step(), counted.count_step()
    assert (timed.learning_rate_factor, counted.progress) == (pytest.approx(0.01), 1)


def test_training_stops_when_validation_gets_worse():
    # Training teaches to follow the last reading, which is the worst guess once readings alternate.
    values = 500 + (noise(3412, 8) - 100).cumsum(0) / 10
    values[3000:] = 500 + 100 * (torch.arange(412) % 2)[:, None].numpy()
    panel = make_panel(values)
    fitted = fit(panel, cut_spans(panel, panel.time(3000), panel.time(3400)), FitOptions(max_steps=60))
    assert fitted.curve[-1]["step"] < 60


def test_spans_are_cut_by_readings_so_an_outage_does_not_empty_one():
    values = noise(2012, 1)
    values[800:1800] = values[2000:] = float("nan")
    spans = cut_spans(make_panel(values))
    assert (spans.train_end, spans.stopping_end, spans.validation_end, spans.end) == (750, 1825, 1900, 2000)


def without(panel, what):
    if what == "holidays":
        flags = panel.day_flags.clone()
        flags[:, :6] = False
        flags[:, 4] = panel.weekday >= 5
        return replace(panel, day_flags=flags, day_kind=(panel.weekday - 4).clamp_min(0))
    name = {"rain": "weather", "works": "works"}[what]
    return replace(panel, **{name: replace(getattr(panel, name), values=getattr(panel, name).values * 0)})


@pytest.mark.parametrize(("task", "what"), [("speed", "rain"), ("volume", "holidays"), ("speed", "works")])
def test_knowing_an_input_lowers_the_error_where_it_applies(trained, task, what):
    task = trained.config.task(task)
    model, panel = (
        trained.workspace.serving(task).model(),
        load_panel(trained.workspace.history(task)),
    )
    start = panel.step_at(pd.Timestamp(model.lineage.stopping_end))
    request, errors = Request.everything(panel, torch.arange(start, len(panel.values) - task.horizon, 3)), []
    for shown in (panel, without(panel, what)):
        # The slices come from the true panel, and the model's windows from the one shown.
        windows = Windows(panel, model.level)
        windows.cut = Windows(shown, model.level).cut
        errors.append(evaluate(model, windows, request, windows.steps).mae(part=what))
    assert errors[0] < 0.8 * errors[1]


def test_an_input_that_training_never_showed_has_no_effect_when_it_appears(project_of):
    project = project_of({"obs.csv": readings()})
    project.ingest()
    [trained] = project.train(max_steps=10)
    model = project.workspace.serving(project.config.task()).copies.load(f"1-{trained.run_id}")
    plain = make_panel(noise(812, 2), horizon=3)
    with_works = replace(plain, works=replace(plain.works, has_source=True), attributes=torch.ones(2, 4))
    pd.testing.assert_frame_equal(forecast(model, with_works, 800), forecast(model, plain, 800))


def test_three_days_of_one_segment_give_a_forecast_from_the_best_baseline_that_says_so(project_of):
    project = project_of({"obs.csv": readings(["only"], days=3)}, horizon="1d")
    project.ingest()
    [trained] = project.train(max_steps=5)
    assert not trained.promoted
    assert "a decision needs 100" in trained.reason
    rows = project.forecast()
    assert (len(rows), set(rows["degraded"]), set(rows["model_version"])) == (24, {"baseline"}, {"weekly_profile"})
    assert rows["q50"].between(30, 180).all()
    with pytest.raises(NoModelError, match="no champion"):
        project.backtest(model="champion")


def test_a_reading_counts_once_towards_promotion_however_many_origins_forecast_it(project_of):
    project = project_of({"obs.csv": readings(["only"], days=20)}, horizon="1d")
    project.ingest()
    assert "only 36 readings" in project.train(max_steps=2)[0].reason


def test_counts_that_never_fill_the_tasks_step_get_a_message(project_of):
    rows = readings(step="15min")
    project = project_of({"obs.csv": rows[rows["time"].dt.minute < 45]}, step="15min", task_step="1h")
    project.ingest()
    with pytest.raises(InputError, match="has all of its counts"):
        project.train()


def test_too_little_history_says_how_much_is_needed(project_of):
    project = project_of({"obs.csv": readings(days=2)}, horizon="1d")
    project.ingest()
    with pytest.raises(InputError, match="takes 3 days"):
        project.train()
    assert not (project.folder / "mlflow").exists()


def test_the_alias_moves_only_for_a_challenger_that_wins_on_rows_later_than_both(copied):
    [weak] = copied.train("speed", max_steps=2)
    [early] = copied.train("speed", max_steps=2, validation_end="2024-05-01")
    assert (weak.version, weak.promoted, early.promoted) == ("2", False, False)
    assert "does not beat the champion" in weak.reason
    assert "only 0 readings" in early.reason
    assert copied.workspace.tracker.champion("speed") == "1"
    assert set(copied.forecast("speed")["model_version"]) == {"1"}

    copied.promote(2, "speed")
    assert "by hand" in copied.workspace.tracker.version("speed", "champion").tags["override"]
    [better] = copied.train("speed", max_steps=40)
    assert better.promoted
    assert copied.workspace.tracker.champion("speed") == "4"


def test_sequences_train_with_torch_and_lightning_alone_and_come_back_as_a_run(project_of, tmp_path):
    project, cluster = project_of({"obs.csv": readings(days=30)}), tmp_path / "cluster"
    project.ingest()
    project.export("sequences", cluster / "sequences.pt")
    arguments = ["sequences.pt", "--out", "results.pt", "--max-steps", "10"]
    subprocess.run([sys.executable, "-c", ONLY_TORCH, *arguments], cwd=cluster, check=True)
    results = load_results(cluster / "results.pt")
    [trained] = project.register(cluster / "results.pt")
    shutil.rmtree(cluster)
    client = project.workspace.tracker.client
    assert client.get_run(trained.run_id).data.params["max_steps"] == "10"
    assert len(client.get_metric_history(trained.run_id, "validation_mae")) == 10
    assert project.backtest()[0].scores.mae() < project.backtest()[0].scores.mae("persistence")

    results[0][0].weights["head.shape.bias"][:] = float("nan")
    save_results(tmp_path / "nan.pt", results)
    with pytest.raises(InvalidForecastError):
        project.register(tmp_path / "nan.pt")
    assert str(project.workspace.tracker.version("task", "latest").version) == "1"


def test_a_changed_task_asks_for_training_and_a_damaged_model_is_fetched_again(copied):
    settings = copied.folder / "traffic.toml"
    settings.write_text(settings.read_text().replace('"3h"', '"1h"'))
    with pytest.raises(NoModelError, match="another measure, unit, step or horizon"):
        Project(copied.folder).forecast("speed")
    assert Project(copied.folder).status()["model_version"].isna().tolist() == [True, False]
    folder = next(copied.folder.glob("models/volume/1-*"))
    assert json.loads((folder / "model.json").read_text())["format"] == 2
    write(folder, {"weights.safetensors": b"broken"})
    assert set(copied.forecast("volume")["model_version"]) == {"1"}
    assert (folder / "weights.safetensors").stat().st_size > 1000
