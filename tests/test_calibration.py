from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from tests.making import forecast, make_panel, random_model
from traffic_tfm.evaluation.evaluate import evaluate
from traffic_tfm.evaluation.validation import calibrated
from traffic_tfm.forecasting.predict import Request
from traffic_tfm.panel.windows import Level, Windows

DAY = 24


def profile(panel, train_end="2024-01-01T00:00Z"):
    model = random_model(panel, torch.ones(panel.task.horizon, 5))
    return replace(model, network=None, version="weekly_profile", lineage=replace(model.lineage, train_end=train_end))


def noisier_from_day_40():
    spread = np.where(np.arange(70 * DAY) < 40 * DAY, 5, 20)[:, None]
    return 200 + spread * np.random.default_rng(0).standard_normal((70 * DAY, 40))


def test_intervals_regain_their_coverage_after_the_errors_have_grown():
    panel = make_panel(noisier_from_day_40(), horizon=3)
    model = profile(panel)
    windows, request = Windows(panel, model.level), Request.everything(panel, torch.arange(60 * DAY, 69 * DAY))
    refreshed, raw = (
        evaluate(m, windows, request, windows.steps).by_slice.loc["all", "model"]
        for m in (model, replace(model, calibration=None))
    )
    assert raw["coverage_80"] < 0.4
    assert (refreshed["coverage_80"], refreshed["coverage_90"]) == pytest.approx((0.8, 0.9), abs=0.02)
    assert refreshed["mae"] == raw["mae"]


@pytest.mark.parametrize("horizon", [DAY, 7 * DAY, 8 * DAY])
@pytest.mark.parametrize("hour", [0, 1, 23])
def test_readings_from_the_origin_on_do_not_reach_the_calibration(horizon, hour):
    values, origin = noisier_from_day_40()[:, :4], 55 * DAY + hour
    scrambled = values.copy()
    scrambled[origin:] *= 7
    panels = [make_panel(v, start="2024-02-05T00:00Z", horizon=horizon) for v in (values, scrambled)]  # spring's change
    pd.testing.assert_frame_equal(*(forecast(profile(panel), panel, origin) for panel in panels), check_exact=True)


def test_errors_on_the_training_span_are_not_used():
    panel = make_panel(noisier_from_day_40(), horizon=3)
    fresh = profile(panel, train_end=panel.time(60 * DAY).isoformat())
    pd.testing.assert_frame_equal(
        forecast(fresh, panel, 60 * DAY), forecast(replace(fresh, calibration=None), panel, 60 * DAY), atol=2e-3
    )


def test_the_onset_of_a_jam_is_scored_apart():
    values = np.full((812, 2), 100.0)
    values[802:805, 0] = values[795:805, 1] = 40  # the second jam began before the origin
    panel = make_panel(values, measure="speed")
    model = random_model(panel)
    scores = evaluate(model, Windows(panel, model.level), Request.everything(panel, torch.tensor([800])), 812)
    assert scores.by_slice["scored"]["jam_onset", "model"] == 3
    assert scores.mae("persistence", "jam_onset") == 60


def test_ranges_follow_the_hour_and_the_size_of_the_road():
    hours = np.arange(70 * DAY)[:, None] % DAY
    level = np.repeat([20, 1000], 20) * (1.2 + np.sin(hours * np.pi / 12))
    values = np.random.default_rng(0).poisson(level * np.random.default_rng(1).lognormal(0, 0.05, level.shape))
    panel = make_panel(values, zone="UTC", horizon=3)
    model = replace(profile(panel), calibration=None, level=Level.of(panel.values))
    span = {"train_end": panel.time(35 * DAY).isoformat(), "validation_end": panel.time(55 * DAY).isoformat()}
    windows = Windows(panel, model.level)
    model = calibrated(replace(model, lineage=replace(model.lineage, **span)), windows)
    parts = []
    evaluate(model, windows, Request.everything(panel, torch.arange(55 * DAY, 69 * DAY)), windows.steps, parts.append)
    rows = pd.concat(parts)
    is_inside = rows["actual"].between(rows["q10"], rows["q90"])
    for slices in (rows["time"].dt.hour // 3, rows["segment_id"] < "s0020"):
        assert is_inside.groupby(slices.to_numpy()).mean().between(0.72, 0.88).all()
