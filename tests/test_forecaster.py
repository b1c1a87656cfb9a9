import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.making import readings, write
from traffic_tfm import Backtest, Forecaster, InputError, NoModelError, NotFoundError, Project

Q = ["q05", "q10", "q50", "q90", "q95"]
END = pd.Timestamp("2024-05-01T00:00Z")
WRITES_NOTHING = """
import sys, pandas as pd
from traffic_tfm import Forecaster

frame = pd.read_parquet(sys.argv[1])
forecaster = Forecaster("3h", timezone="Europe/Berlin").fit(frame, max_steps=2)
assert len(forecaster.predict()) == 9
assert not {"mlflow", "deltalake"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def counts():
    return readings(ids=("a", "b", "c"), days=40)


@pytest.fixture(scope="module")
def fitted(counts):
    return Forecaster("3h", timezone="Europe/Berlin").fit(counts, max_steps=30)


@pytest.fixture(scope="module")
def of_the_city(city):
    forecaster = Forecaster("3h", timezone="Europe/Berlin", measure="speed", unit="km/h")
    frames = {"weather": city.weather, "events": city.events, "calendars": city.holidays}
    return forecaster.fit(city.observations, segments=city.segments, **frames, max_steps=250)


def test_it_gives_the_numbers_of_a_project_with_the_same_files(of_the_city, copied, tmp_path):
    for origin in (None, "2024-06-10T07:15"):
        ours, theirs = of_the_city.predict(origin=origin), copied.forecast("speed", origin=origin)
        pd.testing.assert_frame_equal(ours.drop(columns="model_version"), theirs.drop(columns="model_version"))
    ours, [theirs] = of_the_city.backtest(every="5h"), copied.backtest("speed", every="5h")
    pd.testing.assert_frame_equal(ours.scores.by_slice, theirs.scores.by_slice)
    assert {"rain", "all"} <= set(ours.scores.by_slice.index.get_level_values("slice"))


def test_at_a_longer_step_it_adds_up_counts_as_a_project_does(city, trained):
    forecaster = Forecaster(timezone="Europe/Berlin", measure="volume", step="1h")
    frames = {"weather": city.weather, "events": city.events, "calendars": city.holidays}
    rows = forecaster.fit(city.observations, city.segments, **frames, max_steps=100).predict()
    np.testing.assert_allclose(rows[Q], trained.stored_forecast("volume")[Q], atol=2e-3)


def test_it_writes_no_file_and_imports_neither_the_store_nor_mlflow(counts, tmp_path):
    counts.to_parquet(tmp_path / "counts.parquet")
    (tmp_path / "empty").mkdir()
    variables = os.environ | {"TMPDIR": str(tmp_path / "empty")}
    command = [sys.executable, "-c", WRITES_NOTHING, tmp_path / "counts.parquet"]
    subprocess.run(command, cwd=tmp_path / "empty", env=variables, check=True)
    assert [path for path in (tmp_path / "empty").rglob("*") if path.is_file()] == []


def test_step_measure_and_zone_come_from_the_frame_however_it_is_arranged(counts, fitted):
    shuffled = counts.sample(frac=1, random_state=1).rename(columns={"segment_id": "Segment ID", "volume": "VOLUME"})
    local = shuffled.assign(time=shuffled["time"].dt.tz_convert("Europe/Berlin")).set_index(["time", "Segment ID"])
    before = local.copy()
    other = Forecaster("3h").fit(local, max_steps=30)
    pd.testing.assert_frame_equal(other.predict(), fitted.predict())
    pd.testing.assert_frame_equal(local, before)
    assert "volume on 3 segments, every 1h and 3h ahead, in Europe/Berlin" in repr(other)


def test_readings_from_the_origin_on_change_nothing(counts, fitted):
    origin = END - pd.Timedelta(hours=30)
    spoilt = counts.assign(volume=counts["volume"].mask(counts["time"] >= origin, 999))
    expected = fitted.predict(counts[counts["time"] < origin])
    assert set(expected["origin"]) == {origin}
    pd.testing.assert_frame_equal(fitted.predict(spoilt, origin), expected)
    pd.testing.assert_frame_equal(fitted.predict(origin=origin), expected)


def test_newer_readings_continue_those_of_the_fit_and_are_not_kept(counts, fitted):
    newer = readings(ids=("a", "b", "c"), days=1, end="2024-05-02T00:00Z", seed=5)
    continued = fitted.predict(newer)
    pd.testing.assert_frame_equal(continued, fitted.predict(pd.concat([counts, newer])))
    assert set(continued["origin"]) == {END + pd.Timedelta(days=1)}
    assert set(fitted.predict(newer[newer["segment_id"] == "b"])["segment_id"]) == {"b"}
    assert set(fitted.predict()["origin"]) == {END}


def test_a_late_row_or_a_new_segments_history_costs_the_others_nothing(counts, fitted, capsys):
    newer = readings(ids=("a", "b", "c"), days=1, end="2024-05-02T00:00Z", seed=5)
    late = counts[counts["segment_id"] == "a"].iloc[[100]]
    pd.testing.assert_frame_equal(fitted.predict(pd.concat([late, newer])), fitted.predict(newer))
    new_road = counts[counts["segment_id"] == "a"].assign(segment_id="007")
    whole = fitted.predict(pd.concat([counts, new_road, newer]))
    pd.testing.assert_frame_equal(fitted.predict(pd.concat([new_road, newer])), whole)
    assert "1 of 4 segments are new: 007" in capsys.readouterr().err


def test_a_gap_cut_into_known_readings_stays_a_gap(counts, fitted):
    outage = (counts["segment_id"] == "b") & (counts["time"] >= END - pd.Timedelta("20h"))
    flags = fitted.predict(counts[~outage]).groupby("segment_id")["degraded"].first()
    assert flags.str.contains("stale_input").tolist() == [False, True, False]


def test_a_filtered_categorical_frame_names_only_the_ids_that_it_still_has(counts, fitted):
    only_b = counts.astype({"segment_id": "category"}).query("segment_id == 'b'")
    assert set(fitted.predict(only_b.set_index("time").rename_axis(None))["segment_id"]) == {"b"}


def test_an_hourly_counter_among_quarter_hourly_ones_is_named_as_left_out(capsys):
    quarters = readings(days=10, step="15min")
    hourly = readings(ids=("slow",), days=10)
    forecaster = Forecaster(timezone="UTC").fit(pd.concat([quarters, hourly]), max_steps=2)
    assert "of slow. To use them, give step='1h'" in capsys.readouterr().err
    assert set(forecaster.predict()["segment_id"]) == {"a", "b"}


def test_new_weather_replaces_an_earlier_forecast_at_every_station(city):
    issued = city.weather.assign(issued=city.weather["time"] - pd.Timedelta("24h"), station="airport")
    forecaster = Forecaster("3h", timezone="Europe/Berlin", measure="speed")
    forecaster.fit(city.observations, weather=issued, max_steps=60)
    plain = forecaster.predict()
    storm = pd.DataFrame({"time": pd.date_range(plain["origin"][0], periods=3, freq="1h"), "precipitation_mm": 6.0})
    assert forecaster.predict(weather=storm)["q50"].mean() < plain["q50"].mean() - 0.1
    with pytest.raises(InputError, match="'harbour', which is new"):
        forecaster.predict(weather=storm.assign(station="harbour"))


def test_weather_and_closures_can_come_with_a_forecast(of_the_city):
    plain = of_the_city.predict()
    origin = plain["origin"].iloc[0]
    storm = pd.DataFrame({"time": pd.date_range(origin, periods=3, freq="1h"), "precipitation_mm": 6.0})
    closure = pd.DataFrame({"segment_id": ["B2-B3"], "start": origin, "end": origin + pd.Timedelta("1h"), "impact": 1})
    changed = of_the_city.predict(weather=storm, events=closure)
    assert changed["q50"].mean() < plain["q50"].mean() - 0.5
    assert changed["degraded"][changed["segment_id"] == "B2-B3"].str.contains("closed").sum() == 4


def test_a_backtest_gives_rows_that_add_up_to_its_scores(counts, fitted):
    result = fitted.backtest(every="7h")
    rows = result.rows.merge(counts)
    assert isinstance(result, Backtest)
    assert rows["actual"].tolist() == rows["volume"].tolist()
    assert result.scores.scored == len(rows) == 3 * 3 * len(result.origins)
    assert result.scores.mae() == pytest.approx((rows["q50"] - rows["volume"]).abs().mean(), abs=1e-3)
    listed = fitted.backtest(origins=pd.DataFrame({"origin": [END - pd.Timedelta("9h")], "segment_id": ["b"]}))
    assert listed.rows["segment_id"].tolist() == ["b"] * 3
    for origins in (result.origins, list(result.origins), pd.Series(result.origins)):
        assert fitted.backtest(origins=origins).scores.mae() == result.scores.mae()


def test_each_rolling_split_is_scored_by_a_model_that_saw_only_what_came_before(counts, fitted):
    result = fitted.backtest(start="2024-04-19T00:00Z", end="2024-04-28T00:00Z", every="6h", splits=3)
    splits = result.by_split
    assert splits["first_origin"].dt.day.tolist() == [19, 22, 25]
    assert splits["scored"].tolist() == [12 * 3 * 3] * 3
    errors = (result.rows["q50"] - result.rows["actual"]).abs().groupby(result.rows["split"]).mean()
    np.testing.assert_allclose(splits["mae"], errors, atol=1e-3)

    origin = splits["first_origin"][2]
    blind = Forecaster("3h", timezone="Europe/Berlin")
    blind.fit(counts[counts["time"] < origin], validation_end=origin, max_steps=30)
    np.testing.assert_allclose(result.rows[result.rows["origin"] == origin][Q], blind.predict()[Q], atol=2e-3)
    with pytest.raises(InputError, match="was trained on readings up to"):
        fitted.backtest(start="2024-04-19T00:00Z")


def test_a_plot_shows_the_forecast_and_the_readings_in_a_notebook(counts, fitted):
    figure = fitted.plot("b")
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    assert list(lines["forecast"]) == fitted.predict().query("segment_id == 'b'")["q50"].tolist()
    assert list(lines["readings"][:48]) == counts.query("segment_id == 'b'")["volume"].tail(48).tolist()
    assert figure.axes[0].get_title("left") == "Segment b, from 2024-05-01 02:00 CEST"
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(NotFoundError, match="'z'"):
        fitted.plot("z")


def test_a_saved_forecaster_comes_back_whole_and_overwrites_nobody_elses_files(of_the_city, fitted, tmp_path):
    fitted.save(tmp_path / "saved")
    of_the_city.save(tmp_path / "saved")
    loaded = Forecaster.load(tmp_path / "saved")
    pd.testing.assert_frame_equal(loaded.predict(), of_the_city.predict())
    assert repr(loaded.backtest(every="1d")) == repr(of_the_city.backtest(every="1d"))
    write(tmp_path / "mine", {"weather.parquet": b"mine"})
    with pytest.raises(InputError, match="holds other files"):
        fitted.save(tmp_path / "mine")
    assert (tmp_path / "mine" / "weather.parquet").read_bytes() == b"mine"
    (tmp_path / "saved" / "readings.parquet").write_bytes(b"cut short")
    with pytest.raises(InputError, match="is damaged"):
        Forecaster.load(tmp_path / "saved")


def test_weights_are_refused_where_they_do_not_fit_the_inputs_that_they_name(of_the_city, tmp_path):
    of_the_city.save(tmp_path)
    card = json.loads((tmp_path / "model.json").read_text())
    assert "ahead.known.precipitation_mm_per_h" in card["inputs"]
    for inputs, words in ((card["inputs"][1:], "do not fit"), ([*card["inputs"], "past.known.wind"], "known.wind")):
        (tmp_path / "model.json").write_text(json.dumps(card | {"inputs": inputs}))
        with pytest.raises((InputError, NoModelError), match=words):
            Forecaster.load(tmp_path)


def test_a_model_that_loses_to_a_baseline_does_not_forecast():
    walk = readings(ids=("a", "b", "c"), days=20)
    steps = np.random.default_rng(0).normal(0, 3, (len(walk) // 3, 3))
    walk["volume"] = (500 + steps.cumsum(0)).ravel()
    rows = Forecaster("1h", timezone="UTC").fit(walk, max_steps=1).predict()
    assert set(rows["model_version"]) == {"persistence"}
    assert set(rows["degraded"]) == {"baseline"}
    np.testing.assert_allclose(rows["q50"], walk["volume"].tail(3), atol=2e-3)


def lane_by_lane(frame):
    return pd.concat([frame, frame.assign(volume=frame["volume"] + 7)], ignore_index=True)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda frame: frame.drop(columns="segment_id"), "has no column 'segment_id'"),
        (lambda frame: frame.rename(columns={"time": "when"}), "has no column 'time'"),
        (lambda frame: frame.rename(columns={"volume": "cars"}), "has no column named volume, speed"),
        (lane_by_lane, "share a segment and a time but differ"),
    ],
)
def test_a_bad_frame_gets_the_cause_that_the_same_file_gets(counts, project_of, spoil, cause):
    with pytest.raises(InputError, match=cause) as of_the_frame:
        Forecaster(timezone="Europe/Berlin").fit(spoil(counts))
    with pytest.raises(InputError, match=cause):
        project_of({"obs.csv": spoil(counts)}).ingest()
    assert "traffic.toml" not in str(of_the_frame.value)


def test_times_without_a_zone_are_not_guessed(counts, tmp_path):
    loaded_at = pd.Timestamp("2024-06-01", tz="America/New_York")
    naive = counts.assign(time=counts["time"].dt.tz_localize(None), loaded_at=loaded_at)
    with pytest.raises(InputError, match="timezone='Europe/Berlin'"):
        Forecaster().fit(naive)
    with pytest.raises(InputError, match="timezone"):
        Project.init(tmp_path, naive.rename(columns={"time": "timestamp"}))


def test_repeated_and_impossible_rows_are_counted_and_change_nothing(counts, fitted, capsys):
    impossible = counts.tail(3).assign(volume=-1, time=END)
    rows = fitted.predict(pd.concat([counts, counts.head(10), impossible]))
    pd.testing.assert_frame_equal(rows, fitted.predict())
    said = capsys.readouterr().err
    assert "Rejected 3: negative volume" in said
    assert "10 identical" in said


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda frame: Forecaster(timezone="Berlin"), "not a time zone"),
        (lambda frame: Forecaster(horizon=24), "not a duration"),
        (lambda frame: Forecaster("90min", timezone="UTC").fit(frame), "whole number of steps"),
        (lambda frame: Forecaster(timezone="UTC", step="15min").fit(frame), "multiple of the readings'"),
        (lambda frame: Forecaster(timezone="UTC").fit(frame.assign(speed=50)), "volume and speed. Choose one"),
        (lambda frame: Forecaster(timezone="UTC", measure="speed").fit(frame), "no column 'speed'"),
        (lambda frame: Forecaster(timezone="UTC").fit(frame.head(0)), "has no rows"),
        (lambda frame: Forecaster(timezone="UTC").fit(frame.assign(volume=np.nan)), "no valid reading"),
        (lambda frame: Forecaster(timezone="UTC").fit("counts.csv"), "must be a pandas DataFrame"),
        (lambda frame: Forecaster(timezone="UTC").fit(frame, widht=32), "Did you mean 'width'"),
        (lambda frame: Forecaster(timezone="UTC").fit(frame, width=30), "multiple of the 4 heads"),
        (lambda frame: Forecaster(timezone="UTC").fit(frame, layers=1.5), "`layers` must be a whole number"),
    ],
)
def test_wrong_arguments_are_named(counts, call, words):
    with pytest.raises(InputError, match=words):
        call(counts)


def test_it_must_be_fitted_first():
    with pytest.raises(NoModelError, match="Call `fit`"):
        Forecaster().predict()
