import os
import shutil
import threading
from contextlib import contextmanager

import pandas as pd
import pytest
import uvicorn
from selenium.webdriver import Keys
from traffic_tfm.service.app import create_app

from tests.browsing import NotInstalledError, chromium, firefox, new_page
from tests.conftest import CITY_END
from tests.making import SECRET, free_port, post, wait_for

pytestmark = pytest.mark.slow
NASTY = "<img src=x onerror=alert(1)>"
ZOOM = 14
PUBLIC_HOST = "0.0.0.0"  # On this host, reads need the key too.
NO_WEBGL = """
const getContext = HTMLCanvasElement.prototype.getContext;
HTMLCanvasElement.prototype.getContext = function (kind, ...more) {
  return kind.startsWith("webgl") ? null : getContext.call(this, kind, ...more);
};
"""
QUICK_POLLS = """
const setIntervalAsUsual = window.setInterval;
window.setInterval = (callback, delay) => setIntervalAsUsual(callback, Math.min(delay, 500));
"""


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request):
    try:
        with request.param() as driver:
            yield driver
    except NotInstalledError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


@contextmanager
def opened(browser, project, link="", host="127.0.0.1", first_script=""):
    """The app is told `host`, but listens on loopback. Script errors, dialogs and other hosts fail the test."""
    port = free_port()
    address = f"http://127.0.0.1:{port}/"
    server = uvicorn.Server(uvicorn.Config(create_app(project, host), port=port, log_level="error", lifespan="off"))
    (thread := threading.Thread(target=server.run)).start()
    try:
        wait_for(lambda: server.started)
        with new_page(browser, 1100, 700, first_script) as page:
            browser.get(address + link)
            yield page
    finally:
        server.should_exit = True
        thread.join()
    assert page.faults == []
    assert address + link in page.requests  # Requests are being recorded.
    assert [url for url in page.requests if not url.startswith((address, f"blob:{address}", "data:"))] == []


def test_clicking_through_the_map_a_segment_a_scenario_and_a_route(browser, trained, city):
    lines = city.segments.set_index("segment_id").geometry
    middle, forecast = lines["B1-B2"].centroid, trained.stored_forecast("speed").set_index("segment_id")["q50"]
    with opened(browser, trained, f"#at={middle.x},{middle.y},{ZOOM}") as page:
        page.find("body[data-map=drawn]")
        page.expect("#banner", "out of date")
        page.expect("#legend", "Forecast speed (km/h)")
        page.expect("#clock", "08:00")  # local time
        box = page.find("#map").rect
        x, y = round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)
        assert max(page.screenshot().getpixel((x + 4, y))) > 150  # a coloured road

        for side, name in ((-4, "B2-B1"), (4, "B1-B2")):  # each direction lies on its own right
            page.click_at(x + side, y)
            page.expect("#segment > small", name, exactly=True)
        page.expect("#segment .u-legend", "usual")
        page.click_button("Show attention on the map")
        earlier_requests = len(page.requests)
        page.field("Time").send_keys(4 * Keys.ARROW_RIGHT)
        page.expect("#clock", "09:00")
        assert float(page.text("#segment .figures b")) == pytest.approx(forecast["B1-B2"].iloc[4], abs=0.06)
        # Only the poll may have asked for anything since the slider moved.
        assert [url for url in page.requests[earlier_requests:] if "brief" not in url and "alerts" not in url] == []

        page.click_button("What if")
        page.choose("Works on Avenue B", "0.5")
        page.click_button("Show the effect")
        page.expect("#scenario-result .list button", "B1-B2")
        page.expect("#legend", "What-if effect")
        page.field("Snow").send_keys("2")
        page.click_button("Show the effect")
        page.expect("#scenario-result", "never saw snow")
        page.click_button("Clear")

        page.click_button("Route")
        page.click_at(x, y + 50)
        page.click_at(x, y - 50)
        page.expect("#route-result", "Avenue B")

        page.choose("Task", "volume")
        page.click_button("Against usual")
        page.wait_until(lambda: "task=volume&mode=usual" in browser.current_url)
        browser.refresh()
        page.expect("#legend", "volume against usual")
        page.expect("#clock", "09:00")
        page.expect("#segment > small", "B1-B2", exactly=True)


