import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from fastapi.testclient import TestClient
from scipy.stats import norm
from traffic_tfm.service.app import create_app

from tests.making import KEY, cli
from traffic_tfm import InputError
from traffic_tfm.questions.alerts import forecast_alerts, probability_below
from traffic_tfm.questions.routes import NoRouteError, Router
from traffic_tfm.roads.graph import Roads
from traffic_tfm.roads.links import find_links
from traffic_tfm.store.runs import Run, RunInfo
from traffic_tfm.task import QUANTILE_NAMES, QUANTILES

ORIGIN = pd.Timestamp("2024-05-01T08:00Z")
NODES = {
    "a": (10, 52),
    "b": (10.01, 52),
    "c": (10.02, 52),
    "d": (10.015, 52.005),
    "e": (10.03, 52),
    "x": (10.2, 52),
    "y": (10.21, 52),
}
LENGTHS = {"ab": 3000, "bc": 1000, "bd": 1000, "dc": 1000, "ce": 1000, "xy": 1000}


def run_of(medians, closed=(), measure="speed", unit="km/h"):
    """Three steps of five minutes, with errors of a tenth."""
    rows = pd.DataFrame(
        [(name, ORIGIN + pd.Timedelta(minutes=5 * n), m) for name, all_ in medians.items() for n, m in enumerate(all_)],
        columns=["segment_id", "time", "median"],
    )
    rows[list(QUANTILE_NAMES)] = rows[["median"]].to_numpy() * (1 + 0.1 * norm.ppf(QUANTILES))
    rows["degraded"] = np.where(rows["segment_id"].isin(closed), "closed", "")
    info = RunInfo("task", measure, unit, "1", ORIGIN, ORIGIN, ORIGIN, 0, "", 0, True)
    return Run(info, rows, pd.DataFrame({"weekly_profile": 100.0, "usual": 100.0, "reference": 100.0}, rows.index))


def router(closed=(), **options):
    lines = [shapely.LineString([NODES[name[0]], NODES[name[1]]]) for name in LENGTHS]
    segments = gpd.GeoDataFrame(
        {"segment_id": list(LENGTHS), "length_m": list(LENGTHS.values()), "from_node": None, "to_node": None},
        geometry=lines,
        crs=4326,
    )
    speeds = {name: [36.0] * 3 for name in LENGTHS} | {"ab": [30.0] * 3, "bc": [36, 7.2, 36]}
    return Router(Roads(segments, find_links(segments, None)), run_of(speeds, closed, **options), 300)


def test_each_segment_counts_at_the_moment_it_is_reached():
    # `ab` takes 360 s, and by then `bc` has jammed, though it flows at the departure.
    assert router().along(["ab", "bc"], ORIGIN).legs["seconds"].tolist() == pytest.approx([360, 500])
    trip = router().fastest(NODES["a"], NODES["c"], ORIGIN)
    assert (trip.legs["segment_id"].tolist(), trip.seconds, trip.length_m) == (
        ["ab", "bd", "dc"],
        pytest.approx(560),
        5000,
    )
    assert (
        560 / 1.128 < trip.range_s[0] < 560 < trip.range_s[1] < 560 / 0.872
    )  # narrower than all at their worst at once
    assert router().fastest(NODES["a"], NODES["c"], ORIGIN + pd.Timedelta("5min")).legs["segment_id"].tolist() == [
        "ab",
        "bc",
    ]


def test_points_along_a_segment_count_their_share_and_units_are_converted():
    assert router().fastest((10.0025, 52.0001), (10.0075, 52), ORIGIN).seconds == pytest.approx(180, abs=0.5)
    assert router().fastest(NODES["b"], NODES["b"], ORIGIN).seconds == 0
    assert router(unit="mph").along(["ce"], ORIGIN).seconds == pytest.approx(1000 / (36 * 0.44704))
    assert router(measure="travel_time", unit="min").along(
        ["bc"], ORIGIN + pd.Timedelta("5min")
    ).seconds == pytest.approx(432)


