from datetime import date

import numpy as np
import pandas as pd
import pytest
import torch

from tests.making import cut, forecast, make_panel, random_model
from traffic_tfm import Forecaster
from traffic_tfm.forecasting.recent_errors import RecentErrors
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.windows import Windows
from traffic_tfm.tidy import SPECIAL_DAYS, empty

SIZES = np.array([1, 2, 4])


def traffic(first, last, shares, zone="Europe/Berlin", weekend=(5, 6)):
    """Generated: 100 an hour on working days, 60 and 40 at the weekend. `shares` multiply the days that they name."""
    times = pd.date_range(first, last, freq="h", tz=zone)
    level = np.select([times.day_of_week == weekend[0], times.day_of_week == weekend[1]], [60, 40], 100)
    share = pd.Series(times.strftime("%F")).map(shares).fillna(1).to_numpy()
    return times, (level * share)[:, None] * SIZES


def usual_at(panel, noon, zone="Europe/Berlin"):
    origin = pd.Timestamp(f"{noon} 12:00", tz=zone).isoformat()
    return cut(panel, origin).usual_ahead()[0, 0].numpy() / SIZES


def test_christmas_eve_is_forecast_from_last_years_at_this_years_level():
    times, values = traffic("2018-11-01", "2020-01-20", {"2018-12-24": 0.3})
    values[times > "2019-06-01"] *= 2
    panel = make_panel(values, times[0], country="DE")
    assert usual_at(panel, "2019-12-24") == pytest.approx(0.3 * 200, rel=0.01)
    assert usual_at(panel, "2019-12-17") == pytest.approx(200)


@pytest.mark.parametrize(
    ("country", "zone", "weekend", "like", "day"),
    [
        ("DE", "Europe/Berlin", (5, 6), "2018-04-02", "2019-04-22"),  # Easter Monday
        ("CN", "Asia/Shanghai", (5, 6), "2018-02-17", "2019-02-06"),  # the second day of the Spring Festival
        ("SA", "Asia/Riyadh", (4, 5), "2018-08-22", "2019-08-12"),  # the second day of Eid al-Adha
    ],
)
def test_a_movable_holiday_finds_the_same_day_of_its_festival(country, zone, weekend, like, day):
    times, values = traffic("2018-01-01", "2019-09-01", {}, zone, weekend)
    values[times.strftime("%F") == like] = 17 * SIZES
    assert usual_at(make_panel(values, times[0], zone=zone, country=country), day, zone) == pytest.approx(17, rel=0.01)


def test_days_off_in_lieu_are_named_after_their_festival_and_not_by_their_date():
    days = Calendar("CN", empty(SPECIAL_DAYS)).describe(date(2024, 10, 1), date(2024, 10, 7))
    assert days["name"].tolist()[2:5] == ["National Day, day 3", "National Day +1", "National Day +2"]


def test_without_a_like_a_day_is_forecast_as_the_kind_it_resembles():
    times, values = traffic("2019-10-10", "2020-01-20", {})
    panel = make_panel(values, times[0], country="DE")
    expected = {"2019-12-24": 50, "2019-12-25": 40, "2019-12-27": 75}
    assert {day: usual_at(panel, day).mean() for day in expected} == pytest.approx(expected, rel=0.01)


def test_a_like_of_another_kind_of_day_is_not_used():
    times, values = traffic("2017-11-01", "2019-01-10", {"2017-12-24": 0.1})  # a Sunday, and a Monday in 2018
    assert usual_at(make_panel(values, times[0], country="DE"), "2018-12-24") == pytest.approx(50, rel=0.01)


def test_a_sensor_that_was_dead_or_wild_on_the_like_follows_the_network():
    times, values = traffic("2018-11-01", "2020-01-02", {"2018-12-24": 0.3})
    values = np.concatenate([values, values], 1)
    values[times.strftime("%F") == "2018-12-24", 0] = 0
    values[times == "2018-12-24 12:00", 1] = 9999
    usual = cut(make_panel(values, times[0], country="DE"), "2019-12-24T11:00Z").usual_ahead()[0, 0]
    assert usual[:2].tolist() == pytest.approx([30, 60], rel=0.05)


def test_the_year_end_does_not_pass_as_usual_in_january():
    quiet = dict.fromkeys(pd.date_range("2019-12-23", "2020-01-05").strftime("%F"), 0.2)
    times, values = traffic("2019-11-01", "2020-01-20", quiet)
    window = cut(make_panel(values, times[0], country="DE"), "2020-01-06T07:00Z")
    assert window.lags[0, 0, 0].tolist() == [100] * 6
    assert window.weekly_profile()[0, 0, 0] == 60  # the baseline stays plain


