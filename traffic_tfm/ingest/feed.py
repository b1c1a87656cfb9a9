"""The two ways to ingest: for a person, and with nobody watching."""

from collections.abc import Callable

from traffic_tfm.errors import InputError, TrafficError, UnavailableError
from traffic_tfm.ingest.context.fetch_weather import fetch_weather
from traffic_tfm.ingest.files_read import Ledger
from traffic_tfm.ingest.from_files import Selection, ingest
from traffic_tfm.ingest.listing import source_files
from traffic_tfm.ingest.polling import poll
from traffic_tfm.ingest.quality.report import IngestReport, assess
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
    """For a person: bad input stores nothing, and the report says how well the store is covered.

    A URL that fails is raised at the end. Missing weather only gets a note: forecasts then say `weather_missing`.
    """
    errors = _poll_urls(workspace)
    try:
        report = ingest(workspace, Selection())
    except InputError as error:
        # Without a first reply, a failed URL is why there is nothing to read.
        errors += [] if errors and workspace.store.readings.sequence() < 0 else [error]
        raise _together(errors) from None
    if errors:
        raise _together(errors)
    try:
        fetch_weather(workspace, report.findings)
    except (UnavailableError, InputError) as error:
        report.findings.note(f"Weather is not up to date. {error}")
    return assess(workspace, report)


def ingest_feed(workspace: Workspace, on_report: Callable[[IngestReport], None]) -> None:
    """A bad file holds up no other: this stores all that can be read, and then raises what went wrong."""
    errors, root, config = _poll_urls(workspace), workspace.folder, workspace.config
    try:
        on_report(ingest(workspace, Selection(unattended=True)))
    except (InputError, OSError) as error:
        ledger = Ledger(workspace.store.readings.files, root)
        listed = (
            path for source in config.observations for path in source_files(root, config, source, may_be_empty=True)
        )
        parts = [
            Selection(unattended=True, only=[path], with_reference=False)
            for path in listed
            if not ledger.is_as_read(path)
        ]
        parts.append(Selection(unattended=True, only=[]))
        failed: list[TrafficError] = []
        for part in parts:
            try:
                on_report(ingest(workspace, part))
            except (InputError, OSError) as own:
                failed.append(InputError(str(own)))
        errors += failed or [InputError(str(error))]
    if errors:
        raise _together(errors)


def _together(errors: list[TrafficError]) -> TrafficError:
    kind = InputError if any(isinstance(error, InputError) for error in errors) else UnavailableError
    return kind("\n".join(dict.fromkeys(map(str, errors[:5]))))
