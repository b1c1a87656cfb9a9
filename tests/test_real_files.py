"""The examples, and `init`, on files as agencies publish them."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.making import readings, write
from tests.replaying import assert_live_equals_backtest, replay
from traffic_tfm import Project

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def raw(real_data):
    return real_data / "raw"


def example(name, folder, files):
    (folder / "data").mkdir(parents=True)
    shutil.copy(EXAMPLES / name / "traffic.toml", folder)
    for path in files:
        shutil.copy(path, folder / "data")
    project = Project(folder)
    return project, project.ingest()


def test_berlin_equals_its_tidy_set(raw, tmp_path):
    project, report = example("berlin", tmp_path, (raw / "berlin").iterdir())
    volumes = project.observations().dropna(subset="volume")[["segment_id", "time", "volume"]].reset_index(drop=True)
    assert (len(volumes), volumes["segment_id"].nunique(), report.not_mappable) == (753_119, 266, [])
    assert report.findings.rejected["negative volume"] == 1
    tidy = pd.read_parquet(raw.parent / "berlin" / "observations.parquet").query("time >= '2019-08-31T22:00Z'")
    pd.testing.assert_frame_equal(volumes, tidy.sort_values(["time", "segment_id"], ignore_index=True))


def test_init_alone_reads_berlin(raw, tmp_path):
    folder = raw / "berlin"
    project = Project.init(
        tmp_path, folder, segments=next(folder.glob("*.xlsx")), weather=folder / "open-meteo-Mitte.csv"
    )
    report = project.ingest()
    assert (project.config.timezone, report.coverage[0].segments["readings"].sum(), report.not_mappable) == (
        "Europe/Berlin",
        753_119,
        [],
    )


def test_paris(raw, tmp_path):
    project, report = example("paris", tmp_path, (raw / "paris").iterdir())
    rows, segments = project.observations(), project.segments().set_index("segment_id")
    assert (
        len(segments),
        set(segments.loc[["191", "4264", "5671"]].geom_type) <= {"LineString", "MultiLineString"},
    ) == (3348, True)
    assert (rows["time"].min(), rows["closed"].sum(), rows["volume"].count()) == (
        pd.Timestamp("2024-10-01T04:00+02:00"),
        104,
        8220 + 4890 + 1427,
    )
    assert "338 segment ids have several lines" in str(report)
    assert "Weather ends on 2025-08-31" in str(report)


def test_both_savings_of_i94_give_the_same_store(raw, tmp_path):
    (one, report), (other, _) = (
        example("i94", tmp_path / path.name, [path]) for path in sorted((raw / "i94").iterdir())
    )
    assert (len(one.observations()), report.findings.identical_duplicates) == (40_575, 7629)
    pd.testing.assert_frame_equal(one.observations(), other.observations())
    pd.testing.assert_frame_equal(one.weather(), other.weather())
    assert one.workspace.store.special_days.read().equals(other.workspace.store.special_days.read())
    assert "Precipitation reads zero" in str(report)


def test_webtris(raw, tmp_path):
    project = Project.init(tmp_path, raw / "webtris")
    project.ingest()
    rows = project.observations()
    assert rows["time"].tolist() == list(pd.date_range("2023-01-01", periods=2976, freq="15min", tz="UTC"))
    assert (rows["speed"].isna().sum(), project.config.unit("speed")) == (12, "km/h")


def test_pems(raw, tmp_path):
    project = Project.init(tmp_path, raw / "pems" / "web_report_5min.csv", timezone="America/Los_Angeles")
    project.ingest()
    days = project.observations()["time"].dt.tz_convert("America/Los_Angeles").dt.normalize().drop_duplicates()
    assert (len(days), set(days.dt.month), days.dt.day_of_week.max()) == (15, {3}, 4)


@pytest.mark.parametrize(
    ("name", "ids", "count", "place"),
    [
        ("pems/d04_text_meta.txt", ["400001"], 299, (-122, 38)),
        ("tours_roads_epsg3947.zip", ["TRONROUT0000000031438063"], 755, (1, 47)),
    ],
)
def test_segment_files(raw, tmp_path, name, ids, count, place):
    write(tmp_path, {"obs.csv": readings(ids, 1)})
    project = Project.init(tmp_path / "project", tmp_path / "obs.csv", segments=raw / name)
    project.ingest()
    segments = project.segments()
    assert (segments.geometry.count(), segments.has_z.any()) == (count, False)
    assert tuple(segments.get_coordinates().median().round()) == place


def test_open_meteo_replies_and_wzdx_feeds(raw, project_of):
    more = f'[[weather]]\npaths = "{raw}/open_meteo"\n[[events]]\npaths = "{raw}/wzdx"'
    project = project_of({"obs.csv": readings(days=1)}, more=more)
    project.ingest()
    assert project.weather().dropna(subset="temperature_c")["time"].min() == pd.Timestamp("2025-01-09T14:30Z")
    events = project.workspace.store.events.read().set_index("event_id")
    assert len(events) == 5 + 1 + 4 + 1  # two of the files hold the same five work zones
    assert events.loc["8fed746d-8f4f-4e0c-8d9b-fa4db7c3c2d8", ["start", "impact"]].tolist() == [
        pd.Timestamp("2010-01-02T08:00Z"),
        2 / 3,
    ]


def test_init_gives_the_streets_of_paris_one_block_and_finds_their_lines(raw, tmp_path):
    streets = [raw / "paris" / f"{name}.csv.gz" for name in ("convention", "champs_elysees", "sts_peres")]
    project = Project.init(tmp_path, streets)
    [source] = project.config.observations
    assert (project.config.timezone, source.status.closed) == ("Europe/Paris", ["Barré"])
    project.ingest()
    assert project.segments().geom_type.tolist() == ["LineString"] * 3


@pytest.mark.slow
def test_aarhus_replayed_through_the_api_scores_as_its_backtest(real_data, tmp_path, clock):
    rows, start = pd.read_parquet(real_data / "aarhus" / "observations.parquet"), pd.Timestamp("2014-09-23T06:00Z")
    rows[rows["time"].between(start - pd.Timedelta(days=30), start, "left")].to_parquet(tmp_path / "history.parquet")
    project = Project.init(
        tmp_path / "aarhus", tmp_path / "history.parquet", segments=real_data / "aarhus" / "segments.geojson"
    )
    project.ingest()
    project.train(max_steps=60)
    feed = rows[rows["time"].between(start, start + pd.Timedelta(os.environ.get("REPLAY", "1h")), "left")]
    origins = replay(project, feed, clock, "speed")
    live, backtest = assert_live_equals_backtest(project, "speed", origins)
    print(len(origins), "runs", live, backtest, sep="\n")
    assert backtest.model_version == "1"