def test_routes_avoid_a_closure():
    assert router(closed=["bc"]).fastest(NODES["b"], NODES["c"], ORIGIN).legs["segment_id"].tolist() == ["bd", "dc"]
    with pytest.raises(NoRouteError, match="'bc' is closed"):
        router(closed=["bc"]).along(["bc"], ORIGIN)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda: router().fastest(NODES["a"], NODES["y"], ORIGIN), "No route"),
        (lambda: router().fastest((10.0075, 52), (10.0025, 52), ORIGIN), "No route"),
        (lambda: router().fastest(NODES["a"], (52, 10), ORIGIN), "within 1000 m of longitude 52"),
        (lambda: router().along(["ab"], ORIGIN + pd.Timedelta("10min")), "goes on past the forecast"),
        (lambda: router().along(["ab"], ORIGIN - pd.Timedelta("1s")), "departure lies outside"),
        (lambda: router().along(["ab", "ce"], ORIGIN), "does not start where"),
        (lambda: router(unit="unstated"), "need the unit"),
        (lambda: router(measure="volume"), "speed or travel time"),
    ],
)
def test_a_trip_that_cannot_be_told_gets_a_clear_answer(ask, words):
    with pytest.raises(InputError, match=words):
        ask()


def test_probabilities_are_exact_for_normal_errors():
    limits = np.linspace(-2.2, 2.2, 9)
    np.testing.assert_allclose(probability_below(np.tile(norm.ppf(QUANTILES), (9, 1)), limits), norm.cdf(limits))


def test_an_alert_has_its_start_peak_and_probability():
    run = run_of({"free": [95, 95, 95], "jam": [90, 58, 55], "shut": [10, 10, 10]}, closed=["shut"])
    alerts = forecast_alerts(run, 0.5).set_index(["segment_id", "kind"])
    assert set(alerts.index) == {("jam", "congested"), ("jam", "below_usual"), ("shut", "closed")}
    jam = alerts.loc["jam", "congested"]
    assert (jam["start"].minute, jam["peak"].minute, jam["probability"]) == (
        5,
        10,
        pytest.approx(norm.cdf(5 / 5.5), abs=1e-3),
    )
    assert forecast_alerts(run, 0.7).query("kind == 'congested'")["start"].item().minute == 10


def test_a_posted_closure_is_marked_in_every_output_and_a_strange_reading_is_listed(copied, city, capsys, tmp_path):
    client, road = TestClient(create_app(copied), "http://localhost", headers=KEY), "B1-B2"
    start, end = city.segments.set_index("segment_id").geometry[road].coords
    assert [
        leg["segment_id"] for leg in client.post("/v1/routes", json={"start": start, "end": end}).json()["legs"]
    ] == [road]
    client.post(
        "/v1/events",
        json={"segment_id": road, "start": "2024-06-12T06:00Z", "end": "2024-06-12T07:00Z", "impact": "closed"},
    )
    assert len(client.post("/v1/routes", json={"start": start, "end": end}).json()["legs"]) == 3  # before any new run
    assert client.get("/v1/explanations", params={"segment_id": road}).json()["degraded"][3:5] == ["closed", ""]
    client.post("/v1/observations", json={"segment_id": "A1-A2", "time": "2024-06-12T06:00Z", "speed": 200})
    rows = copied.forecast("speed", out=tmp_path / "run.gpkg")
    for output in (
        rows,
        gpd.read_file(tmp_path / "run.gpkg"),
        pd.DataFrame(client.get("/v1/forecasts").json()["forecasts"]),
    ):
        assert output.loc[output["degraded"].str.contains("closed"), "segment_id"].tolist() == [road] * 3
    around = client.post("/v1/routes", json={"start": start, "end": end}).json()
    assert (len(around["legs"]), around["stale"]) == (3, True)
    alerts = client.get("/v1/alerts").json()
    assert [a["segment_id"] for a in alerts["alerts"] if a["kind"] == "closed"] == [road]
    assert [(r["segment_id"], r["reading"]) for r in alerts["outside_interval"]] == [("A1-A2", 200)]
    assert "STALE" in cli(capsys, "alerts", "-p", copied.folder)[1]
    assert (
        "0.5 km" in cli(capsys, "route", "-p", copied.folder, "--segment", road, "--departure", "2024-06-12T07:00Z")[1]
    )
