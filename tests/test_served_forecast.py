"""What is said about the served forecast is about that very forecast, and says when it rests on a bad feed."""

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.conftest import CITY_END
from tests.making import KEY, cli, post
from tests.test_advice import ORIGIN, router, run_of
from traffic_tfm.questions.alerts import forecast_alerts


@pytest.fixture
def api(copied, clock):
    clock.set(CITY_END + pd.Timedelta(minutes=1))
    return TestClient(create_app(copied), "http://localhost", headers=KEY)


def served(api):
    return pd.DataFrame(api.get("/v1/forecasts?task=speed&segment_id=B2-B3").json()["forecasts"])


def works(impact, start=CITY_END):
    return [{"event_id": "x", "segment_id": "B2-B3", "start": str(start), "end": None, "impact": impact}]


def test_new_and_cancelled_works_reach_the_served_forecast_at_once(api):
    before = served(api)
    api.post("/v1/events", json=works(0.6))
    explanation = api.get("/v1/explanations?task=speed&segment_id=B2-B3").json()
    change = served(api)["q50"] - before["q50"]
    assert change.abs().max() > 0.1
    assert explanation["effects"]["works"] == pytest.approx(change.tolist(), abs=0.01)
    api.post("/v1/events", json=works(1))
    assert set(served(api)["degraded"]) == {"closed"}
    api.post("/v1/events", json=works(0))
    pd.testing.assert_frame_equal(served(api), before)


def test_works_far_ahead_store_no_run(api, copied):
    runs = copied.workspace.store.runs.index
    version = runs.version()
    api.post("/v1/events", json=works(0.6, CITY_END + pd.Timedelta(days=30)))
    assert runs.version() == version


def test_an_explanation_is_of_the_stored_forecast_after_late_readings_and_a_new_champion(api, copied):
    shown = served(api)["q50"].tolist()
    times = pd.date_range(end=CITY_END, periods=4, freq="15min")
    post(copied, pd.DataFrame({"segment_id": "B2-B3", "time": times, "speed": 9}))
    copied.train("speed", max_steps=2)
    copied.promote(2, "speed")
    for origin in ("", f"&origin={CITY_END:%FT%H:%MZ}"):
        explanation = api.get(f"/v1/explanations?task=speed&segment_id=B2-B3{origin}").json()
        assert explanation["forecast"] == pytest.approx(shown, abs=0.01)
        assert (explanation["model_version"], explanation["is_outdated"]) == ("1", False)


def test_alerts_on_a_bad_feed_are_marked_and_come_last():
    run = run_of({"silent": [20, 20, 20], "sound": [58, 58, 58]})
    run.rows.loc[run.rows["segment_id"] == "silent", "degraded"] = "stale_input"
    alerts = forecast_alerts(run, 0.5).query("kind == 'congested'")
    assert alerts[["segment_id", "bad_feed"]].to_numpy().tolist() == [["sound", False], ["silent", True]]


def test_a_route_says_how_much_of_it_rests_on_a_bad_feed():
    roads = router()
    roads._degraded[roads.roads.ids.get_loc("ab")] = "suspect_sensor"
    trip = roads.along(["ab", "bc"], ORIGIN)
    assert trip.bad_feed_share == pytest.approx(360 / 860)
    assert "42% of that time rests on sensors that are faulty or late" in str(trip)


def test_a_forecast_from_within_the_training_span_says_so(copied, capsys):
    origin = CITY_END - pd.Timedelta(days=40)
    out = cli(capsys, "forecast", "-p", copied.folder, "--task", "speed", "--origin", origin.isoformat())[1]
    assert "trained on these very readings" in out
    assert "the readings end" not in out
    assert copied.stored_forecast("speed", origin=origin)["degraded"].str.contains("hindsight").all()
    assert set(copied.stored_forecast("speed")["origin"]) == {CITY_END}


def test_a_backtest_says_when_its_model_does_not_serve(copied):
    copied.train("speed", max_steps=1)
    [result] = copied.backtest("speed", every="24h")
    assert "Model 2 does not serve: 1 does." in result.notes
