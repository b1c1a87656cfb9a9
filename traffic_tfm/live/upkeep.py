"""Keeps the store small and quick. Readings and scores stay for good; runs and records of work expire."""

import shutil
import time
from pathlib import Path

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.live.scoring import score_live
from traffic_tfm.store.locks import lease_table
from traffic_tfm.store.tables import literal
from traffic_tfm.task import DAY_S
from traffic_tfm.workspace import Workspace

RECEIPTS_KEPT = pd.Timedelta(days=30)
COPIES_KEPT_S = 60 * DAY_S  # of models that do not serve, which MLflow still has
SMALL_RUN_BYTES = 1 << 20  # larger runs keep their own file, which makes one quick to read


def compact(workspace: Workspace) -> int:
    """Returns how many small files were merged. It is safe to run while others read and write."""
    store = workspace.store
    now = clock.now()
    for task in workspace.config.select_tasks():
        serving = workspace.serving(task)
        unused = [copy for copy in serving.copies.registered() if copy.name != serving.name()]
        _remove_old([*unused, *serving.folder.glob("checkpoints/*/")], COPIES_KEPT_S)
        if store.runs.find(task.name):
            score_live(workspace, task)  # before its runs expire
            runs_kept = pd.Timedelta(seconds=task.horizon_s + workspace.config.schedule.keep_runs)
            store.runs.expire(task.name, now - runs_kept)
            with store.lock("scores"):
                store.scores.fold(task.name)
    store.jobs.expire(now)
    with store.lock():
        store.receipts.delete(f"received < {literal(now.floor('D') - RECEIPTS_KEPT)}")
        _remove_old(list(workspace.folder.glob(".staging-*")), DAY_S)  # of an ingest that was killed
    reading_tables = store.readings.tables
    tables_by_lock = {
        "ingest": [*reading_tables, store.rejected, store.receipts, *store.context_tables],
        "runs": [store.runs.index],
        "scores": [store.scores.table],
        "jobs": [store.jobs.table],
    }
    merged = 0
    for lock, tables in tables_by_lock.items():
        for table in tables:
            with store.lock(lock):  # a table's version is the next row's sequence, so no commit may come between
                if table is store.readings.table:
                    store.readings.drop_unconfirmed()
                merged += table.compact()
    with store.lock():
        store.readings.save_summary()
    job_locks = [f"job-{job}" for job in store.jobs.health().index]
    for name in [*tables_by_lock, *job_locks]:
        lease_table(store.root, name).vacuum()
    with store.lock("runs"):
        return merged + store.runs.rows.compact(SMALL_RUN_BYTES)


def _remove_old(folders: list[Path], age_s: float) -> None:
    for folder in folders:
        if time.time() - folder.stat().st_mtime > age_s:
            shutil.rmtree(folder)
