"""Proposes the settings for segments, links, weather, events and calendars."""

import re
from collections.abc import Collection
from itertools import permutations

import numpy as np
import pandas as pd

from traffic_tfm.errors import some
from traffic_tfm.ingest.context.weather import COLUMNS, NAMES, split_unit
from traffic_tfm.ingest.formats import cells
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.ingest.formats.time_columns import instant_texts
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.names import means, named
from traffic_tfm.ingest.proposal.sample import Sample
from traffic_tfm.ingest.proposal.stamps import CLOCK, propose_time, propose_time_format

LENGTH_UNITS = {"m": "m", "meters": "m", "metres": "m", "km": "km", "miles": "mi", "mi": "mi", "ft": "ft", "feet": "ft"}
WKT_OR_GEOJSON = r"(?is)(SRID=\d+;)?(multi)?(point|linestring)\b.*|\{.*coordinates.*"
SWITCH = "(?i)true|false|yes|no|[01]"
SIZE_NAMES = "attendance|visitors|spectators|people|crowd|besucher|zuschauer"
COORDINATE_PAIR = r"[(\[]?-?\d+\.\d+, ?-?\d+\.\d+[)\]]?"


def _set_column(block: Block, setting: str, column: str | None) -> None:
    """Names a column, unless it has the setting's own name and is found anyway."""
    if column and plain(column) != setting:
        block.set(setting, column)


def _set_start_and_end(block: Block, columns: list[str], start_setting: str, end_setting: str) -> bool:
    """Sets the two if `columns` holds one start, and perhaps an end. Says whether it does."""
    ends = named(columns, "end") if len(columns) > 1 else []
    starts = [c for c in columns if c not in ends]
    if len(starts) == 1:
        _set_column(block, start_setting, starts[0])
        _set_column(block, end_setting, next(iter(ends), None))
    return len(starts) == 1


def _propose_format(block: Block, sample: Sample, settings: list[str], regular: bool = False) -> None:
    """Proposes `time_format` for the columns that the `settings` name, as far as they are known."""
    texts = pd.Series([], dtype="str")
    for setting in settings:
        columns = [sample.table.find(name) for name in np.atleast_1d(block.answers.get(setting, setting)).tolist()]
        if all(columns):
            texts = pd.concat([texts, instant_texts(sample.frame, [column for column in columns if column])])
    propose_time_format(block, pd.Index(texts.unique(), dtype="str"), sample.table.label, "UTC", regular)


def propose_geometry(block: Block, sample: Sample) -> bool:
    """Proposes the columns that hold a table's geometry, and says whether there are any."""
    shapes = [c for c in sample.columns if sample.looks_like(c, WKT_OR_GEOJSON)]
    pairs = [c for c in named(sample.columns, "geometry") if sample.looks_like(c, COORDINATE_PAIR)]
    axes = {axis: [c for c in named(sample.columns, axis) if sample.is_number(c)] for axis in ("latitude", "longitude")}
    if shapes or (pairs and not all(axes.values())):
        _set_column(block, "geometry", (shapes or pairs)[0])
        return True
    if not all(axes.values()):
        return False
    for axis, columns in axes.items():
        columns = [c for c in columns if plain(c) not in ("x", "y", "easting")] or columns
        if not _set_start_and_end(block, columns, axis, f"end_{axis}"):
            block.ask(axis, columns[0], f"which of {some(columns)}?")
    return True


def propose_attributes(block: Block, sample: Sample) -> None:
    for setting in ("name", "direction", "road_class", "lanes", "speed_limit", "from_node", "to_node"):
        candidates = named(sample.columns, setting, exactly=True)
        if not candidates and setting.endswith("node"):
            candidates = named(named(sample.columns, setting), "id")
        if len(candidates) == 1:
            _set_column(block, setting, candidates[0])
    for column in sample.columns:
        match = re.fullmatch(r"(?:length|len|longueur)(?:_(\w+))?|(miles)", plain(column))
        unit = LENGTH_UNITS.get(match[1] or match[2]) if match else None
        if unit and plain(column) != "length_m":
            block.set("length", column)
            block.set("length_unit", unit)
        elif match and not unit:
            block.hint("length", column, 'with length_unit = "m", "km", "mi" or "ft"; the file does not say')


def propose_segment_id(block: Block, sample: Sample, observed: Collection[str]) -> None:
    """Proposes the column, or pair of columns, that holds the most of the readings' ids, which are `observed`."""
    if sample.table.find("segment_id"):
        return
    keys = [[column] for column in sample.columns[:200] if not sample.distinct(column).empty]
    matches = [int(sample.distinct(column).isin(observed).sum()) for [column] in keys]
    if not any(matches):
        starts = {name.partition("_")[0] for name in observed}
        pairs = [
            [first, second]
            for [first], [second] in permutations(keys, 2)
            if means(second, "direction", "id", "site") and sample.distinct(first).isin(starts).any()
        ]
        keys = keys + pairs
        matches += [int(cells.ids(sample.frame, pair).texts.isin(observed).sum()) for pair in pairs]
    best = [key for key, count in zip(keys, matches, strict=True) if count and count == max(matches)]
    best = [key for key in best if means(key[0], "id")] or best
    named_id = named(sample.columns, "id", exactly=True)
    if best and all(sample.distinct(key[0]).equals(sample.distinct(best[0][0])) for key in best):
        block.set("segment_id", best[0], "it holds the readings' ids")
    elif not observed and len(named_id) == 1:
        block.set("segment_id", named_id)
    else:
        options = [key[0] for key in best] or named(sample.columns, "id") or sample.columns or ["column"]
        question = f"which column holds the readings' ids, such as {some(observed, 3)}? {some(options, 15)}"
        block.ask("segment_id", options[0], question)


