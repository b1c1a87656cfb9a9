import numpy as np
import pandas as pd
import pytest
import torch

from tests.making import LEVEL, readings, with_settings
from tests.test_windows import known_at
from traffic_tfm import InputError
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.windows import Windows


@pytest.fixture
def with_weather(project_of):
    def ingest(content, settings="", name="w.csv", rows=None, **files):
        files = {"obs.csv": readings(days=3, end="2019-04-02T00:00Z") if rows is None else rows, name: content, **files}
        project = project_of(files, more=f'[[weather]]\npaths = "{name}"\n{settings}')
        return project, project.ingest().findings

    return ingest


def wet_steps(project):
    """{(segment, local time): mm/h} as the model sees it in hindsight."""
    panel = load_panel(project.workspace.history(project.config.task()))
    steps = torch.arange(len(panel.values))
    rain = Windows(panel, LEVEL).known(torch.tensor([len(steps)]), steps[None], torch.tensor([0]))[0, ..., 0]
    local = pd.DatetimeIndex([panel.time(step) for step in range(len(steps))]).tz_convert("Europe/Berlin")
    return {
        (panel.segment_ids[panel.tiles[0, n]], f"{local[t]:%d %H:%M}"): round(rain[t, n].item(), 2)
        for t, n in rain.nonzero().tolist()
    }


OPEN_METEO = (
    "latitude,longitude,elevation,utc_offset_seconds,timezone,timezone_abbreviation\n"
    "52.5,13.4,37.0,3600,Europe/Berlin,CET\n\n"
    "time,temperature_2m (°F),precipitation (inch),snowfall (cm),cloud_cover (%)\n"
    "2019-04-01T07:00,50,0,0,1\n2019-04-01T08:00,50,0.1,0,1\n2019-04-01T09:00,50,0,0,1\n"
)
REPLY = {
    "latitude": 52.5,
    "longitude": 13.4,
    "utc_offset_seconds": 3600,
    "hourly_units": {"time": "iso8601", "temperature_2m": "°C", "precipitation": "mm"},
    "hourly": {
        "time": [f"2019-04-01T0{hour}:00" for hour in (7, 8, 9)],
        "temperature_2m": [10, 10, None],
        "precipitation": [0, 2.54, 0],
    },
}


@pytest.mark.parametrize(("name", "content"), [("w.csv", OPEN_METEO), ("w.json", REPLY)])
def test_open_meteo_rain_after_the_clock_change_joins_the_right_hour(with_weather, name, content):
    # 08:00 at a fixed +01:00 is 09:00 summer time, and the rain fell in the hour before.
    project, _ = with_weather(content, name=name)
    assert wet_steps(project) == {("a", "01 08:00"): 2.54, ("b", "01 08:00"): 2.54}
    assert set(project.weather()["temperature_c"].dropna()) == {10}


def test_each_segment_takes_its_nearest_station_and_the_next_fills_its_gaps(with_weather):
    text = (
        "location_id,latitude,longitude,elevation,utc_offset_seconds\n0,52.5,13.0,1,0\n1,52.5,13.8,1,0\n"
        "\nlocation_id,time,rain (mm)\n"
        "0,2019-04-01T07:00,1\n0,2019-04-01T08:00,NaN\n1,2019-04-01T07:00,2\n1,2019-04-01T08:00,3\n"
    )
    sites = {"s.csv": "segment_id,latitude,longitude\na,52.5,13.1\nb,52.5,13.7"}
    project, _ = with_weather(text, '[[segments]]\npaths = "s.csv"', **sites)
    assert wet_steps(project) == {
        ("a", "01 08:00"): 1,
        ("b", "01 08:00"): 2,
        ("a", "01 09:00"): 3,
        ("b", "01 09:00"): 3,
    }


def test_impossible_weather_in_the_traffic_table_is_rejected_and_its_traffic_kept(with_weather):
    rows = readings(["a"], 1).assign(temp=283.15, rain=0.5)
    rows.loc[3, "temp"], rows.loc[5, "rain"] = 0, 9831.3
    settings = 'temperature = "temp"\ntemperature_unit = "K"\nprecipitation = "rain"\nprecipitation_unit = "mm"'
    project, findings = with_weather(rows, settings, "obs.csv")
    assert (findings.rejected, len(project.observations())) == ({"impossible weather": 2}, 24)
    np.testing.assert_equal(
        project.weather()[["temperature_c", "precipitation_mm"]].to_numpy()[3:6],
        [[np.nan, 0.5], [10, 0.5], [10, np.nan]],
    )


