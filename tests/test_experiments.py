import hashlib
import json
import os
import pickle
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import traffic_tfm
from tests.making import cli, readings
from traffic_tfm import InputError, NotFoundError, Project
from traffic_tfm.evaluation.comparison import difference_interval
from traffic_tfm.experiments.provenance import _without_secrets

LEAVES_THE_ENVIRONMENT = """
import os, sys
before = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW")}
from traffic_tfm import Project
project = Project(sys.argv[1])
project.backtest("speed", every="1d")
project.model_input("speed")
assert {name: value for name, value in os.environ.items() if name.startswith("MLFLOW")} == before
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is None
"""


def artifact(project, run_id, name):
    return Path(project.workspace.tracker.client.download_artifacts(run_id, name))


def test_options_take_the_place_of_settings_and_the_run_records_them(project_of, capsys):
    more = "[training]\nwidth = 32\nheads = 8\ndropout = 0.2\n"
    project = project_of({"obs.csv": readings(days=20)}, more=more)
    project.ingest()
    options = "--max-steps 2 --heads 2 --layers 1 --decoder-layers 2 --learning-rate 0.01 --name narrow --tag study=a=b"
    assert cli(capsys, "train", "-p", project.folder, *options.split())[0] == 0
    model, run_id = project.workspace.serving(project.config.task()).registered("narrow")
    network = model.network
    assert (network.embed_static.out_features, len(network.encoder), len(network.decoder)) == (32, 1, 2)
    assert (network.encoder[0].over_time.heads, network.encoder[0].around_time.dropout.p) == (2, 0.2)
    run = project.workspace.tracker.client.get_run(run_id)
    assert {"width": "32", "heads": "2", "learning_rate": "0.01"}.items() <= run.data.params.items()
    assert (run.info.run_name, run.data.tags["study"]) == ("narrow", "a=b")
    assert run.data.tags["traffic_tfm_version"] == version("traffic-tfm")


def test_a_run_keeps_the_settings_without_their_secrets_and_the_digest_of_each_file(project_of):
    weather = pd.DataFrame({"time": ["2024-04-30T00:00Z"], "precipitation_mm": [1]})
    more = (
        "[[weather]]\npaths = 'weather.csv'\n"
        '[map]\nbasemap = "https://me:p\'ss@word@tiles.example/SECRET/style.json?key=SECRET"\n'
        "# url = 'https://feed.example:8443?token=SECRET'\n"
    )
    project = project_of({"obs.csv": readings(days=20), "weather.csv": weather}, more=more)
    project.ingest()
    [trained] = project.train(max_steps=1)
    kept = artifact(project, trained.run_id, "traffic.toml").read_text()
    assert 'basemap = "https://tiles.example/..."\n# url = \'https://feed.example:8443/...\n' in kept
    assert kept.startswith('timezone = "Europe/Berlin"')
    sources = pd.read_csv(artifact(project, trained.run_id, "sources.csv"), index_col="path")["digest"].to_dict()
    files = ("obs.csv", "weather.csv")
    assert sources == {name: hashlib.sha256((project.folder / name).read_bytes()).hexdigest()[:32] for name in files}


@pytest.mark.parametrize(
    "line",
    [
        """url = "https://feed.example/a.csv?$where=type%20in('works','closure')&key=SECRET" """,
        """url = "https://feed.example/a?key=ab@SECRET" """,
        """url = 'https://feed.example/a?q="x"&key=SECRET' """,
        'url = """https://feed.example/a?\\\n  key=SECRET"""',
        'url = "postgresql://me:a SECRET/b#c@db.example/mlflow"  # was https://old.example/SECRET',
    ],
)
def test_no_part_of_an_address_but_its_host_is_logged(line):
    kept = _without_secrets(f"name = \"it's # kept\"\n{line}\nstep = '5min'\n")
    assert "SECRET" not in kept
    assert tomllib.loads(kept) | {"url": ""} == {"name": "it's # kept", "url": "", "step": "5min"}


def test_a_sweep_over_numpy_numbers_registers_and_its_backtest_can_be_pickled(copied):
    [trained] = copied.train(
        "speed", max_steps=np.int64(1), seed=np.int64(1), width=np.int64(16), dropout=np.float32(0)
    )
    [result] = copied.backtest("speed", model=trained.version, every="1d")
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": "champion"}, "cannot be named"),
        ({"name": "7"}, "cannot be named"),
        ({"tags": {"task": "x"}}, "set by the run itself"),
        ({"tags": {"../up": "x"}}, "needs a name"),
        ({"tags": ["a"]}, "tags are a dict"),
        ({"seed": None}, "`seed` must be a whole number"),
        ({"dropout": 1.5}, "from 0 to 0.9"),
        ({"init_from": "champion", "width": 32}, "with width 64"),
    ],
)
def test_wrong_options_register_nothing(copied, options, words):
    with pytest.raises(InputError, match=words):
        copied.train("speed", max_steps=1, **options)
    assert copied.workspace.tracker.highest_version("speed") == 1


