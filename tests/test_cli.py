import json
import re
import subprocess
import sys

import pytest

from tests.making import cli, readings, write
from traffic_tfm import InputError


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_from_tidy_files_to_a_forecast(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"counts.csv": readings(days=20)})
    status, out, _ = cli(
        capsys, "init", "roads", "--observations", "counts.csv", "--timezone", "Europe/Berlin", "--country", "DE-BE"
    )
    assert status == 0
    assert "taken to start their interval" in out
    status, out, err = cli(capsys, "run", "-p", "roads", "--max-time", "1s", "--out", "forecast.csv")
    assert status == 0
    assert "2 segments and 24 steps from 2024-05-01 02:00 CEST" in out
    assert "Stale, so not" in out
    assert "validation MAE" in err
    assert len((tmp_path / "forecast.csv").read_text().splitlines()) == 49
    [report] = json.loads(cli(capsys, "backtest", "-p", "roads", "--json")[1])
    assert (report["model_version"], report["origins"], set(report["baselines"])) == (
        "1",
        25,
        {"persistence", "weekly_profile"},
    )
    assert "forecast  from 2024-05-01 02:00 CEST, stale" in cli(capsys, "status", "-p", "roads")[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["forecast"], "no model yet. Run `traffic-tfm train"),
        (["backtest"], "no model yet"),
        (["train", "--max-time", "soon"], "is not a duration"),
        (["train", "--size", "smal"], "Did you mean 'small'"),
        (["train", "--task", "tsak"], "Did you mean 'task'"),
        (["train", "--train-end", "2024-04-21T12:00"], "Too little history"),
        (["forecast", "--out", "forecast.xlsx"], ".csv, .parquet, .geojson, .gpkg"),
        (["export", "observation", "--out", "o.csv"], "Did you mean 'observations'"),
        (["register", "nothing.pt"], "no file nothing.pt"),
    ],
)
def test_a_wrong_command_ends_with_status_2_and_leaves_the_store(project_of, capsys, arguments, words):
    project = project_of({"obs.csv": readings()})
    project.ingest()
    before = files_of(project.folder / "store")
    status, out, err = cli(capsys, *arguments, "-p", project.folder)
    assert (status, out) == (2, "")
    assert words in err
    assert files_of(project.folder / "store") == before


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ('[[weather]]\npaths = "absent.csv"', "No file to read at"),
        ('[schedule]\nwiat = "1s"', "no setting 'wiat'. Did you mean 'wait'"),
        ("[schedule", "traffic.toml"),
    ],
)
def test_bad_settings_stop_the_whole_ingest_and_leave_the_store(project_of, capsys, setting, words):
    project = project_of({"obs1.csv": readings()})
    project.ingest()
    before = files_of(project.folder / "store")
    settings = (project.folder / "traffic.toml").read_text() + setting
    write(project.folder, {"obs2.csv": readings(["c"]), "traffic.toml": settings})
    status, _, err = cli(capsys, "ingest", "-p", project.folder)
    assert status == 2
    assert words in err
    assert files_of(project.folder / "store") == before


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("obs3.csv", "segment_id,when,volume\na,2024-05-02 00:00,1", "obs3.csv has no column 'time'"),
        ("obs3.parquet", "not parquet", "obs3.parquet cannot be read"),
    ],
)
def test_a_bad_file_gives_status_2_and_holds_back_no_other(project_of, capsys, name, content, words):
    project = project_of({"obs1.csv": readings()})
    project.ingest()
    write(project.folder, {"obs2.csv": readings(["c"]), name: content})
    status, _, err = cli(capsys, "ingest", "-p", project.folder)
    assert (status, words in err) == (2, True)
    assert set(project.observations()["segment_id"]) == {"a", "b", "c"}


def test_the_demo_leaves_a_folder_that_is_in_use_alone(tmp_path, capsys):
    write(tmp_path, {"mine.txt": "mine"})
    assert cli(capsys, "demo", tmp_path)[0] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_help_status_and_stored_forecasts_import_no_model_library(trained):
    script = (
        "import sys, traffic_tfm.pipelines.cli; assert 'pandas' not in sys.modules;"
        "import traffic_tfm.service.app;"
        "p = traffic_tfm.Project(sys.argv[1]); p.status(); p.stored_forecast();"
        "p.alerts();"
        "p.workspace.serving(p.config.task()).follow_registry();"
        "print(sorted({'torch', 'lightning', 'mlflow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, trained.folder], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("[schedule]\nwait = 30", "`schedule.wait`: 30 is not a duration"),
        (
            '[[observations]]\npaths = "x"\ntimezone = "Mars"',
            "`observations.timezone` (number 2): 'Mars' is not a time zone",
        ),
        (
            '[schedule]\nexport = "all.csv"\n[[tasks]]\nname = "b"\nmeasure = "speed"\nstep = "1h"\nhorizon = "1h"',
            "Put {task}",
        ),
    ],
)
def test_a_wrong_setting_is_named(project_of, setting, words):
    with pytest.raises(InputError, match=re.escape(words)):
        project_of({}, more=setting)


def test_after_a_change_of_settings_the_new_forecast_is_the_newest_and_training_is_advised(copied, capsys):
    settings = copied.folder / "traffic.toml"
    assert "settings have changed" not in cli(capsys, "status", "-p", copied.folder)[1]
    settings.write_text(settings.read_text().replace("units =", 'stamps = "end"\nunits ='))
    assert "settings have changed" in cli(capsys, "run", "-p", copied.folder)[1]
    assert f"{copied.status()['forecast_origin']['speed']:%H:%M}" == "05:45"


def test_slips_on_the_command_line_get_advice_that_can_be_pasted(project_of, capsys):
    folder = project_of({"obs.csv": readings()}).folder
    assert f"`traffic-tfm run -p {folder}`" in cli(capsys, "forecast", "-p", folder)[2]
    assert "Name the project with -p" in cli(capsys, "run", folder)[2]
    assert "in quotes" in cli(capsys, "init", folder, "--observations", "a.csv", "b.csv")[2]
