"""Times a forecast through the command line, Python and HTTP, on a generated network."""

import argparse
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import pandas as pd

from traffic_tfm import Project

COMMAND = str(Path(sys.executable).with_name("traffic-tfm"))


def volumes(times: pd.DatetimeIndex, segments: int) -> pd.DataFrame:
    wave = 2 + np.sin(times.hour.to_numpy() * np.pi / 12)
    volume = np.random.default_rng(int(times[0].timestamp())).poisson(50 * wave[:, None], (len(times), segments))
    ids = pd.Categorical.from_codes(np.tile(np.arange(segments), len(times)), [f"S{n}" for n in range(segments)])
    return pd.DataFrame(
        {"segment_id": ids, "time": times.repeat(segments), "volume": volume.ravel().astype(np.float32)}
    )


def generate(folder: Path, segments: int, step: str = "15min", horizon: str = "3h") -> None:
    """A trained project with five weeks of volumes."""
    (folder / "first").mkdir()
    end = pd.Timestamp.now("UTC").floor("h")
    for day in pd.date_range(end=end - pd.Timedelta(days=1), periods=35):
        times = pd.date_range(day, day + pd.Timedelta(days=1), freq=step, inclusive="left")
        volumes(times, segments).to_parquet(folder / "first" / f"{day:%F}.parquet")
    project = Project.init(folder, folder / "first", timezone="UTC", horizon=horizon)
    project.ingest()
    project.train(max_steps=100)


@contextmanager
def listening(command: list[str | Path]) -> Iterator[str]:
    """Starts a server on a free port, and yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"http://127.0.0.1:{(port := probe.getsockname()[1])}"
    with subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                time.sleep(0.2)
                with suppress(httpx.ConnectError):
                    httpx.get(f"{address}/healthz", timeout=60)
                    break
            yield address
        finally:
            server.terminate()


def report(name: str, work: Callable[[], object], repeats: int) -> None:
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    print(f"{name}: {1000 * statistics.median(seconds):,.0f} ms", flush=True)


def time_http(project: Project) -> None:
    with listening([COMMAND, "serve", "-p", project.folder]) as address:
        client, one = httpx.Client(base_url=address, timeout=120), {"segment_id": "S1"}
        report("GET, one segment", lambda: client.get("/v1/forecasts", params=one).raise_for_status(), 51)
        report("GET, all", lambda: client.get("/v1/forecasts").raise_for_status(), 5)
        report("POST, one segment", lambda: client.post("/v1/forecasts", json=one).raise_for_status(), 21)
        report("POST, all", lambda: client.post("/v1/forecasts").raise_for_status(), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=100)
    with TemporaryDirectory() as scratch:
        generate(Path(scratch), parser.parse_args().segments)
        project = Project(scratch)
        report("Project.forecast", project.forecast, 3)
        for arguments in (["forecast"], ["status"], ["--help"]):
            command = [COMMAND, *arguments]
            report(
                " ".join(arguments),
                lambda c=command: subprocess.run(c, cwd=scratch, capture_output=True, check=True),
                3,
            )
        time_http(project)


if __name__ == "__main__":
    main()