def test_without_webgl_there_is_a_table_names_stay_text_and_the_key_is_asked_for(browser, copied, city, clock):
    shutil.rmtree(copied.folder / "store")
    city.segments.replace({"A1-A2": NASTY, "Avenue A": NASTY}).to_file(copied.folder / "data" / "segments.geojson")
    city.observations.replace({"A1-A2": NASTY}).to_parquet(copied.folder / "data" / "observations.parquet")
    clock.set(CITY_END)
    copied.run()
    with opened(browser, copied, host=PUBLIC_HOST, first_script=NO_WEBGL) as page:
        page.field("API key").send_keys(SECRET, Keys.ENTER)
        page.wait_until(lambda: page.count("#table tr") == 25)
        page.expect("#freshness", "Live")
        page.type("/", "onerror", Keys.ENTER)
        page.expect("#segment h2", NASTY, exactly=True)
        page.expect("#segment", "ATTENTION OVER SEGMENTS")
        assert page.count("img") == 0
    assert NASTY not in copied.backtest("speed", every="12h")[0].report.read_text()


def test_an_alert_and_a_route_say_when_they_rest_on_a_bad_feed(browser, copied, city, clock):
    clock.set(CITY_END)
    jam = pd.date_range(end=CITY_END - pd.Timedelta(minutes=45), periods=8, freq="15min")
    post(copied, pd.DataFrame({"segment_id": "B1-B2", "time": jam, "speed": 5 + jam.minute / 15}))
    copied.exclude(["B1-B2", "B2-B1"], start=CITY_END - pd.Timedelta(minutes=30), reason="its feed has stopped")
    copied.forecast("speed")
    middle = city.segments.set_index("segment_id").geometry["B1-B2"].centroid
    with opened(browser, copied, f"#at={middle.x},{middle.y},{ZOOM}") as page:
        page.find("body[data-map=drawn]")
        page.expect("#alerts", "in doubt: late readings")
        box = page.find("#map").rect
        x, y = round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)
        page.click_button("Route")
        page.click_at(x, y + 50)
        page.click_at(x, y - 50)
        page.expect("#route-result", "rests on faulty or late sensors")


def test_a_lost_connection_gets_a_banner_until_it_is_back(browser, trained, clock):
    clock.set(CITY_END)
    with opened(browser, trained, first_script=QUICK_POLLS) as page:
        page.expect("#freshness", "Live")
        browser.execute_script("window.workingFetch = fetch; window.fetch = () => Promise.reject(new TypeError())")
        page.expect("#banner", "The server does not answer. This forecast may be out of date.")
        page.expect("#freshness", "Not updating")
        browser.execute_script("window.fetch = window.workingFetch")
        page.expect("#freshness", "Live")
        assert not page.find("#banner").is_displayed()


def test_a_server_without_a_key_shows_its_forecast_at_once(browser, trained, monkeypatch):
    monkeypatch.delenv("TRAFFIC_TFM_API_KEY")
    with opened(browser, trained) as page:
        page.expect("#legend", "Forecast speed")
        assert not page.find("#key").is_displayed()


@pytest.mark.parametrize("key", [SECRET, "en-lang-nøgle-til-5-€"], ids=["ascii", "unicode"])
def test_the_key_survives_a_reload(browser, trained, monkeypatch, key):
    monkeypatch.setenv("TRAFFIC_TFM_API_KEY", key)
    with opened(browser, trained, host=PUBLIC_HOST) as page:
        page.field("API key").send_keys(key, Keys.ENTER)
        page.expect("#legend", "Forecast speed")
        browser.refresh()
        page.expect("#legend", "Forecast speed")
        assert not page.find("#key").is_displayed()


def test_a_wrong_key_gets_a_message_and_another_try(browser, trained):
    with opened(browser, trained, host=PUBLIC_HOST) as page:
        page.field("API key")
        assert "did not accept" not in page.text("#key")
        for wrong_key in ("wrong", "wrong", "“quoted”", "with\0null"):
            # The value is set as by pasting, since a control character cannot be typed.
            browser.execute_script("arguments[0].value = arguments[1]", page.field("API key"), wrong_key)
            page.click_button("Open")
            page.wait_until(lambda: page.field("API key").get_property("value") == "")
            page.expect("#key", "did not accept that key")
        page.field("API key").send_keys(SECRET, Keys.ENTER)
        page.expect("#legend", "Forecast speed")
