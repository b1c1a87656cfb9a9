"""Tells files of readings from the weather and site lists that a download folder often holds beside them."""

import re
from collections import defaultdict
from pathlib import Path

from traffic_tfm.config import ObservationSource, Source
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.proposal.names import measure_of
from traffic_tfm.ingest.proposal.sample import COMMON_NAMES
from traffic_tfm.ingest.readings.layouts import fits
from traffic_tfm.task import HOUR_S

MAX_OPENED = 60


def by_header(paths: list[Path], encoding: str | None) -> list[list[Path]]:
    """Groups files by their columns. The likeliest readings come first: the group with most files, then most bytes.

    Of names that differ only in their digits, one file is opened.
    """
    by_name: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in paths:
        by_name[path.parent, re.sub(r"\d+", "", path.name)].append(path)
    if not 1 < len(by_name) <= MAX_OPENED:
        return [paths]
    groups: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for alike in by_name.values():
        groups[_columns(alike[0], encoding)] += alike
    return sorted(
        groups.values(), key=lambda group: (len(group), sum(path.stat().st_size for path in group)), reverse=True
    )


def not_readings(groups: list[list[Path]], source: ObservationSource) -> list[Path]:
    """Returns the files of the later groups that lack the columns which `source` names, and that name no measure.

    Readings in another layout are not among them: those must stop the ingest, and not go missing.
    """
    if source.layout == "column-per-interval":  # whose columns fit only at the right step, which is not yet known
        source = source.model_copy(update={"layout": "column-per-segment", "columns": []})
    others = [group for group in groups[1:] if not any(map(measure_of, _columns(group[0], source.encoding)))]
    return [path for group in others if not fits(group[0], source, HOUR_S) for path in group]


def _columns(path: Path, encoding: str | None) -> tuple[str, ...]:
    try:
        return tuple(open_tables(path, Source(encoding=encoding, sheet="*"), COMMON_NAMES)[0].columns)
    except InputError:  # reading it says why
        return ()
