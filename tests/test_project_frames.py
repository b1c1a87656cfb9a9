import pandas as pd
import pytest

from tests.making import readings, write
from traffic_tfm import InputError, Project


def test_a_project_made_from_frames_holds_what_one_made_from_files_does(city, trained, tmp_path):
    frames = {"weather": city.weather, "events": city.events, "calendars": city.holidays}
    project = Project.init(tmp_path, city.observations, segments=city.segments, **frames, timezone="Europe/Berlin")
    project.ingest()
    pd.testing.assert_frame_equal(project.observations(), trained.observations())
    pd.testing.assert_frame_equal(project.weather(), trained.weather())
    assert project.segments().geometry.equals(trained.segments().geometry)
    assert len(project.workspace.store.all_events()) == len(trained.workspace.store.all_events()) > 0
    assert str(tmp_path) not in (tmp_path / "traffic.toml").read_text()


def test_later_frames_come_in_the_projects_own_columns_or_in_the_tidy_ones(tmp_path):
    def as_exported(frame):
        local = frame.assign(time=frame["time"].dt.tz_convert("Europe/Berlin"))
        return local.rename(columns={"segment_id": "detector", "time": "timestamp", "volume": "flow"})

    rows = readings(days=4)
    project = Project.init(tmp_path, as_exported(rows[:-20]))
    assert project.config.timezone == "Europe/Berlin"
    project.ingest()
    assert project.ingest(as_exported(rows[-20:-10])).added == 10
    assert project.ingest(rows[-12:]).added == 10
    assert project.ingest(rows[-1:].assign(volume=7)).corrected == 1
    assert project.ingest().files_read == 0
    assert project.observations()["volume"].tolist() == [*rows["volume"][:-1], 7]

    rain = pd.DataFrame({"time": rows["time"].unique()[:5], "precipitation_mm": 1.5})
    works = pd.DataFrame({"segment_id": ["a"], "start": "2024-05-01 08:00", "end": "2024-05-01 09:00"})
    project.ingest(weather=rain, events=works)
    assert project.weather()["precipitation_mm"].tolist() == [1.5] * 5
    assert project.workspace.store.all_events()["start"].tolist() == [pd.Timestamp("2024-05-01T06:00Z")]


def test_a_bad_frame_among_good_ones_stores_nothing(project_of):
    rows = readings(days=2)
    project = project_of({"obs.csv": rows[:-2]})
    project.ingest()
    for bad in ({"weather": pd.DataFrame({"rain": [1]})}, {"events": pd.DataFrame({"segment_id": ["a"]})}):
        with pytest.raises(InputError, match="has no column"):
            project.ingest(rows[-2:], **bad)
    assert len(project.observations()) == len(rows) - 2


def test_init_overwrites_no_file_and_leaves_none_when_it_fails(tmp_path):
    write(tmp_path, {"data/observations.parquet": b"mine"})
    with pytest.raises(InputError, match="no holiday calendar"):
        Project.init(tmp_path, readings(), timezone="UTC", country="XX")
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["observations.parquet"]
    assert Project.init(tmp_path, readings(), timezone="UTC").ingest().added == 480
    assert (tmp_path / "data" / "observations.parquet").read_bytes() == b"mine"
