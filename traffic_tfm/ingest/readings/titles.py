"""Takes a site or a date from outside a table's columns: from a labelled cell above the header, or the file's name."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pandas as pd

from traffic_tfm.errors import InputError
from traffic_tfm.ingest.formats.tables import Table, plain, without_blank_rows
from traffic_tfm.presets import OTHER_SITE_LABELS

_LABEL = r"\{([^{}]+)\}"
_DATE = r"(?<!\d)((?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|\d\d?[-_./]\d\d?[-_./](?:19|20)\d\d)(?!\d)"
_PERIOD = rf"[-_. ]*({_DATE}|(?<!\d)(19|20)\d\d[-_.][01]\d(?!\d))"  # a day or a month
FROM_PATH = ("{undated file}", "{folder}", "{file}")


def is_template(name: str) -> bool:
    return bool(re.fullmatch(_LABEL, name))


def labelled_cells(table: Table) -> dict[str, str]:
    """Returns the title's values by label. A value follows its label's colon, or lies beside the label or below it."""
    values: dict[str, str] = {}
    for row, below in pairwise([*table.title, []]):
        for place, cell in enumerate(row):
            label, _, value = cell.partition(": ")
            is_pair = place == 0 and sum(map(bool, row)) == 2
            beside = "".join(row[place + 1 : place + 2])
            if not value and (is_pair or (cell.endswith(":") and beside and not beside.endswith(":"))):
                value = beside
            if value := value.strip() or "".join(below[place : place + 1] if not is_pair else []):
                values.setdefault(label.rstrip(": "), value)
    return values


def filled_in(template: str, table: Table) -> str:
    """Fills in the labels of FROM_PATH, `{sheet}`, `{title}`, or the `{label}` of a cell above the header."""
    file = re.sub(r"\.[a-z]+(\.gz)?$", "", table.name, flags=re.IGNORECASE)
    from_path = {
        "file": file,
        "undated file": re.sub(_PERIOD, "", file).strip("-_. "),
        "folder": Path(table.label).parent.name,
    }

    def fill(match: re.Match[str]) -> str:
        label = match[1]
        if label in from_path:
            return from_path[label]
        for wanted in [label, *OTHER_SITE_LABELS.get(label, [])]:
            for found, value in labelled_cells(table).items():
                if plain(found) == plain(wanted):
                    return value
        if label == "title" and table.title:
            return " ".join(cell for row in table.title for cell in row if cell)
        raise InputError(f"{table.label} has no {label!r} above its header. Correct the label in traffic.toml.")

    return re.sub(_LABEL, fill, template)


def with_title_columns(table: Table, names: list[str]) -> Table:
    """Adds a column for each of the names that is a `{label}`, with the label's date in every row that has cells."""
    values = {name: filled_in(name, table) for name in names if is_template(name) and name not in table.columns}
    for name in {"{file}", "{title}"} & set(values):  # these have other words around their date
        if len(dates := re.findall(_DATE, values[name])) == 1:
            values[name] = dates[0].replace("_", "-")

    def chunks() -> Iterator[pd.DataFrame]:
        for chunk in table.chunks():
            yield chunk.loc[without_blank_rows(chunk[table.columns]).index].assign(**values)

    return replace(table, columns=[*table.columns, *values], _chunks=chunks) if values else table
