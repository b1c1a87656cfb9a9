from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from tests.making import forecast, make_panel, noise, random_model
from tests.test_windows import weather_rows
from traffic_tfm.forecasting.calibration import calibrate, conformity, fit_factors
from traffic_tfm.forecasting.predict import InvalidForecastError, Request, predict, to_frame
from traffic_tfm.panel.windows import Windows
from traffic_tfm.task import QUANTILE_NAMES

Q = list(QUANTILE_NAMES)


def flags(values, trusted=(), **options):
    panel = make_panel(values, **options)
    return forecast(random_model(panel), panel, 800, trusted).groupby("segment_id")["degraded"].first().tolist()


@pytest.mark.parametrize(
    "factors", [None, torch.tensor([0.05, 20, 1, 20, 0.05]).expand(12, 5)], ids=["raw", "calibrated"]
)
def test_quantiles_are_ordered_finite_and_not_negative_whatever_the_input(factors):
    values = noise(812, 5)
    values[:, 0], values[:, 1], values[799, 2], values[::2, 3] = 0, np.nan, 1e9, 1e-9
    panel = make_panel(values)
    quantiles = forecast(random_model(panel, factors), panel, 800)[Q].to_numpy()
    assert np.isfinite(quantiles).all()
    assert (quantiles >= 0).all()
    assert (np.diff(quantiles) >= 0).all()


def test_calibration_gives_each_lead_its_nominal_coverage_and_keeps_the_median():
    torch.manual_seed(0)
    quantiles = torch.tensor([98.0, 99, 100, 101, 102]).expand(20_000, 2, 5)
    factors = fit_factors(conformity(quantiles, 100 + torch.randn(20_000, 2) * torch.tensor([1, 5])))
    expected = 100 + torch.tensor([[1.0], [5]]) * torch.tensor([-1.645, -1.282, 0, 1.282, 1.645])
    torch.testing.assert_close(calibrate(quantiles[0], factors), expected, atol=0.2, rtol=0)


def test_a_forecast_that_is_not_finite_is_refused():
    panel = make_panel(noise(812, 2))
    model = random_model(panel)
    model.network.head.shape.bias.data[0] = float("nan")
    with pytest.raises(InvalidForecastError):
        forecast(model, panel, 800)


def test_one_segment_of_a_large_network_gets_the_numbers_of_the_whole_run():
    panel = make_panel(noise(812, 300))
    model = random_model(panel)
    whole = forecast(model, panel, 800)
    assert whole.groupby("segment_id").size().to_dict() == dict.fromkeys(panel.segment_ids, 12)
    request = Request.of(panel, torch.tensor([800]), ["s0217"])
    one = to_frame(model, panel, predict(model, Windows(panel, model.level), request))
    pd.testing.assert_frame_equal(one, whole.query("segment_id == 's0217'").reset_index(drop=True), atol=2e-3)


def test_a_silent_segment_is_stale_unless_it_usually_reports_rarely():
    values = noise(812, 4)
    values[797:, 1] = np.nan
    values[np.arange(812) % 6 != 4, 2] = np.nan
    values[:, 3] = np.nan
    assert flags(values) == ["", "stale_input", "", "no_history"]


def test_a_dead_sensor_is_judged_against_its_own_level_and_can_be_overruled():
    values = 287 + noise(812, 4) - 100
    values[794:800, 0] = [0, 0, 1, 1, 4, 0]
    values[794:800, 1] = 290
    values[:, 2] = np.resize([0, 0, 1, 1, 4, 0, 3], 812)
    assert flags(values) == ["suspect_sensor", "suspect_sensor", "", ""]
    assert flags(values, trusted=["s0000"]) == ["", "suspect_sensor", "", ""]


@pytest.mark.parametrize(("hours", "expected"), [(806, "weather_missing"), (812, "")])
def test_weather_that_covers_half_the_horizon_is_flagged(hours, expected):
    weather = weather_rows(
        *((time, None, 0) for time in pd.date_range("2024-01-01", periods=hours, freq="h", tz="UTC"))
    )
    assert flags(noise(812, 1), weather=weather, future_weather=True) == [expected]


def test_persistence_repeats_the_last_reading_and_says_that_it_is_a_baseline():
    values = noise(812, 1)
    values[798:800, 0] = 77, np.nan
    panel = make_panel(values)
    rows = forecast(replace(random_model(panel), network=None, version="persistence"), panel, 800)
    assert set(rows["q50"]) == {77}
    assert set(rows["degraded"]) == {"stale_input,baseline"}
