"""The health of a store's sensors. A survey reads a month, so its result is kept in a file for all processes."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from traffic_tfm.errors import TrafficError
from traffic_tfm.health.sensors import Sensors
from traffic_tfm.panel.archive import Archive
from traffic_tfm.saving import replacing
from traffic_tfm.store.history import StoredHistory

QUICK_CELLS = 200_000  # a day's readings; a network with more is surveyed again only after MAX_AGE
MAX_AGE = pd.Timedelta(hours=1)  # in the readings' own time
SHORT_COUNT = pd.Timedelta(days=8)
LONG_OVER = pd.Timedelta(days=28)


def sensors(history: StoredHistory, folder: Path, is_exact: bool = False, archive: Archive | None = None) -> Sensors:
    """An `archive` has the readings in memory. Its caller surveys early, so that no other process has to."""
    # A measure that has stopped while another goes on is silent, so all are judged at the newest reading of any.
    history = replace(
        history, until=max(history.until, history.readings.end(None, history.sequence, history.task.step_s))
    )
    max_age = pd.Timedelta(0) if is_exact else MAX_AGE / 2 if archive else MAX_AGE
    path = folder / "cache" / f"sensors-{history.task.name}.parquet"
    settings = [repr(history.task), history.config.model_inputs(), history.config.trusted_segments]
    record = [history.readings.table.identity(), history.readings.amendment_count(history.sequence)]
    inputs = json.dumps([settings, record, history.store.special_days.version(), len(history.segment_ids)])
    rows = _kept(path, history, inputs, max_age)
    if rows is None:
        rows = _surveyed(history, archive or history.archive())
        rows.attrs = {"inputs": inputs, "sequence": history.sequence, "until": history.until.isoformat()}
        with suppress(TrafficError), replacing(path) as part:  # in a read-only project, each call surveys
            rows.to_parquet(part)
    return Sensors(history.task.name, history.task.measure, rows, history.config.timezone)


def _kept(path: Path, history: StoredHistory, inputs: str, max_age: pd.Timedelta) -> pd.DataFrame | None:
    try:
        rows = pd.read_parquet(path)
    except (OSError, pa.ArrowException):
        return None
    if rows.attrs.get("inputs") != inputs:
        return None
    age = history.until - pd.Timestamp(rows.attrs["until"])
    is_large = len(rows) * history.task.steps_per_day > QUICK_CELLS
    is_recent = is_large and pd.Timedelta(0) <= age < max_age
    return rows if is_recent or (rows.attrs["sequence"], age) == (history.sequence, pd.Timedelta(0)) else None


def _surveyed(history: StoredHistory, archive: Archive) -> pd.DataFrame:
    from traffic_tfm.health.survey import survey  # its calendars are slow to import

    spans = history.readings.summary(history.task.measure, history.sequence, history.task.step_s)
    spans = spans.reindex(history.segment_ids)
    rows = survey(history, history.calendar(), spans["last"], archive)
    is_finished = (spans["last"] - spans["first"] < SHORT_COUNT) & (spans["last"] < history.until - LONG_OVER)
    return rows.assign(state=rows["state"].mask(is_finished, "finished"))
