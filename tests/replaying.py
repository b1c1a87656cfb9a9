"""Plays readings into the API on a simulated clock, with the scheduler's jobs running, late rows and corrections."""

import numpy as np
import pandas as pd
from fastapi.testclient import TestClient
from traffic_tfm.pipelines.timetable import Timetable
from traffic_tfm.service.app import create_app

from tests.making import KEY


def replay(project, rows, clock, measure):
    """A tenth of the rows come up to three steps late, and a tenth are first sent wrong. Returns the origins."""
    step, random = pd.Timedelta(seconds=project.config.step), np.random.default_rng(0)
    fate, delay = random.random(len(rows)), random.integers(1, 4, len(rows))
    wrong = rows[fate > 0.9].assign(**{measure: lambda r: r[measure] // 2 + 1}, sent=lambda r: r["time"] + step)
    sent = pd.concat([wrong, rows.assign(sent=rows["time"] + step * (1 + delay * ((fate < 0.1) | (fate > 0.9))))])
    client, timetable = TestClient(create_app(project), "http://localhost", headers=KEY), Timetable(project)
    origins = pd.date_range(rows["time"].min() + step, sent["sent"].max(), freq=step)
    for origin in origins:
        clock.set(origin + pd.Timedelta("10s"))
        if len(batch := sent[sent["sent"] == origin].drop(columns="sent")):
            client.post(
                "/v1/observations", content=batch.to_csv(index=False), headers={"content-type": "text/csv"}
            ).raise_for_status()
        for seconds in (31, 60):
            clock.set(origin + pd.Timedelta(seconds=seconds))
            timetable.run_lane("forecast")
    return origins


def assert_live_equals_backtest(project, task, origins):
    task = project.config.task(task)
    step = pd.Timedelta(seconds=task.step_s)
    runs = project.workspace.store.runs.index.read(f"task = '{task.name}'")["origin"]
    assert runs.tolist() == origins.floor(step).unique().tolist()
    [backtest] = project.backtest(task.name, start=runs.min(), end=runs.max() + step)
    live, expected = project.accuracy(task.name).by("lead").set_index("lead"), backtest.scores.by_lead.loc["model"]
    expected = expected.assign(weekly_profile_mae=backtest.scores.by_lead["mae"]["weekly_profile"])
    for name in ("scored", "mae", "rmse", "pinball", "weekly_profile_mae"):
        np.testing.assert_allclose(live[name], expected[name], rtol=1e-4, err_msg=name)
    one_row = 1.01 / live["scored"].min()  # stored quantiles are rounded, so a reading on the edge can change sides
    np.testing.assert_allclose(live["coverage_80"], expected["coverage_80"], atol=max(5e-3, one_row))
    return project.accuracy(task.name).overall(), backtest