def test_a_unit_that_the_file_does_not_name_is_not_guessed(with_weather):
    with pytest.raises(InputError, match="precipitation_unit"):
        with_weather("time,rain\n2019-04-01 07:00,1")


def test_weather_that_ends_early_or_reads_zero_for_a_year_is_reported(with_weather):
    weather = pd.DataFrame(
        {"time": pd.date_range("2017-01-01", "2018-02-01", freq="h", tz="UTC"), "precipitation_mm": 0.0}
    )
    weather.loc[0, "precipitation_mm"] = 1
    notes = " ".join(with_weather(weather)[1].notes)
    assert "Weather ends on 2018-02-01" in notes
    assert "reads zero from 2017-01-01 to 2018-02-01" in notes


def test_forecasts_keep_their_issue_time_through_export(with_weather, tmp_path):
    text = (
        "time,issued,precipitation_mm\n2019-04-01T12:00Z,2019-04-01T00:00Z,1\n2019-04-01T12:00Z,2019-04-01T06:00Z,2\n"
    )
    project, _ = with_weather(text)
    assert project.weather()["issued"].dt.hour.tolist() == [0, 6]
    project.export("weather", tmp_path / "w.csv")
    pd.testing.assert_frame_equal(with_weather((tmp_path / "w.csv").read_text())[0].weather(), project.weather())


@pytest.mark.parametrize(("setting", "ahead"), [("", "none"), ("future_weather = true", "observed")])
def test_weather_that_only_ends_after_the_readings_is_no_forecast_unless_a_setting_says_so(
    with_weather, setting, ahead
):
    project, findings = with_weather(
        pd.DataFrame({"time": pd.date_range(end="2019-04-02T12:00Z", periods=48, freq="h"), "precipitation_mm": 0})
    )
    assert "set future_weather = true" in str(findings.notes)
    project = with_settings(project, "timezone =", f"{setting}\ntimezone =")
    assert load_panel(project.workspace.history(project.config.task())).weather_ahead == ahead


def test_several_stations_without_the_setting_stop_and_do_not_overwrite_each_other(with_weather):
    rows = "".join(f"{site},2019-04-01 {hour}:00,{site}\n" for hour in range(12) for site in (1, 2))
    with pytest.raises(InputError, match="Set `station`"):
        with_weather("gauge,time,precipitation_mm\n" + rows)


def test_a_forecast_from_the_end_of_the_readings_sees_the_newest_weather_and_earlier_origins_do_not(with_weather):
    text = (
        "time,issued,precipitation_mm\n2019-04-02T01:00Z,2019-04-02T00:40Z,2\n2019-04-02T01:00Z,2019-04-02T00:10Z,1\n"
    )
    project, _ = with_weather(text)
    panel = load_panel(project.workspace.history(project.config.task()))
    origins = ("2019-04-01T23:00Z", "2019-04-02T00:00Z")
    assert [known_at(panel, origin, "2019-04-02T01:00Z", "precipitation_mm_per_h") for origin in origins] == [0, 2]


@pytest.mark.parametrize("current", ["", "time,temperature_2m (°F)\n2019-04-01T09:15,50\n\n"])
def test_only_the_hourly_section_of_an_open_meteo_csv_is_read(with_weather, current):
    daily = "\ntime,temperature_2m_max (°F),precipitation_sum (inch)\n2019-04-01,60,3\n"
    project, _ = with_weather(OPEN_METEO.replace("time,temp", current + "time,temp") + daily)
    assert project.weather()["precipitation_mm"].sum() == pytest.approx(2.54)


@pytest.mark.parametrize("offset", ["", "n/a", "NaN", "72"])
def test_an_open_meteo_csv_without_its_offset_is_refused(with_weather, offset):
    with pytest.raises(InputError, match="utc_offset_seconds, such as 7200"):
        with_weather(OPEN_METEO.replace(",3600,", f",{offset},"))


def test_an_open_meteo_csv_saved_by_a_spreadsheet_reads_the_same(with_weather):
    project, findings = with_weather(OPEN_METEO.replace(",3600,", ",3 600,") + ",,\n\n")
    pd.testing.assert_frame_equal(project.weather(), with_weather(OPEN_METEO)[0].weather())
    assert not findings.rejected
