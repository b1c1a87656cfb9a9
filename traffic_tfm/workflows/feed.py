"""The two ways to ingest: for a person, and with nobody watching."""

from collections.abc import Callable
from pathlib import Path

from traffic_tfm.errors import InputError, TrafficError, UnavailableError
from traffic_tfm.quality.report import IngestReport, assess
from traffic_tfm.sources.polling import poll
from traffic_tfm.workflows.ingest import Selection, ingest
from traffic_tfm.workflows.reference import fetch_weather
from traffic_tfm.workspace import Workspace


def _poll_urls(workspace: Workspace) -> list[TrafficError]:
    errors: list[TrafficError] = []
    for source in workspace.config.sources:
        if source.url:
            try:
                poll(workspace.folder, source)
            except TrafficError as error:
                errors.append(error)
    return errors


def ingest_all(workspace: Workspace) -> IngestReport:
    """For a person: bad input stores nothing, and the report covers the whole store.

    A URL that fails is raised at the end. Missing weather only gets a note: forecasts then say `weather_missing`.
    """
    errors = _poll_urls(workspace)
    try:
        report = ingest(workspace, Selection())
    finally:
        for error in errors[:1]:
            raise error
    try:
        fetch_weather(workspace, report.findings)
    except (UnavailableError, InputError) as error:
        report.findings.note(f"Weather is not up to date. {error}")
    return assess(workspace, report)


def ingest_feed(workspace: Workspace, on_report: Callable[[IngestReport], None]) -> None:
    """A bad file holds up no other: this stores all that can be read, and then raises what went wrong."""
    errors, waiting = _poll_urls(workspace), list[Path]()
    try:
        on_report(ingest(workspace, Selection(unattended=True, on_new_file=waiting.append)))
    except InputError as error:
        parts = [Selection(True, only=[]), *(Selection(True, only=[path], with_reference=False) for path in waiting)]
        failed = []
        for part in parts:
            try:
                on_report(ingest(workspace, part))
            except InputError as own:
                failed.append(own)
        errors += failed or [error]
    if errors:
        kind = InputError if any(isinstance(error, InputError) for error in errors) else UnavailableError
        raise kind("\n".join(dict.fromkeys(map(str, errors[:5]))))
