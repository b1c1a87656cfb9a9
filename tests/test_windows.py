import numpy as np
import pandas as pd
import pytest
import torch

from tests.making import LEVEL, cut, forecast, make_panel, noise, random_model, readings
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.grid import coarsened
from traffic_tfm.panel.windows import KNOWN, Windows
from traffic_tfm.roads.tiles import make_tiles

SPRING, AUTUMN = "2019-03-31T01:00Z", "2019-10-27T01:00Z"


def around(change, days=45):
    return pd.date_range(pd.Timestamp(change) - pd.Timedelta(days=days), periods=(days + 12) * 24, freq="h")


@pytest.mark.parametrize("horizon", [24, 7 * 24, 8 * 24])
@pytest.mark.parametrize("change", [SPRING, AUTUMN])
def test_scrambling_every_reading_from_the_origin_on_changes_nothing(change, horizon):
    times, values = around(change), noise(57 * 24, 2)
    panel = make_panel(values, times[0], horizon=horizon)
    model = random_model(panel, torch.rand(horizon, 5) + 0.5)
    for hours in (-23, -5, 0, 1, 30):
        origin, scrambled = 45 * 24 + hours, values.copy()
        scrambled[origin:] = np.where(noise(len(values) - origin, 2, 1) > 100, 0, np.nan)
        expected = forecast(model, panel, origin)
        pd.testing.assert_frame_equal(
            forecast(model, make_panel(scrambled, times[0], horizon=horizon), origin), expected, check_exact=True
        )
    scrambled[origin - 1] = 0
    assert not forecast(model, make_panel(scrambled, times[0], horizon=horizon), origin).equals(expected)


@pytest.mark.parametrize(
    ("change", "morning"), [(SPRING, "2019-04-02T08:00+02:00"), (AUTUMN, "2019-10-29T08:00+01:00")]
)
def test_eight_oclock_keeps_its_clock_and_its_last_week_across_a_clock_change(change, morning):
    times = around(change)
    window = cut(make_panel(times.tz_convert("Europe/Berlin").hour.to_numpy()[:, None], times[0]), morning)
    assert window.minute_of_day[0, 0] == 8 * 60
    assert window.lags[0, 0, 0].tolist() == [8] * 6


def test_the_weekly_profile_is_the_true_median_then_days_of_the_kind_then_the_mean():
    origin = 35 * 24 + 7  # a Monday
    values = np.full((origin + 12, 3), np.nan)
    values[origin - 168 * np.arange(1, 6), 0] = [10, 40, 20, 1000, 5000]
    values[origin - 24 * np.array([1, 2, 3, 4]), 1] = [900, 900, 30, 50]  # Sunday, Saturday, Friday, Thursday
    values[origin - 2 : origin, 2] = [6, 8]
    assert cut(make_panel(values), origin).weekly_profile()[0, 0].tolist() == [30, 40, 7]


def weather_rows(*rows):
    frame = pd.DataFrame(rows, columns=["time", "issued", "precipitation_mm"])
    times = {name: pd.to_datetime(frame[name], utc=True) for name in ("time", "issued")}
    return frame.assign(**times, station="", latitude=np.nan, longitude=np.nan, interval_s=3600, snowfall_cm=np.nan)


def known_at(panel, origin, time, name):
    origin, step = (panel.step_at(pd.Timestamp(moment)) for moment in (origin, time))
    known = Windows(panel, LEVEL).known(torch.tensor([origin]), torch.tensor([[step]]), torch.tensor([0]))
    return known[0, 0, 0, KNOWN.index(name)].item()


def test_an_origin_sees_the_weather_forecast_of_its_time_and_observations_only_afterwards():
    noon = "2024-01-02T12:00Z"
    weather = weather_rows((noon, "2024-01-02T03:30Z", 1), (noon, "2024-01-02T09:00Z", 2), (noon, None, 9))
    panel = make_panel(noise(60, 1), weather=weather, future_weather=True)
    seen = [known_at(panel, f"2024-01-02T{hour:02}:00Z", noon, "precipitation_mm_per_h") for hour in (4, 8, 9, 12, 13)]
    assert seen == [1, 1, 2, 2, 9]
    assert known_at(panel, "2024-01-02T03:00Z", noon, "weather_available") == 0
    assert panel.weather_ahead == "forecast"


