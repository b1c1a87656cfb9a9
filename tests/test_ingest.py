import os
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.making import readings, stored, write
from traffic_tfm import InputError, Project
from traffic_tfm.panel.build import load_panel
from traffic_tfm.store.commit import Commit
from traffic_tfm.store.tables import Table

T = "2024-05-13 08:00"


def one(volume, speed=""):
    return f"segment_id,time,volume,speed\na,{T},{volume},{speed}\n"


def test_a_repeated_ingest_a_copy_and_equal_rows_change_nothing(project_of):
    project = project_of({"obs1.csv": readings()})
    assert project.ingest().added == 480
    store = project.workspace.store
    before = store.readings.sequence()
    shutil.copy(project.folder / "obs1.csv", project.folder / "obs2.csv")
    os.utime(project.folder / "obs1.csv")
    assert (project.ingest().files_read, store.readings.sequence()) == (0, before)
    write(project.folder, {"obs3.csv": readings()[:100]})
    report = project.ingest()
    assert (report.files_read, report.added, report.corrected, len(project.observations())) == (1, 0, 0, 480)


def test_a_later_file_corrects_only_the_measures_it_carries_and_can_correct_back(project_of):
    project = project_of({"obs2.csv": one(1, 50)}, zone="UTC")
    project.ingest()
    for volume in (2, 1, 2):
        write(project.folder, {"obs1.csv": one(volume)})
        assert project.ingest().corrected == 1
        assert (stored(project), stored(project, "speed")) == ([("a", T, volume)], [("a", T, 50)])


def test_copies_count_once_and_of_conflicting_rows_the_last_wins_and_is_reported(project_of):
    project = project_of({"obs.csv": one(1) + f"a,{T},1,\na,{T},3,\n"}, zone="UTC")
    findings = project.ingest().findings
    assert (findings.identical_duplicates, findings.conflicting_duplicates, stored(project)) == (1, 1, [("a", T, 3)])
    assert project.workspace.store.rejected.read()[["row", "value"]].to_numpy().tolist() == [[3, "1.0"]]


def test_changed_settings_replace_what_the_files_gave_before(project_of):
    project = project_of({"obs.csv": one(1)}, zone="UTC")
    project.ingest()
    settings = project.folder / "traffic.toml"
    original = settings.read_text()
    settings.write_text(original.replace('"obs*"', '"obs*"\nstamps = "end"\nsite = "x"\nsegment_id = "segment_id"'))
    assert stored(Project(project.folder)) == [("x_a", "2024-05-13 07:00", 1)]
    settings.write_text(original)
    assert stored(Project(project.folder)) == [("a", T, 1)]


def test_an_interrupted_ingest_is_finished_by_the_next(project_of, monkeypatch):
    project = project_of({"obs.csv": readings()})
    with monkeypatch.context() as patch:
        patch.setattr(Commit, "_write_ledger", lambda *_: (_ for _ in ()).throw(RuntimeError))
        with pytest.raises(RuntimeError):
            project.ingest()
    assert len(stored(project)) == len(project.workspace.store.readings.table.read()) == 480


def test_a_batch_that_fails_halfway_leaves_no_row(project_of):
    table = Table(str(project_of({}).folder), "t", project_of({}).workspace.store.links.schema)

    def frames():
        yield pd.DataFrame({"from_id": ["a"]})
        raise RuntimeError("the disk is gone")

    with pytest.raises(Exception, match="the disk is gone"):
        table.append(frames())
    assert table.read().empty


@pytest.mark.parametrize("seed", range(5))
def test_after_any_series_of_files_the_store_holds_the_last_value_and_survives_export(project_of, seed, tmp_path):
    random, project, expected = np.random.default_rng(seed), project_of({}), {}
    keys = pd.MultiIndex.from_product(
        [["007", "7", "NA", "=1+1", "-5", 'a,"b"'], pd.date_range("2019-10-26T22:00Z", periods=8, freq="h")]
    )
    for number in range(5):
        rows = keys[random.choice(len(keys), 20, replace=False)].to_frame(index=False, name=["segment_id", "time"])
        rows[["volume", "speed"]] = random.choice([1, 2, 61.5, np.nan], (20, 2))
        expected |= {(s, t, m): v for s, t, m, v in rows.melt(["segment_id", "time"]).dropna().to_numpy()}
        write(project.folder, {f"obs{9 - number}.csv": rows})
        project.ingest()
    found = project.observations()
    assert {(s, t, m): v for s, t, m, v in found.melt(["segment_id", "time"]).dropna().to_numpy()} == expected
    name = ["obs.csv", "obs.parquet"][seed % 2]
    project.export("observations", tmp_path / name)
    again = project_of({name: (tmp_path / name).read_bytes()})
    again.ingest()
    pd.testing.assert_frame_equal(again.observations(), found)


