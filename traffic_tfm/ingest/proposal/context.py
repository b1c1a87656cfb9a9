"""Proposes the settings for segments, links, weather, events and calendars."""

import re
from collections.abc import Collection
from itertools import permutations

import numpy as np

from traffic_tfm.errors import some
from traffic_tfm.ingest.context.weather import COLUMNS, NAMES, split_unit
from traffic_tfm.ingest.formats import cells
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.names import means, named
from traffic_tfm.ingest.proposal.sample import Sample
from traffic_tfm.ingest.proposal.stamps import CLOCK, propose_time

LENGTH_UNITS = {"m": "m", "meters": "m", "metres": "m", "km": "km", "miles": "mi", "mi": "mi", "ft": "ft", "feet": "ft"}


def _set_column(block: Block, setting: str, column: str | None) -> None:
    if column and plain(column) != setting:
        block.set(setting, column)


def propose_geometry(block: Block, sample: Sample) -> bool:
    """For a table. Says whether it has any."""
    shapes = [
        c
        for c in sample.columns
        if sample.looks_like(c, r"(?is)(SRID=\d+;)?(multi)?(point|linestring)\b.*|\{.*coordinates.*")
    ]
    pairs = [
        c for c in named(sample.columns, "geometry") if sample.looks_like(c, r"[(\[]?-?\d+\.\d+, ?-?\d+\.\d+[)\]]?")
    ]
    axes = {axis: [c for c in named(sample.columns, axis) if sample.is_number(c)] for axis in ("latitude", "longitude")}
    if shapes or (pairs and not all(axes.values())):
        _set_column(block, "geometry", (shapes or pairs)[0])
        return True
    if not all(axes.values()):
        return False
    for axis, columns in axes.items():
        columns = [c for c in columns if plain(c) not in ("x", "y", "easting")] or columns
        ends = named(columns, "end") if len(columns) > 1 else []
        starts = [c for c in columns if c not in ends]
        if len(starts) == 1:
            _set_column(block, axis, starts[0])
            _set_column(block, f"end_{axis}", next(iter(ends), None))
        else:
            block.ask(axis, columns[0], f"which of {some(columns)}?")
    return True


def propose_attributes(block: Block, sample: Sample) -> None:
    for setting in ("name", "direction", "road_class", "lanes", "speed_limit", "from_node", "to_node"):
        found = named(sample.columns, setting, exactly=True)
        if not found and setting.endswith("node"):
            found = named(named(sample.columns, setting), "id")
        if len(found) == 1:
            _set_column(block, setting, found[0])
    for column in sample.columns:
        match = re.fullmatch(r"(?:length|len|longueur)(?:_(\w+))?|(miles)", plain(column))
        unit = LENGTH_UNITS.get(match[1] or match[2]) if match else None
        if unit and plain(column) != "length_m":
            block.set("length", column)
            block.set("length_unit", unit)
        elif match and not unit:
            block.hint("length", column, 'with length_unit = "m", "km", "mi" or "ft"; the file does not say')


def propose_segment_id(block: Block, sample: Sample, observed: Collection[str]) -> None:
    """The column, or pair of columns, whose values are the readings' ids."""
    if sample.table.find("segment_id"):
        return
    keys = [[column] for column in sample.columns[:200] if not sample.distinct(column).empty]
    matches = [int(sample.distinct(column).isin(observed).sum()) for [column] in keys]
    if not any(matches):
        starts = {name.partition("_")[0] for name in observed}
        pairs = [
            [a, b]
            for [a], [b] in permutations(keys, 2)
            if means(b, "direction", "id", "site") and sample.distinct(a).isin(starts).any()
        ]
        keys = keys + pairs
        matches += [int(cells.ids(sample.frame, pair)[1].isin(observed).sum()) for pair in pairs]
    best = [key for key, count in zip(keys, matches, strict=True) if count and count == max(matches)]
    best = [key for key in best if means(key[0], "id")] or best
    if best and all(sample.distinct(key[0]).equals(sample.distinct(best[0][0])) for key in best):
        block.set("segment_id", best[0], "it holds the readings' ids")
    elif not observed and len(ids := named(sample.columns, "id", exactly=True)) == 1:
        block.set("segment_id", ids)
    else:
        options = [key[0] for key in best] or named(sample.columns, "id") or sample.columns or ["column"]
        block.ask(
            "segment_id",
            options[0],
            f"which column holds the readings' ids, such as {some(observed, 3)}? {some(options, 15)}",
        )


