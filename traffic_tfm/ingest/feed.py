"""The two ways to ingest a project's files and URLs: for a person, and unattended."""

from collections.abc import Callable

from traffic_tfm.errors import InputError, TrafficError, UnavailableError
from traffic_tfm.ingest.context.fetch_weather import fetch_weather
from traffic_tfm.ingest.files_read import FilesRead
from traffic_tfm.ingest.from_files import ingest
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
    """Ingests for a person: bad input stores nothing, and the report says how well the store is covered.

    A URL that fails is raised at the end. Missing weather only gets a note: forecasts then say `weather_missing`.
    """
    errors = _poll_urls(workspace)
    try:
        report = ingest(workspace)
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
        on_report(ingest(workspace, unattended=True))
    except (InputError, OSError) as error:
        errors += _ingest_one_by_one(workspace, on_report) or [InputError(str(error))]
    if errors:
        raise _as_one_error(errors)


def _ingest_one_by_one(workspace: Workspace, on_report: Callable[[IngestReport], None]) -> list[TrafficError]:
    """Ingests each changed file of readings alone, and then the context, so that a bad file holds up no other."""
    root, config = workspace.folder, workspace.config
    files_read = FilesRead(workspace.store.readings.files, root)
    listed = [path for source in config.observations for path in source_files(root, config, source, may_be_empty=True)]
    batches = [[path] for path in listed if not files_read.is_untouched(path)]
    errors: list[TrafficError] = []
    for paths in [*batches, []]:
        try:
            on_report(ingest(workspace, unattended=True, only=paths, with_context=not paths))
        except (InputError, OSError) as error:
            errors.append(InputError(str(error)))
    return errors


def _as_one_error(errors: list[TrafficError]) -> TrafficError:
    kind = InputError if any(isinstance(error, InputError) for error in errors) else UnavailableError
    return kind("\n".join(dict.fromkeys(map(str, errors[:5]))))
