"""Keeps a process that started with older settings from writing, since it would undo the newer ones."""

import pandas as pd

from traffic_tfm.config import CONFIG_NAME, Config, parse_config, read_settings
from traffic_tfm.errors import UnavailableError
from traffic_tfm.store.commit import Commit
from traffic_tfm.store.digests import digest_of, meaning_digest, settings_digest
from traffic_tfm.store.units import WITH_UNITS
from traffic_tfm.workspace import Workspace


def begin(workspace: Workspace, for_files: bool, keeps_old_rows: bool = False) -> Commit:
    """Starts a commit that also records the settings, if they are new to the store. The caller holds the lock.

    Only the settings of readings concern a request. An ingest of files depends on those of every source.
    With `keeps_old_rows`, it records that rows which were read with other meanings are to stay.
    """
    config, readings = workspace.config, workspace.store.readings
    commit = readings.begin()
    recorded = readings.stored.units.at(commit.sequence - 1).settings
    digest = _digest(config)
    digests = recorded["digest"].fillna("")
    is_own = digests == digest if for_files else digests.str.startswith(digest.partition("-")[0])
    if len(recorded) and is_own.iloc[-1] and not keeps_old_rows:
        return commit

    stat = (workspace.folder / CONFIG_NAME).stat()
    saved_ns = max(stat.st_mtime_ns, stat.st_ctime_ns)
    if len(recorded) and not is_own.iloc[-1]:
        if _digest(parse_config(read_settings(workspace.folder))) != digest:
            raise UnavailableError(
                f"{CONFIG_NAME} has changed since this process started, so it may not write. Restart it."
            )
        if is_own.any() and saved_ns < recorded["saved_ns"].iloc[-1]:
            raise UnavailableError(
                f"The store has been given newer settings than those in {workspace.folder / CONFIG_NAME}. Copy the "
                "newer file here and restart. To go back to these settings instead, save this file again."
            )
    units = {measure: config.unit(measure) for measure in WITH_UNITS}
    confirmed = _meanings(config) if keeps_old_rows else None
    commit.record_settings(
        {"digest": digest, "saved_ns": saved_ns, "step_s": config.step, "confirmed": confirmed} | units
    )
    return commit


def keeps_old_rows(workspace: Workspace) -> bool:
    """Says whether the user has confirmed, under the present meanings, that rows read with others are to stay."""
    readings = workspace.store.readings
    recorded: pd.DataFrame = readings.stored.units.at(readings.sequence()).settings
    return bool((recorded["confirmed"] == _meanings(workspace.config)).any())


def _digest(config: Config) -> str:
    of_readings = digest_of([settings_digest(config, source) for source in config.observations])
    of_sources = digest_of([source.model_dump_json(exclude_defaults=True) for source in config.sources])
    return f"{of_readings}-{of_sources}"


def _meanings(config: Config) -> str:
    return digest_of([(meaning_digest(source), source.timezone) for source in config.observations], config.timezone)
