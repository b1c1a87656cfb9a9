"""The processes that the fault test kills. Each works without end, and notes what it was told is stored."""

import itertools
import os
import time
from contextlib import suppress

import pandas as pd
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from traffic_tfm import InputError, Project
from traffic_tfm.ingest import unfinished
from traffic_tfm.ingest.feed import ingest_feed
from traffic_tfm.ingest.from_requests import PostedBody, store_posted_observations
from traffic_tfm.live.model import LiveModel

START, ROWS = pd.Timestamp("2024-05-01T00:00Z"), 20


def batch(writer, number):
    ids = [f"{writer}{n}" for n in range(ROWS)]
    return pd.DataFrame({"segment_id": ids, "time": START + pd.Timedelta(hours=number), "volume": number + 1})


def notes(folder, name):
    return (folder / f"{name}.log").read_text().splitlines() if (folder / f"{name}.log").exists() else []


def note(folder, name, text):
    with (folder / f"{name}.log").open("a") as log:
        log.write(f"{text}\n")


def post(project):
    """After a kill it sends the unacknowledged batch again."""
    for number in itertools.count(len(notes(project.folder, "post"))):
        store_posted_observations(
            project.workspace, PostedBody(batch("post", number).to_csv(index=False).encode(), ".csv")
        )
        yield number


def drop(project):
    unfinished.QUIET_S = 0
    for number in itertools.count(len(notes(project.folder, "drop"))):
        batch("drop", number).to_csv(project.folder / "next", index=False)
        os.replace(project.folder / "next", project.folder / f"obs-{number:04}.csv")
        ingest_feed(project.workspace, lambda _: None)
        yield number


def forecast(project):
    live = LiveModel(project.workspace, project.config.task())
    while True:
        project.workspace.store.runs.add(run := live.outlook().run())
        yield f"{run.info.created.isoformat()} {len(run.rows)}"


def compact(project):
    while True:
        yield project.compact()


def read(project):
    client = TestClient(create_app(project), "http://localhost")
    while True:
        run = client.get("/v1/forecasts").raise_for_status().json()
        yield f"{run['created']} {len(run['forecasts'])}"
        time.sleep(0.2)


def mended_file(number):
    """Every row holds `number`, and one of the rows, which differs each time, is deleted."""
    rows = pd.concat([batch("mend", hour) for hour in range(3)], ignore_index=True).assign(volume=number + 1)
    return rows.drop(ROWS + number % ROWS)


def mend(project):
    for number in itertools.count(len(notes(project.folder, "mend")) + 1):
        mended_file(number).to_csv(project.folder / "next", index=False)
        os.replace(project.folder / "next", project.folder / "obs-mend.csv")
        project.ingest()
        yield number


def reread(project):
    while True:
        with suppress(InputError):  # `mend` may replace its file during the read
            yield project.ingest(reread=True).files_read


def exclude(project):
    """Takes a file out and puts it back, in turn."""
    while True:
        in_force = project.exclusions().query("undone.isna()")["number"]
        if len(in_force):
            yield f"undone {project.exclude(undo=int(in_force.item())).number}"
        else:
            yield f"excluded {project.exclude(source='obs-out.csv', reason='a test').number}"


def watch(project):
    while True:
        rows = project.observations()
        by_writer = rows.groupby(rows["segment_id"].str.rstrip("0123456789"))["volume"]
        sizes = by_writer.size().reindex(["mend", "out", "still"], fill_value=0)
        yield " ".join(map(str, [by_writer.nunique().get("mend"), *sizes]))


def work(name, folder):
    try:
        for done in globals()[name](Project(folder)):
            note(folder, name, done)
            time.sleep(0.03)
    except Exception as error:
        note(folder, "errors", f"{name}: {error!r}")
        raise