def test_compare_scores_the_same_origins_and_tells_a_real_difference(copied, capsys):
    copied.train("speed", max_steps=1, name="untrained")
    result = copied.compare("champion", "untrained", 1, "weekly_profile", every="5h")
    scores = result.scores
    assert scores.index.tolist() == ["champion (1)", "untrained (2)", "1", "weekly_profile"]
    assert scores["verdict"].tolist()[1:] == ["worse", "within chance", "worse"]
    [backtest] = copied.backtest("speed", model="untrained", every="5h")
    assert scores["mae"]["untrained (2)"] == pytest.approx(backtest.scores.mae())
    assert scores["mae"]["weekly_profile"] == pytest.approx(backtest.scores.mae("weekly_profile"))
    np.testing.assert_allclose(scores["difference"][1:], scores["mae"][1:] - scores["mae"].iloc[0], atol=1e-9)
    assert set(scores["scored"]) == {backtest.scores.scored}

    short = ("--from", "2024-06-10", "--every", "5h", "--json")
    printed = json.loads(cli(capsys, "compare", "2", "1", "-p", copied.folder, *short)[1])
    assert printed["models"][1]["verdict"] == "too few days to tell"
    assert "two or more" in cli(capsys, "compare", "1", "-p", copied.folder)[2]
    with pytest.raises(NotFoundError, match="untrained"):
        copied.compare(1, "untrianed")


def test_compare_starts_after_the_model_that_saw_most(copied):
    copied.train("speed", max_steps=1, validation_end="2024-06-10T00:00Z")
    assert copied.compare([1, 2], every="12h").origins[0] == pd.Timestamp("2024-06-10T00:00Z")


def test_equal_models_differ_beyond_chance_about_one_time_in_twenty_though_their_errors_persist():
    random = np.random.default_rng(0)
    origins = pd.date_range("2024-01-01", periods=30 * 24, freq="1h", tz="UTC")
    false_alarms = 0
    for _ in range(400):
        persistent = np.convolve(random.normal(size=len(origins) + 23), np.ones(24), "valid")  # lasts a day
        hardness = random.lognormal(sigma=0.5, size=30).repeat(24)
        errors = {"scored": 100, "mae": hardness * (50 - persistent), "other_mae": hardness * (50 + persistent)}
        low, high = difference_interval(pd.DataFrame(errors, origins), 3600, 0.95)
        false_alarms += not low <= 0 <= high
    assert 8 <= false_alarms <= 36


def test_one_hard_week_does_not_hide_a_model_that_is_worse_in_every_week():
    weeks = pd.date_range("2024-01-01", periods=12, freq="7D", tz="UTC")
    errors = {"scored": 100, "mae": [40] * 11 + [90], "other_mae": [48, 52] * 5 + [50, 220]}
    low, high = difference_interval(pd.DataFrame(errors, weeks), 86400, 0.95)
    assert 0 < low < (770 - 530) / 12 < high


def test_after_a_retraining_a_plain_training_can_still_win(project_of, tmp_path):
    project = project_of({"obs.csv": readings(ids=list("abcdef"), days=40)}, more='[schedule]\nretrain_time = "1s"')
    project.ingest()
    [retrained] = project.retrain()
    project.promote(retrained.version)
    [plain] = project.train(max_steps=2)
    assert "its MAE of" in plain.reason

    project.export("sequences", tmp_path / "sequences.pt")
    command = [sys.executable, "-m", "traffic_tfm.training", "sequences.pt", "--out", "out.pt", "--max-steps", "2"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "its MAE of" in project.register(tmp_path / "out.pt")[0].reason


def test_retraining_starts_afresh_once_the_settings_ask_for_another_shape(copied):
    with (copied.folder / "traffic.toml").open("a") as settings:
        settings.write('[training]\nwidth = 16\n[schedule]\nretrain_time = "1s"\n')
    project = Project(copied.folder)
    run = project.workspace.tracker.client.get_run(project.retrain("speed", force=True)[0].run_id).data
    assert (run.params["width"], "init_from" in run.tags) == ("16", False)


def test_mlflow_is_used_without_telemetry_and_its_variables_do_not_stay_set(copied):
    # MLflow turns its telemetry off by itself under CI and pytest.
    variables = {name: os.environ[name] for name in ("PATH", "HOME")} | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "99"}
    subprocess.run([sys.executable, "-c", LEAVES_THE_ENVIRONMENT, copied.folder], env=variables, check=True)


def test_results_print_as_short_tables_and_their_types_are_exported(copied):
    [trained] = copied.train("speed", max_steps=1, name="<b>bold</b>")
    results = {
        "Trained": trained,
        "Scores": trained.scores,
        "Backtest": copied.backtest("speed", every="1d")[0],
        "Comparison": copied.compare(1, "<b>bold</b>", every="1d"),
        "WhatIf": copied.what_if(rain=4),
        "Explanation": copied.explain("B2-B3"),
        "Trip": copied.route(segment_ids=["B1-B2", "B2-B3"]),
        "Alerts": copied.alerts(probability=0.05),
    }
    for name, result in results.items():
        assert isinstance(result, getattr(traffic_tfm, name))
        assert 3 < len(repr(result).splitlines()) < 50, name
        assert "<table" in result._repr_html_(), name
    assert "&lt;b&gt;bold" in results["Comparison"]._repr_html_()
    assert "Files: 0 read" in copied.ingest()._repr_html_()
    assert "no stored forecast has met" in repr(copied.accuracy())
    assert all(hasattr(traffic_tfm, name) for name in traffic_tfm.__all__)
