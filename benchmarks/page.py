"""Times the map on a generated grid of streets. It needs Chromium and its driver."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated import write_trained_project
from benchmarks.processes import COMMAND, listening
from tests.browsing import chromium, new_page

SLIDE = """return (async () => {
  const slider = document.getElementById("slider"), began = performance.now();
  for (let step = 1; step < 12; step++) {
    slider.value = step;
    slider.dispatchEvent(new Event("input"));
    await new Promise(requestAnimationFrame);
  }
  return (performance.now() - began) / 11;
})()"""


def time_page(address: str) -> None:
    with chromium() as browser:
        for visit in ("first", "second", "third"):
            with new_page(browser, 1440, 900) as page:
                browser.execute_cdp_cmd("Network.clearBrowserCache", {})  # Each visit is that of a new user.
                began = time.perf_counter()
                browser.get(address)
                page.find("body[data-map=drawn]")
                drawn_s = time.perf_counter() - began
                page.requests.clear()
                frame_ms = browser.execute_script(SLIDE)
            print(
                f"Map, {visit} visit: drawn in {drawn_s:.1f} s; a frame of the slider "
                f"{frame_ms:.0f} ms, {len(page.requests)} requests",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=10_000)
    with TemporaryDirectory() as scratch:
        write_trained_project(Path(scratch), parser.parse_args().segments, days=15)
        with listening([COMMAND, "serve", "-p", scratch]) as (address, _):
            time_page(address)


if __name__ == "__main__":
    main()