def propose_links(block: Block, sample: Sample) -> None:
    for setting, meaning in (("from_id", "start"), ("to_id", "end")):
        found = named(sample.columns, meaning) or named(sample.columns, setting.replace("_id", "_node"), exactly=True)
        if len(found) == 1:
            _set_column(block, setting, found[0])
        elif not sample.table.find(setting):
            block.ask(setting, "column", f"one of {some(sample.columns, 15)}")


def propose_weather(block: Block, sample: Sample, own_file: bool) -> bool:
    """Says whether the table has weather. An amount whose unit is not named stays commented out."""
    usable = False
    for quantity in COLUMNS:
        numeric = [
            c
            for c in named(sample.columns, quantity)
            if sample.is_number(c) and not re.search("probab|apparent|depth", plain(c))
        ]
        usual = [c for name in NAMES[quantity] for c in numeric if split_unit(c)[0] == name]
        if not numeric:
            continue
        column = (usual or numeric)[0]
        unit = split_unit(column)[1] or (
            "K" if quantity == "temperature" and np.nanmedian(sample.numbers(column)) > 200 else None
        )
        if unit and (usual or len(numeric) == 1):
            usable = True
            if not (usual and split_unit(column)[1]):
                block.set(quantity, column)
                block.set(f"{quantity}_unit", unit)
        else:
            write = block.ask if own_file and quantity == "precipitation" else block.hint
            write(quantity, column, f"or another of {some(numeric)}" if len(numeric) > 1 else "")
            if quantity == "temperature":
                write("temperature_unit", "C", "or F")
            else:
                write(f"{quantity}_unit", "mm", "or cm or in; the file does not say")
    if own_file:
        issued = sample.one("issued")
        _set_column(block, "issued", issued)
        propose_time(block, sample, [issued])
        for axis in ("latitude", "longitude"):
            _set_column(block, axis, sample.one(axis, exactly=True))
        _set_column(block, "station", next(iter(named(sample.columns, "station", exactly=True)), None))
        if not named(sample.columns, "precipitation"):
            write = block.hint if usable else block.ask
            write("precipitation", "column", f"one of {some(sample.columns, 15)}")
            write("precipitation_unit", "mm", "or cm or in")
    block.enabled = usable or own_file
    return usable or bool(block.hints)


def propose_events(block: Block, sample: Sample, is_table: bool) -> None:
    for setting in ("start", "end"):
        found = named(sample.dates, setting)
        clocks = [c for c in named(sample.columns, setting) if sample.looks_like(c, CLOCK)]
        if len(found) == len(clocks) == 1:
            block.set(setting, found + clocks)
        elif len(found) == 1:
            _set_column(block, setting, found[0])
        elif not sample.table.find(setting):
            block.ask(setting, "column", f"one of {some(sample.dates or sample.columns, 15)}")
    for setting in ("direction", "impact"):
        _set_column(block, setting, sample.one(setting, exactly=True))
    if is_table and not sample.table.find("segment_id") and not propose_geometry(block, sample):
        block.ask("segment_id", "column", f"where each event is: one of {some(sample.columns, 15)}")


def propose_calendar(block: Block, sample: Sample) -> None:
    dates = sample.dates
    ends = named(dates, "end") if len(dates) > 1 else []
    starts = [c for c in dates if c not in ends]
    if len(starts) == 1:
        _set_column(block, "date", starts[0])
        _set_column(block, "end", next(iter(ends), None))
    else:
        block.ask("date", "column", f"one of {some(dates or sample.columns, 15)}")
    switches = [c for c in sample.columns if sample.looks_like(c, "(?i)true|false|yes|no|[01]")]
    if len(switches) == 1 and means(switches[0], "holiday", "school"):
        block.set("when", switches[0])
    elif switches:
        block.ask("when", switches[0], f"the column that is true on the rows that count, one of {some(switches)}")
