"""Times the map on a generated grid of streets. It needs Chromium."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.generated import write_trained_project
from benchmarks.processes import COMMAND, listening
from tests.browsing import chromium

SLIDE = """async () => {
  const slider = document.getElementById("slider"), began = performance.now();
  for (let step = 1; step < 12; step++) {
    slider.value = step;
    slider.dispatchEvent(new Event("input"));
    await new Promise(requestAnimationFrame);
  }
  return (performance.now() - began) / 11;
}"""


def time_page(address: str) -> None:
    with chromium() as browser:
        for visit in ("first", "second", "third"):
            page, began, asked = browser.new_page(viewport={"width": 1440, "height": 900}), time.perf_counter(), []
            page.goto(address)
            page.wait_for_selector("body[data-map=drawn]")
            drawn_s = time.perf_counter() - began
            page.on("request", asked.append)
            print(
                f"Map, {visit} visit: drawn in {drawn_s:.1f} s; a frame of the slider "
                f"{page.evaluate(SLIDE):.0f} ms, {len(asked)} requests",
                flush=True,
            )
            page.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=10_000)
    with TemporaryDirectory() as scratch:
        write_trained_project(Path(scratch), parser.parse_args().segments, days=15)
        with listening([COMMAND, "serve", "-p", scratch]) as (address, _):
            time_page(address)


if __name__ == "__main__":
    main()
