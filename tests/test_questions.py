import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.making import cli
from traffic_tfm import InputError

DRY = "2024-06-11T12:00:00+02:00"
ROAD = "B1-B2"


@pytest.fixture(scope="module")
def client(trained):
    return TestClient(create_app(trained), "http://localhost")


def ask(client, scenario, **more):
    return client.post("/v1/forecasts", json={"origin": DRY, "scenario": scenario} | more)


def test_rain_slows_the_generated_city_from_when_it_starts_in_every_interface(client, trained, capsys, tmp_path):
    rain = {"weather": {"rain_mm_per_h": 3, "start": "2024-06-11T13:30"}}
    rows = pd.DataFrame(ask(client, rain).json()["forecasts"])
    by_step = rows.groupby("time")["difference"].mean()
    assert (by_step[:6] == 0).all()
    assert (by_step[6:] < -4).all()  # the city loses a quarter of its speed
    assert rows["unchanged_q50"].tolist() == [r["q50"] for r in ask(client, None).json()["forecasts"]]
    arguments = ["--rain", 3, "--from", "2024-06-11T13:30", "--origin", DRY, "--out", tmp_path / "rain.csv"]
    assert cli(capsys, "what-if", "-p", trained.folder, *arguments)[0] == 0
    assert pd.read_csv(tmp_path / "rain.csv")["difference"].tolist() == pytest.approx(
        rows["difference"].tolist(), abs=2e-3
    )


def test_a_holiday_takes_the_morning_peak_away_and_works_slow_their_own_road(trained):
    holiday = trained.what_if("volume", holidays=["2024-06-11"], origin="2024-06-11T05:00").rows
    peak = holiday[holiday["time"] == "2024-06-11T05:00Z"]
    assert peak["q50"].sum() < 0.5 * peak["unchanged_q50"].sum()
    works = trained.what_if(works={ROAD: 0.5}, origin=DRY).rows.groupby("segment_id")["difference"].mean()
    assert works[ROAD] < -5
    assert works.drop(ROAD).abs().max() < 1


@pytest.mark.parametrize(
    "scenario", [{"weather": {"snow_cm_per_h": 2}}, {"works": [{"segment_id": ROAD, "impact": 1}]}]
)
def test_an_input_that_training_never_showed_does_not_pass_as_no_effect(client, scenario):
    reply = ask(client, scenario, segment_id=ROAD).json()
    assert reply["unseen_input"]
    assert "never saw" in reply["notes"][0]
    assert {row["difference"] for row in reply["forecasts"]} == {None}
    assert ask(client, scenario, format="csv", segment_id=ROAD).text.count("unseen_input") == 12


def test_more_rain_than_training_showed_is_called_a_guess(client):
    reply = ask(client, {"weather": {"rain_mm_per_h": 80}}, segment_id=ROAD).json()
    assert (reply["unseen_input"], "is a guess" in reply["notes"][0]) == (False, True)


@pytest.mark.parametrize(
    ("scenario", "status", "words"),
    [
        ({}, 422, "changes nothing"),
        ({"holidays": ["2024-06-20"]}, 422, "lies outside the forecast"),
        ({"weather": {"rain_mm_per_h": 1, "end": "2024-06-11T12:00"}}, 422, "lies outside the forecast"),
        ({"weather": {"rain_mm_per_h": -1}}, 422, "from 0 to 300"),
        ({"works": [{"segment_id": "nowhere"}]}, 404, "nowhere"),
    ],
)
def test_a_scenario_that_cannot_reach_the_forecast_is_refused(client, scenario, status, words):
    reply = ask(client, scenario)
    assert (reply.status_code, words in reply.json()["detail"]) == (status, True)


def test_an_explanation_agrees_with_the_forecast_and_with_the_what_if_of_dry_weather(client, trained, city):
    wet = city.weather[city.weather["time"].between("2024-06-01", "2024-06-11")].set_index("time")["precipitation_mm"]
    origin = (wet - 5 * wet.rolling(14).sum().shift()).idxmax().isoformat()  # rain that starts after dry hours
    query = {"segment_id": ROAD, "origin": origin}
    why, dry = (
        client.get("/v1/explanations", params=query).json(),
        trained.what_if(rain=0, segment_ids=[ROAD], origin=origin).rows,
    )
    assert why["forecast"] == pytest.approx(dry["unchanged_q50"].tolist(), abs=2e-3)
    assert why["effects"]["weather"] == pytest.approx((-dry["difference"]).tolist(), abs=0.3)
    assert why["effects"]["weather"][0] < -1
    assert set(why["effects"]) == {"recent_traffic", "weekly_pattern", "weather", "holiday", "works", "neighbours"}
    assert sum(why["attention"]["history"].values()) == pytest.approx(1, abs=0.01)
    assert list(why["attention"]["history"]) == ["12h to 39h ago", "3h to 12h ago", "the last 3h"]
    assert "not a measure of cause" in why["attention"]["note"]


def test_a_holiday_explains_its_quiet_morning_and_mlflow_keeps_the_explanation(copied, city):
    day = city.holidays["date"][city.holidays["date"] < pd.Timestamp("2024-06-12").date()].iloc[-1]
    why = copied.explain(ROAD, "volume", origin=f"{day}T07:00")
    assert why.effects["holiday"].iloc[0] < -why.effects["forecast"].iloc[0]
    tracker = copied.workspace.tracker.client
    [run] = tracker.search_runs(["1"], "run_name = 'explain volume'")
    assert {item.path for item in tracker.list_artifacts(run.info.run_id)} == {"explanation.json", "plots"}


def test_the_backtest_report_stands_alone_and_is_logged(copied):
    [result] = copied.backtest("speed", every="6h")
    page = result.report.read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 4
    assert f"{result.scores.mae():.3f}" in page
    assert result.scores.by_segment["mae"].idxmax() in page
    by_segment = result.scores.by_segment
    assert (by_segment["mae"] * by_segment["scored"]).sum() / by_segment["scored"].sum() == pytest.approx(
        result.scores.mae()
    )
    assert "report.html" in {item.path for item in copied.workspace.tracker.client.list_artifacts(result.run_id)}


def test_a_scenario_keeps_what_it_does_not_name_and_an_unseen_closure_hides_only_its_own_effect(trained):
    wet = trained.what_if(snow=0).rows  # it rains in this horizon
    assert wet["q50"].equals(wet["unchanged_q50"])
    both = trained.what_if(rain=3, works={ROAD: 1}, origin=DRY).rows
    assert set(both["segment_id"][both["difference"].isna()]) == {ROAD}
    with pytest.raises(InputError, match="a holiday already"):
        trained.what_if(holidays=["2024-06-12"])