def test_the_users_own_special_day_is_forecast_from_the_last_of_its_name():
    days = pd.DataFrame({"date": [date(2019, 3, 12), date(2019, 4, 9), date(2019, 6, 13)], "kind": "special"})
    times, values = traffic("2019-01-10", "2019-07-01", {"2019-03-12": 1.5, "2019-04-09": 0.5})
    panel = make_panel(values, times[0], special_days=days.assign(name=["fair", "marathon", "fair"]))
    assert usual_at(panel, "2019-06-13") == pytest.approx(150, rel=0.01)


@pytest.mark.parametrize("horizon", [24, 14 * 24])
def test_no_like_is_read_from_the_origin_on(horizon):
    times, values = traffic("2018-11-01", "2020-01-31", {})
    values = np.random.default_rng(0).poisson(values).astype(float)
    origin = times.get_loc("2019-12-20 08:00") if horizon > 24 else times.get_loc("2019-12-29 08:00")
    scrambled = values.copy()
    scrambled[origin:] *= 7
    panels = [make_panel(each, times[0], horizon=horizon, country="DE") for each in (values, scrambled)]
    model = random_model(panels[0], torch.ones(horizon, 5))
    pd.testing.assert_frame_equal(*(forecast(model, panel, origin) for panel in panels), check_exact=True)


def test_errors_at_the_year_end_do_not_count_for_calibration():
    times, values = traffic("2019-10-10", "2020-01-20", {})
    values = np.random.default_rng(0).poisson(np.tile(values, 10))
    panel = make_panel(values, times[0], zone="UTC", country="DE", horizon=3)
    model = random_model(panel, torch.ones(3, 5))
    origins = torch.tensor([times.get_loc("2020-01-06 08:00"), times.get_loc("2020-01-14 08:00")])
    (after_new_year, later), _ = RecentErrors(model).calibrations(Windows(panel, model.level), origins)
    assert after_new_year.by_lead.eq(1).all()
    assert not later.by_lead.eq(1).all()


def test_a_project_and_its_registered_model_read_the_like_from_beyond_their_weeks(project_of):
    import mlflow

    times, values = traffic("2018-11-01", "2019-12-23 23:00", {"2018-12-24": 0.3, "2019-12-23": 0.75})
    rows = pd.DataFrame(np.random.default_rng(0).poisson(values), times.rename("time"), ["a", "b", "c"])
    rows = rows.reset_index().melt("time", var_name="segment_id", value_name="volume")
    project = project_of({"obs.csv": rows}, top='country = "DE"')
    project.ingest()
    project.train(max_steps=30)
    project.promote(1)
    served = project.forecast()
    assert served.query("segment_id == 'c'")["q50"].mean() == pytest.approx(0.3 * 400, rel=0.15)
    assert "unseen_day" not in "".join(served["degraded"])
    assert project.alerts().ahead.empty

    history = project.workspace.history(project.config.task())
    whole, recent = (cut(load_panel(history, *span), str(history.until)) for span in ((), (history.until,) * 2))
    torch.testing.assert_close(whole.lags, recent.lags, rtol=0, atol=0)
    mlflow.set_tracking_uri(project.workspace.mlflow.uri)
    alone = mlflow.pyfunc.load_model("models:/traffic-tfm-task@champion").predict(project.model_input())
    np.testing.assert_allclose(alone[["q10", "q50", "q90"]], served[["q10", "q50", "q90"]], rtol=1e-3)


def test_a_first_saturday_is_flagged_and_its_range_widens():
    times = pd.date_range("2024-05-15", "2024-05-18 23:00", freq="15min", tz="Europe/Berlin")
    wave = 2 - np.cos((times.hour.to_numpy() - 2) * np.pi / 12) * 1.8
    level = (wave * np.where(times.day_of_week == 5, 30, 50))[:, None] * np.arange(1, 9)
    rows = pd.DataFrame(np.random.default_rng(0).poisson(level), times.rename("time"))
    rows = rows.reset_index().melt("time", var_name="segment_id", value_name="volume")
    forecaster = Forecaster(horizon="6h").fit(rows[rows["time"] < "2024-05-18"], max_steps=60)
    friday, saturday = (forecaster.predict(rows, f"2024-05-{day}T06:00") for day in (17, 18))
    assert not friday["degraded"].str.contains("unseen_day").any()
    assert saturday["degraded"].str.contains("unseen_day").all()
    scored = saturday.merge(rows.astype({"segment_id": "str"}).assign(time=rows["time"].dt.tz_convert("UTC")))
    assert scored["volume"].between(scored["q10"], scored["q90"]).mean() > 0.7
