"""One wild reading steers no forecast, while a jam or a lasting change comes through."""

from dataclasses import fields, replace

import numpy as np
import pytest
import torch

from tests.making import cut, make_panel
from traffic_tfm.panel.windows import Level

ORIGIN = 35 * 24 + 3  # a Monday, at night


def counts():
    hours = np.arange(ORIGIN + 24) % 24
    return np.random.default_rng(0).poisson(60 + 1000 * np.sin(np.pi * hours / 24) ** 4)[:, None].astype(float)


def speeds():
    return np.random.default_rng(0).normal(50, 3, (ORIGIN + 24, 1))


def window_of(values, measure):
    panel = make_panel(values)
    return cut(replace(panel, task=replace(panel.task, measure=measure)), ORIGIN)


@pytest.mark.parametrize("hours_ago", [1, 2, 24, 72, 168])
@pytest.mark.parametrize(("measure", "make", "wild"), [("volume", counts, 9999), ("speed", speeds, 249)])
def test_a_window_treats_a_wild_reading_as_missing(measure, make, wild, hours_ago):
    with_wild, without = make(), make()
    with_wild[ORIGIN - hours_ago], without[ORIGIN - hours_ago] = wild, np.nan
    found, expected = window_of(with_wild, measure), window_of(without, measure)
    for name in {field.name for field in fields(found)} - {"ceiling"}:
        torch.testing.assert_close(getattr(found, name), getattr(expected, name), equal_nan=True, rtol=1e-3, atol=0.01)


def test_a_count_that_would_pass_at_noon_is_wild_at_night():
    values = counts()
    values[ORIGIN - 24] = 1500
    assert window_of(values, "volume").lag("last_day")[0, 0].isnan()


def test_a_lasting_rise_counts_from_its_second_reading():
    values = counts()
    values[ORIGIN - 2 :] += 5000
    assert window_of(values, "volume").recent[0, -2:, 0].tolist() == values[ORIGIN - 2 : ORIGIN, 0].tolist()


@pytest.mark.parametrize(("measure", "jammed"), [("speed", 2), ("volume", 0), ("travel_time", 900), ("occupancy", 900)])
def test_the_first_reading_of_a_jam_or_a_closure_counts(measure, jammed):
    values = speeds()
    values[ORIGIN - 1] = jammed
    assert window_of(values, measure).newest()[0].item() == jammed


def test_a_sensor_whose_readings_seldom_follow_each_other_keeps_its_level():
    values = counts()
    values[: ORIGIN - 4 : 2] = np.nan
    window = window_of(values, "volume")
    assert window.recent.isfinite().sum() == 80
    assert window.mean.item() == pytest.approx(np.nanmean(values[ORIGIN - 14 * 24 : ORIGIN]), rel=0.1)


def test_the_networks_level_ignores_a_wild_reading():
    values = torch.tensor(speeds())
    values[100] = 9999
    assert Level.of(values).spread == pytest.approx(3, rel=0.1)
