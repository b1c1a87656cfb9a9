"""The two ways to ingest a project's files and URLs: for a person, and unattended."""

from collections.abc import Callable

from traffic_tfm.errors import InputError, TrafficError, UnavailableError
from traffic_tfm.ingest.context.fetch_weather import fetch_weather
from traffic_tfm.ingest.from_files import ingest
from traffic_tfm.ingest.polling import poll
from traffic_tfm.ingest.quality.report import IngestReport, assess
from traffic_tfm.workspace import Workspace

MOST_ERRORS = 5


def _poll_urls(workspace: Workspace) -> list[TrafficError]:
    errors: list[TrafficError] = []
    for source in workspace.config.sources:
        if source.url:
            try:
                poll(workspace.folder, source)
            except TrafficError as error:
                errors.append(error)
    return errors


def ingest_all(workspace: Workspace, reread: bool, confirm: bool) -> IngestReport:
    """Ingests for a person, with a report on how well the store is covered.

    A file that has to be set aside, or a URL that fails, is raised at the end, when the rest is stored. Missing weather
    only gets a note: forecasts then say `weather_missing`.
    """
    errors = _poll_urls(workspace)
    try:
        report = ingest(workspace, reread=reread, confirm=confirm)
        errors += _with_what_was_stored(report)
    except InputError as error:
        # While the store is empty, a failed URL is the reason why there is nothing to read.
        if not errors or workspace.store.readings.sequence() >= 0:
            errors.append(error)
    if errors:
        raise _as_one_error(errors)
    try:
        fetch_weather(workspace, report.findings)
    except (UnavailableError, InputError) as error:
        report.findings.note(f"Weather is not up to date. {error}")
    return assess(workspace, report)


def ingest_feed(workspace: Workspace, on_report: Callable[[IngestReport], None]) -> None:
    """Ingests unattended: stores all that can be read, and then raises what went wrong."""
    errors = _poll_urls(workspace)
    try:
        report = ingest(workspace, unattended=True)
        on_report(report)
        errors += report.errors
    except (InputError, OSError) as error:
        errors.append(InputError(str(error)))
    if errors:
        raise _as_one_error(errors)


def _with_what_was_stored(report: IngestReport) -> list[InputError]:
    if not report.errors:
        return []
    outcome = (
        f"Files set aside until they or the settings change: {len(report.errors):,}. "
        f"Files read and stored: {report.files_read:,}, with {report.added:,} new rows."
    )
    return [*report.errors[: MOST_ERRORS - 1], InputError(outcome)]


def _as_one_error(errors: list[TrafficError]) -> TrafficError:
    kind = InputError if any(isinstance(error, InputError) for error in errors) else UnavailableError
    return kind("\n".join(dict.fromkeys(map(str, errors[:MOST_ERRORS]))))
