import httpx
import pyogrio
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.making import KEY, free_port, running, wait_for

ITEMS = "/ogc/collections/forecasts/items"


@pytest.fixture(scope="module")
def client(trained):
    return TestClient(create_app(trained), "http://localhost")


def test_gdal_loads_segments_and_forecasts_page_by_page(trained, city):
    port = free_port()
    with running("serve", "-p", trained.folder, "--port", port):
        wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/healthz"))
        source = f"OAPIF:http://127.0.0.1:{port}/ogc"
        assert pyogrio.list_layers(source)[:, 0].tolist() == ["segments", "forecasts", "forecasts-volume"]
        x, y = city.segments.set_index("segment_id").geometry["A1-A2"].coords[0]
        corner = pyogrio.read_dataframe(source, layer="segments", bbox=(x - 1e-4, y - 1e-4, x + 1e-4, y + 1e-4))
        rows = pyogrio.read_dataframe(source, layer="forecasts", PAGE_SIZE=100)
    assert set(corner["segment_id"]) == {"A1-A2", "A2-A1", "A1-B1", "B1-A1"}
    stored = trained.stored_forecast("speed")
    assert (rows["q50"].tolist(), rows["time"].tolist()) == (stored["q50"].tolist(), stored["time"].tolist())
    assert rows.geometry.geom_equals(stored.geometry).all()


@pytest.mark.parametrize(
    ("period", "steps"),
    [
        ("2024-06-12T06:20:00Z", 1),
        ("2024-06-12T06:15:00Z/2024-06-12T07:00:00Z", 4),
        ("../2024-06-12T06:15:00Z", 2),
        ("2030-01-01T00:00:00Z/..", 0),
        ("0000-01-01T00:00:00Z/2024-06-12t06:15:00z", 2),
        ("2024-06-12T08:30:00Z/9999-12-31T00:00:00Z", 2),
    ],
)
def test_datetime_selects_the_steps_that_it_touches(client, period, steps):
    assert client.get(ITEMS, params={"datetime": period}).json()["numberMatched"] == 24 * steps


def test_the_last_page_has_no_next_link_and_a_feature_has_its_own_address(client):
    page = client.get(ITEMS, params={"limit": 280}).json()
    [following] = [link["href"] for link in page["links"] if link["rel"] == "next"]
    last = client.get(following).json()
    assert (last["numberReturned"], [link["rel"] for link in last["links"]]) == (8, ["self"])
    feature = last["features"][0]
    assert client.get(f"{ITEMS}/{feature['id']}").json()["properties"] == feature["properties"]
    assert {link["rel"] for link in client.get("/ogc").json()["links"]} >= {"service-desc", "data", "conformance"}
    assert [
        client.get(path).status_code
        for path in (f"{ITEMS}/nothing", "/ogc/collections/nothing", f"{ITEMS}?datetime=soon")
    ] == [404, 404, 400]


@pytest.mark.parametrize(
    ("bbox", "found"), [("9,52,0,11,53,100", 24), ("170,50,11,54", 24), ("170,50,9,54", 0), ("-200,-100,200,100", 24)]
)
def test_every_kind_of_box_in_the_standard_is_taken(client, bbox, found):
    assert client.get("/ogc/collections/segments/items", params={"bbox": bbox}).json()["numberMatched"] == found


def test_later_pages_show_a_new_closure_and_stay_with_their_run(copied):
    client = TestClient(create_app(copied), "http://localhost")
    links = client.get(ITEMS, params={"limit": 276}).json()["links"]
    [following] = [link["href"] for link in links if link["rel"] == "next"]

    def last_segment(name):
        return {feature["properties"][name] for feature in client.get(following).json()["features"]}

    [segment], [origin] = last_segment("segment_id"), last_segment("origin")
    closure = {"segment_id": segment, "start": origin, "end": None, "impact": 1}
    client.post("/v1/events", json=[closure], headers=KEY).raise_for_status()
    assert last_segment("closed") == {True}
    copied.forecast("speed", origin="2024-06-12T06:15Z")
    assert last_segment("origin") == {origin}