@pytest.mark.parametrize(("future", "available", "ahead"), [(False, 0, "none"), (True, 1, "observed")])
def test_observed_weather_is_seen_ahead_only_where_the_project_has_future_weather(future, available, ahead):
    panel = make_panel(
        noise(600, 1), step_s=300, weather=weather_rows(("2024-01-02T12:00Z", None, 0)), future_weather=future
    )
    assert known_at(panel, "2024-01-02T12:30Z", "2024-01-02T12:05Z", "weather_available") == available
    assert known_at(panel, "2024-01-02T13:00Z", "2024-01-02T12:55Z", "weather_available") == 1
    assert known_at(panel, "2024-01-02T14:00Z", "2024-01-02T13:00Z", "weather_available") == 0  # missing is not dry
    assert panel.weather_ahead == ahead


def test_works_reach_the_decoder_from_their_announcement():
    times = pd.to_datetime(["2024-01-02T10:00Z", "2024-01-02T12:00Z", "2024-01-02T06:00Z"])
    events = pd.DataFrame([("s0000", *times, 1.0)], columns=["segment_id", "start", "end", "announced", "impact"])
    panel = make_panel(noise(60, 2), events=events)
    closed = KNOWN.index("closed")
    assert cut(panel, "2024-01-02T05:00Z").known[..., closed].sum() == 0
    assert cut(panel, "2024-01-02T06:00Z").known[0, :, :, closed].nonzero().tolist() == [[4, 0], [5, 0]]


def test_coarsening_sums_whole_intervals_of_volume_and_weights_speed_by_volume():
    volume, speed = np.array([[10, 30, 5, *[np.nan] * 3], [80, 40, 60, *[np.nan] * 3]], np.float32)[..., None]
    readings = {"volume": volume, "speed": speed}
    np.testing.assert_equal(coarsened(readings, "volume", 2)[:, 0], [40, np.nan, np.nan])
    np.testing.assert_equal(coarsened(readings, "speed", 2)[:, 0], [50, 60, np.nan])


def test_tiles_keep_neighbours_together_by_position_or_else_by_links():
    order = np.random.default_rng(0).permutation(256)
    along = np.zeros((256, 3))
    along[order, 0] = np.arange(256) * 100
    halves = {frozenset(order[:128]), frozenset(order[128:])}
    for positions, links in ((along, np.zeros((0, 2), int)), (along * np.nan, np.stack([order[:-1], order[1:]], 1))):
        members, core = make_tiles(positions, links)
        assert {frozenset(tile[own]) for tile, own in zip(members, core, strict=True)} == halves
        assert all({order[127], order[128]} <= set(tile) for tile in members)


def test_a_window_is_the_same_whatever_span_was_loaded_around_it(project_of):
    """A closure and three weather stations end long before the origin; a fourth, further away, carries on."""
    rows = readings(days=60).assign(state="open")
    rows.loc[5, "state"] = "closed"
    hours = rows["time"].unique()
    stations = [
        pd.DataFrame({"time": hours[: None if n == 3 else 24], "latitude": 52 + n / 10, "longitude": 13})
        for n in range(4)
    ]
    files = {
        "obs.csv": rows,
        "w.csv": pd.concat(stations).assign(precipitation_mm=1),
        "s.csv": "segment_id,latitude,longitude\na,52,13",
    }
    more = '[[weather]]\npaths = "w.csv"\n[[segments]]\npaths = "s.csv"'
    project = project_of(files, 'status = { column = "state", closed = "closed" }', more=more)
    project.ingest()
    history, origin = project.workspace.history(project.config.task()), hours[-5]
    whole, recent = (
        vars(cut(panel, str(origin))) for panel in (load_panel(history), load_panel(history, origin, origin))
    )
    torch.testing.assert_close(whole, recent, rtol=0, atol=0, equal_nan=True)