def test_the_report_names_gaps_dead_sensors_and_ids_without_geometry_as_text(project_of):
    name = "<img src=x onerror=alert(1)>"
    rows = readings(["gap", "silent", name, "quiet"]).set_index(["segment_id", "time"]).sort_index()
    last_days = slice("2024-04-29T00:00Z", None)
    rows.loc[(name, last_days), "volume"] = np.resize([0, 0, 1, 1, 4, 0], 48)
    rows.loc["quiet", "volume"] = np.resize([0, 0, 1, 1, 4, 0], 240)
    rows = rows.drop(rows.loc[("silent", last_days), :].index).drop(
        rows.loc[("gap", slice("2024-04-25T03:00Z", "2024-04-25T04:00Z")), :].index
    )
    files = {
        "obs.csv": rows.reset_index(),
        "sites.csv": "segment_id,latitude,longitude\ngap,52.5,13.4\nquiet,52.5,13.5\n",
    }
    report = project_of(files, more='[[segments]]\npaths = "sites.csv"').ingest()
    segments = report.coverage[0].segments
    states = report.sensors["volume"].rows["state"].to_dict()
    assert states == {"gap": "ok", "silent": "silent", name: "near_zero", "quiet": "ok"}
    assert segments.loc["gap", ["readings", "gaps", "longest_gap_h"]].tolist() == [238, 1, 2]
    assert report.not_mappable == [name, "silent"]
    page = report.page.read_text()
    assert "&lt;img src=x" in page
    assert name not in page
    assert page.count("data:image/png") == 5


def test_a_panel_past_the_limit_is_refused_before_it_is_made(project_of, monkeypatch):
    project = project_of({"obs.csv": readings()})
    project.ingest()
    monkeypatch.setattr("traffic_tfm.panel.history.MAX_CELLS", 100)
    with pytest.raises(InputError, match="pass the limit"):
        load_panel(project.workspace.history(project.config.task()))


@pytest.mark.parametrize("together", [False, True])
def test_a_file_that_grows_undoes_no_correction(project_of, together):
    project = project_of({"obs1.csv": one(1)}, zone="UTC")
    if not together:
        project.ingest()
    write(project.folder, {"obs2.csv": one(777)})
    project.ingest()
    write(project.folder, {"obs1.csv": one(1) + "a,2024-05-13 09:00,2,\n"})
    assert stored(project) == [("a", T, 777), ("a", "2024-05-13 09:00", 2)]


def test_a_half_written_last_row_is_corrected_when_the_file_grows(project_of):
    project = project_of({"obs.csv": f"segment_id,time,volume\na,{T},1"}, zone="UTC")
    project.ingest()
    write(project.folder, {"obs.csv": f"segment_id,time,volume\na,{T},123\n"})
    assert stored(project) == [("a", T, 123)]


def test_changed_settings_keep_a_correction_whose_file_is_gone(project_of):
    project = project_of({"obs1.csv": one(1)}, zone="UTC")
    project.ingest()
    write(project.folder, {"obs2.csv": one(777)})
    project.ingest()
    (project.folder / "obs2.csv").unlink()
    settings = project.folder / "traffic.toml"
    settings.write_text(settings.read_text().replace('"obs*"', '"obs*"\nmissing = "x"'))
    assert stored(Project(project.folder)) == [("a", T, 777)]


def test_changed_settings_replace_every_earlier_version_of_a_growing_file(project_of):
    project, text = project_of({}, zone="UTC"), "segment_id,time,volume\n"
    for hour in (8, 9, 10):
        text += f"a,2024-05-13 {hour}:00,{hour}\n"
        write(project.folder, {"obs.csv": text})
        if hour < 10:
            project.ingest()
    settings = project.folder / "traffic.toml"
    settings.write_text(settings.read_text().replace('"obs*"', '"obs*"\nsite = "x"'))
    assert [(segment, value) for segment, _, value in stored(Project(project.folder))] == [
        ("x", 8),
        ("x", 9),
        ("x", 10),
    ]


def test_an_empty_file_or_an_outage_does_not_hold_up_the_others(project_of):
    project = project_of({"obs1.csv": "", "obs2.csv": one(-1), "obs3.csv": one(5)}, zone="UTC")
    assert stored(project) == [("a", T, 5)]


def test_the_report_on_a_large_store_covers_what_is_new_and_the_newest_days(project_of, monkeypatch):
    monkeypatch.setattr("traffic_tfm.ingest.quality.coverage.LOOKED_AT", 1)
    rows = readings(days=10)
    rows.loc[(rows["segment_id"] == "b") & (rows.index > 100), "volume"] = 0
    project = project_of({"obs.csv": rows})
    assert "480 readings on 2 segments, 2024-04-21 00:00" in str(project.ingest())
    again = str(project.ingest())
    assert "192 readings on 2 segments, 2024-04-27 00:00" in again
    assert "Coverage 100.0%" in again
    assert "as if dead or closed: 1 (b since 2024-04-23 04:00)" in again
    assert "Earlier readings, from 2024-04-21" in again


def test_a_file_that_was_only_touched_is_hashed_once(project_of, monkeypatch):
    project = project_of({"obs.csv": readings()})
    project.ingest()
    os.utime(project.folder / "obs.csv", (1e9, 1e9))
    project.ingest()
    monkeypatch.delattr("hashlib.file_digest")
    assert project.ingest().files_unchanged == 1