def propose_links(block: Block, sample: Sample) -> None:
    for setting, meaning in (("from_id", "start"), ("to_id", "end")):
        candidates = named(sample.columns, meaning) or named(
            sample.columns, setting.replace("_id", "_node"), exactly=True
        )
        if len(candidates) == 1:
            _set_column(block, setting, candidates[0])
        elif not sample.table.find(setting):
            block.ask(setting, "column", f"one of {some(sample.columns, 15)}")


def propose_weather(block: Block, sample: Sample, own_file: bool) -> bool:
    """Says whether the table has weather. Without `own_file`, it is a table of readings, and nothing is asked."""
    usable = [quantity for quantity in COLUMNS if _propose_quantity(block, sample, quantity, own_file)]
    if own_file:
        issued = sample.only_column("issued")
        _set_column(block, "issued", issued)
        propose_time(block, sample, [issued])
        _propose_format(block, sample, ["time"], regular=True)
        for axis in ("latitude", "longitude"):
            _set_column(block, axis, sample.only_column(axis, exactly=True))
        _set_column(block, "station", next(iter(named(sample.columns, "station", exactly=True)), None))
        if not named(sample.columns, "precipitation"):
            write = block.hint if usable else block.ask
            write("precipitation", "column", f"one of {some(sample.columns, 15)}")
            write("precipitation_unit", "mm", "or cm or in")
    block.enabled = bool(usable) or own_file
    return bool(usable or block.hints)


def _propose_quantity(block: Block, sample: Sample, quantity: str, own_file: bool) -> bool:
    """Says whether the quantity's column and unit are both clear. If not, its settings stay commented out."""
    numeric = [c for c in named(sample.columns, quantity) if sample.is_number(c)]
    numeric = [c for c in numeric if not re.search("probab|apparent|depth", plain(c))]
    if not numeric:
        return False
    usual = [c for name in NAMES[quantity] for c in numeric if split_unit(c)[0] == name]
    column = (usual or numeric)[0]
    _, unit_in_name = split_unit(column)
    unit = unit_in_name
    if not unit and quantity == "temperature" and np.nanmedian(sample.numbers(column)) > 200:
        unit = "K"
    if unit and (usual or len(numeric) == 1):
        if not (usual and unit_in_name):
            block.set(quantity, column)
            block.set(f"{quantity}_unit", unit)
        return True
    write = block.ask if own_file and quantity == "precipitation" else block.hint
    write(quantity, column, f"or another of {some(numeric)}" if len(numeric) > 1 else "")
    if quantity == "temperature":
        write("temperature_unit", "C", "or F")
    else:
        write(f"{quantity}_unit", "mm", "or cm or in; the file does not say")
    return False


def propose_events(block: Block, sample: Sample, is_table: bool) -> None:
    for setting in ("start", "end"):
        candidates = named(sample.dates, setting)
        clocks = [c for c in named(sample.columns, setting) if sample.looks_like(c, CLOCK)]
        if len(candidates) == len(clocks) == 1:
            block.set(setting, candidates + clocks)
        elif len(candidates) == 1:
            _set_column(block, setting, candidates[0])
        elif not sample.table.find(setting):
            block.ask(setting, "column", f"one of {some(sample.dates or sample.columns, 15)}")
    _propose_format(block, sample, ["start", "end"])
    for setting in ("direction", "impact"):
        _set_column(block, setting, sample.only_column(setting, exactly=True))
    has_kinds = bool(sample.table.find("kind"))
    sizes = [column for column in sample.columns if re.fullmatch(SIZE_NAMES, plain(column))]
    if sizes and not sample.table.find("size"):
        block.set("size", sizes[0])
    if (sizes or sample.table.find("size")) and not has_kinds:
        block.hint("kind", "column", "what each event is, such as match; without it, all are roadworks")
    if is_table and not sample.table.find("segment_id") and not propose_geometry(block, sample) and not has_kinds:
        block.ask("segment_id", "column", f"where each event is: one of {some(sample.columns, 15)}")


def propose_inputs(block: Block, sample: Sample, measured: Collection[str]) -> None:
    """`measured` are the plain names of the readings' columns."""
    if not _set_start_and_end(
        block, [column for column in sample.dates if plain(column) != "announced"], "time", "end"
    ):
        block.ask("time", "column", f"one of {some(sample.dates or sample.columns, 15)}")
    _propose_format(block, sample, ["time", "end"])
    ids = [column for column in sample.columns if plain(column) == "segment_id"] or named(sample.columns, "id", True)
    _set_column(block, "segment_id", next(iter(ids), None))
    others = [
        column for column in sample.columns if column not in (*sample.dates, *ids) and plain(column) not in measured
    ]
    usable = [column for column in others if sample.is_number(column) or sample.looks_like(column, SWITCH)]
    if usable:
        block.set("columns", usable, "each must be known before the time that it is for")
    else:
        block.ask("columns", "column", f"those that hold numbers, of {some(sample.columns, 15)}")


def propose_calendar(block: Block, sample: Sample) -> None:
    if not _set_start_and_end(block, sample.dates, "date", "end"):
        block.ask("date", "column", f"one of {some(sample.dates or sample.columns, 15)}")
    _propose_format(block, sample, ["date", "end"])
    switches = [c for c in sample.columns if sample.looks_like(c, SWITCH)]
    if len(switches) == 1 and means(switches[0], "holiday", "school"):
        block.set("when", switches[0])
    elif switches:
        block.ask("when", switches[0], f"the column that is true on the rows that count, one of {some(switches)}")
