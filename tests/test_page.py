import io
import shutil
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect
from traffic_tfm.service.app import create_app

from tests.browsing import chromium
from tests.conftest import CITY_END
from tests.making import SECRET, free_port, wait_for
from tests.servers import program

pytestmark = pytest.mark.slow
NASTY = "<img src=x onerror=alert(1)>"
ZOOM = 14
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program("chromium")
    with chromium() as launched:
        yield launched


@contextmanager
def opened(browser, project, link="", host="127.0.0.1", before=""):
    """The app is told `host`, but listens on loopback. Script errors, dialogs and other hosts fail the test."""
    port, faults = free_port(), []
    server = uvicorn.Server(uvicorn.Config(create_app(project, host), port=port, log_level="error", lifespan="off"))
    (thread := threading.Thread(target=server.run)).start()
    page = browser.new_page(viewport={"width": 1100, "height": 700})
    try:
        wait_for(lambda: server.started)
        page.asked = []
        page.on("pageerror", faults.append), page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: page.asked.append(request.url))
        page.add_init_script(before)
        page.goto(f"http://127.0.0.1:{port}/{link}")
        yield page
    finally:
        page.close()
        server.should_exit = True
        thread.join()
    assert faults == []
    assert all(f"127.0.0.1:{port}" in url for url in page.asked)


def test_clicking_through_the_map_a_segment_a_scenario_and_a_route(browser, trained, city):
    lines = city.segments.set_index("segment_id").geometry
    middle, forecast = lines["B1-B2"].centroid, trained.stored_forecast("speed").set_index("segment_id")["q50"]
    with opened(browser, trained, f"#at={middle.x},{middle.y},{ZOOM}") as page:
        page.wait_for_selector("body[data-map=drawn]")
        expect(page.locator("#banner")).to_contain_text("out of date")
        expect(page.locator("#legend")).to_contain_text("Forecast speed (km/h)")
        expect(page.locator("#clock")).to_contain_text("08:00")  # local time
        box = page.locator("#map").bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        assert max(Image.open(io.BytesIO(page.screenshot())).getpixel((x + 4, y))[:3]) > 150  # a coloured road

        for side, name in ((-4, "B2-B1"), (4, "B1-B2")):  # each direction lies on its own right
            page.mouse.click(x + side, y)
            expect(page.locator("#segment > small")).to_have_text(name)
        expect(page.locator("#segment .u-legend")).to_contain_text("usual")
        page.get_by_role("button", name="Show attention on the map").click()
        page.asked.clear()
        page.locator("#slider").focus()
        for _ in range(4):
            page.keyboard.press("ArrowRight")
        expect(page.locator("#clock")).to_contain_text("09:00")
        assert float(page.locator("#segment .figures b").first.inner_text()) == pytest.approx(
            forecast["B1-B2"].iloc[4], abs=0.06
        )
        assert [url for url in page.asked if "brief" not in url and "alerts" not in url] == []  # but for the poll

        page.get_by_role("button", name="What if", exact=True).click()
        page.get_by_label("Works on Avenue B").select_option("0.5")
        page.get_by_role("button", name="Show the effect").click()
        expect(page.locator("#scenario-result .list button").first).to_contain_text("B1-B2")
        expect(page.locator("#legend")).to_contain_text("What-if effect")
        page.get_by_label("Snow").fill("2")
        page.get_by_role("button", name="Show the effect").click()
        expect(page.locator("#scenario-result")).to_contain_text("never saw snow")
        page.get_by_role("button", name="Clear").click()

        page.get_by_role("button", name="Route").click()
        page.mouse.click(x, y + 50), page.mouse.click(x, y - 50)
        expect(page.locator("#route-result")).to_contain_text("Avenue B")

        page.get_by_label("Task").select_option("volume")
        page.get_by_role("button", name="Against usual").click()
        page.wait_for_url("**task=volume&mode=usual*")
        page.reload()
        expect(page.locator("#legend")).to_contain_text("volume against usual")
        expect(page.locator("#clock")).to_contain_text("09:00")
        expect(page.locator("#segment > small")).to_have_text("B1-B2")


def test_without_webgl_there_is_a_table_names_stay_text_and_the_key_is_asked_for(browser, copied, city, clock):
    shutil.rmtree(copied.folder / "store")
    city.segments.replace({"A1-A2": NASTY, "Avenue A": NASTY}).to_file(copied.folder / "data" / "segments.geojson")
    city.observations.replace({"A1-A2": NASTY}).to_parquet(copied.folder / "data" / "observations.parquet")
    clock.set(CITY_END)
    copied.run()
    no_webgl = "const get = HTMLCanvasElement.prototype.getContext; HTMLCanvasElement.prototype.getContext = "
    no_webgl += "function (kind, ...more) { return kind.startsWith('webgl') ? null : get.call(this, kind, ...more) }"
    with opened(browser, copied, host="0.0.0.0", before=no_webgl) as page:
        page.get_by_label("API key").fill(SECRET)
        page.keyboard.press("Enter")
        expect(page.locator("#table tr")).to_have_count(25)
        expect(page.locator("#freshness")).to_contain_text("Live")
        page.keyboard.press("/")
        page.keyboard.type("onerror")
        page.keyboard.press("Enter")
        expect(page.locator("#segment h2")).to_have_text(NASTY)
        expect(page.locator("#segment")).to_contain_text("Attention")
        assert page.locator("img").count() == 0
    assert NASTY not in copied.backtest("speed", every="12h")[0].report.read_text()
