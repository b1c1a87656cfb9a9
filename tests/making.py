"""Small projects, panels and models for tests."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import torch
from traffic_tfm.pipelines.cli import main

from traffic_tfm import PostedBody, Project, tidy
from traffic_tfm.forecasting.calibration import Calibration
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Request, predict, to_frame
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.model.transformer import TrafficTransformer
from traffic_tfm.panel.archive import Archive
from traffic_tfm.panel.build import build_panel
from traffic_tfm.panel.context import Context
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.likes import Likes
from traffic_tfm.panel.windows import Level, Windows
from traffic_tfm.task import Task
from traffic_tfm.training.fitted import Lineage

COMMAND = str(Path(sys.executable).with_name("traffic-tfm"))
SECRET = "a-long-secret-for-tests"
KEY = {"authorization": f"Bearer {SECRET}"}
LEVEL = Level(100.0, 50.0)


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        elif isinstance(content, dict | list):
            content = json.dumps(content)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def make_project(
    folder,
    files,
    observations="",
    *,
    top="",
    more="",
    zone="Europe/Berlin",
    step="1h",
    measure="volume",
    task_step=None,
    horizon="3h",
):
    """Files whose names start with `obs` hold the readings."""
    write(folder, files)
    (folder / "traffic.toml").write_text(
        f'timezone = "{zone}"\nstep = "{step}"\n{top}\n[[observations]]\npaths = "obs*"\n{observations}\n{more}\n'
        f'[[tasks]]\nname = "task"\nmeasure = "{measure}"\nstep = "{task_step or step}"\nhorizon = "{horizon}"\n'
    )
    return Project(folder)


def stored(project, measure="volume"):
    """Ingests, and lists (segment, UTC time, value) by time and segment."""
    project.ingest()
    rows = project.observations().dropna(subset=measure)
    return [(s, f"{t:%Y-%m-%d %H:%M}", round(v, 3)) for s, t, v in rows[["segment_id", "time", measure]].to_numpy()]


def readings(ids=("a", "b"), days=10, end="2024-05-01T00:00Z", step="1h", seed=0):
    """A generated daily wave with noise, at a different level for each id."""
    times = pd.date_range(end=end, periods=pd.Timedelta(days=days) // pd.Timedelta(step) + 1, freq=step)[:-1]
    wave = 2 + np.sin(times.hour.to_numpy() * np.pi / 12)
    volumes = np.random.default_rng(seed).poisson(50 * wave[:, None] * np.arange(1, len(ids) + 1))
    index = pd.MultiIndex.from_product([times, ids], names=["time", "segment_id"])
    return pd.DataFrame({"volume": volumes.ravel()}, index).reset_index()


def make_panel(
    values,
    start="2024-01-01T00:00Z",
    step_s=3600,
    horizon=12,
    zone="Europe/Berlin",
    country=None,
    measure="volume",
    **frames,
):
    """`frames` may give weather, events, inputs, special_days, segments and future_weather."""
    values = np.array(values, np.float32)
    segments = frames.get("segments", tidy.with_shapes(tidy.empty(tidy.SEGMENTS)))
    calendar = Calendar(country, frames.get("special_days", tidy.empty(tidy.SPECIAL_DAYS)))
    context = Context.of_roads(zone, calendar, segments, frames.get("links", tidy.empty(tidy.LINKS)))
    if "weather" in frames:
        context = context.with_weather(frames["weather"])
    if "events" in frames:
        context = replace(context, events=tidy.conform(frames["events"], tidy.EVENTS), has_events=True)
    grid = Grid(int(pd.Timestamp(start).timestamp()), step_s, len(values))
    ids = pd.Index([f"s{n:04}" for n in range(values.shape[1])])
    context = replace(context, inputs=frames.get("inputs", context.inputs))

    def read(steps):
        rows = (steps.start_s - grid.start_s) // step_s + np.arange(steps.steps)
        return np.where(((rows >= 0) & (rows < len(values)))[:, None], values[rows.clip(0, len(values) - 1)], np.nan)

    likes = Likes(calendar, Archive(read, grid, zone, pd.Timestamp(start).tz_convert(zone).date(), len(ids)))
    task = Task("task", measure, step_s, horizon)
    return build_panel(task, grid, ids, values, context, frames.get("future_weather", False), likes)


def noise(steps, segments, seed=0):
    return np.random.default_rng(seed).uniform(50, 150, (steps, segments))


def cut(panel, origin):
    origin = panel.step_at(pd.Timestamp(origin)) if isinstance(origin, str) else origin
    return Windows(panel, LEVEL).cut(torch.tensor([origin]), torch.tensor([0]))


def random_network(horizon, size="small"):
    """Untrained, with no weight left at zero, so that every input reaches the output."""
    torch.manual_seed(0)
    network = TrafficTransformer(ModelConfig.sized(size, horizon, LEVEL.mean, LEVEL.spread)).eval()
    for weight in network.parameters():
        weight.data += 0.03 * torch.randn_like(weight)
    return network


def random_model(panel, factors=None):
    lineage = Lineage(panel.task, 0, "", panel.weather_ahead, *["1970-01-01T00:00Z"] * 4, [], {})
    return Model(
        "1",
        lineage,
        LEVEL,
        None,
        random_network(panel.task.horizon),
        None if factors is None else Calibration.of(factors.tolist()),
    )


def forecast(model, panel, origin, trusted=()):
    request = Request.everything(panel, torch.tensor([origin]))
    return to_frame(model, panel, predict(model, Windows(panel, model.level), request, trusted))


def cli(capsys, *arguments):
    """Runs the command in this process: (exit status, standard output, standard error)."""
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:  # noqa: PT012
        patch.setattr(sys, "argv", ["traffic-tfm", *map(str, arguments)])
        main()
    return stop.value.code, *capsys.readouterr()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(*arguments, **options):
    process = subprocess.Popen([COMMAND, *map(str, arguments)], **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(30)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except httpx.TransportError:
            pass
        time.sleep(0.2)
    pytest.fail("The condition never held.")


def rows_of(*rows):
    return pd.DataFrame(rows, columns=["segment_id", "time", "volume"])


def post(project, rows, **options):
    return project.live.post_readings(PostedBody(rows.to_csv(index=False).encode(), ".csv"), **options)


def with_settings(project, old, new):
    """Edits traffic.toml, and opens the project anew."""
    path = project.folder / "traffic.toml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return Project(project.folder)
