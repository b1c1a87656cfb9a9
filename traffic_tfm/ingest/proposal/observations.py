"""Proposes `[[observations]]`: the time, the id, the measures and the shape."""

import re
from collections.abc import Collection
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from traffic_tfm.config import ObservationSource
from traffic_tfm.errors import InputError, some
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.ids import IdFinder
from traffic_tfm.ingest.proposal.names import CLOSED, WEATHER, WORDS, id_rank, is_bin, means, measure_of, named, unit_in
from traffic_tfm.ingest.proposal.sample import FILE, Sample, sample_of
from traffic_tfm.ingest.proposal.stamps import propose_time
from traffic_tfm.ingest.proposal.vehicles import propose_vehicles
from traffic_tfm.ingest.readings.layouts import expected_columns, is_interval_name
from traffic_tfm.ingest.readings.titles import labelled_cells, with_title_columns
from traffic_tfm.presets import PRESETS
from traffic_tfm.task import MEASURES

ByMeasure = dict[str, list[str]]
SENTINELS = (255, 999, 9999, 99999, 65535)  # common codes for "no reading"
NOT_READINGS = (*WEATHER, "not_a_reading", "quality", "latitude", "longitude", "hour", "year", "month")


def propose_observations(block: Block, paths: list[Path], measure: str | None, segment_ids: Collection[str]) -> Sample:
    """Fills in `block` from a sample of the files. `segment_ids` are the values that the segments file holds."""
    sample = sample_of(block, paths)
    if preset := _preset(sample):
        block.set("preset", preset, "a ready-made set of the settings in docs/data.md; any can be overridden here")
        return sample
    if sample.dates_in_header:
        block.ask("header", _likely_header(sample, measure), "the file has no header: check which column is which")
        sample = sample_of(block, paths)
    if not sample.dates and not sample.only_column("year", exactly=True):
        sample = _with_date_from_title(sample)

    intervals = [c for c in sample.columns if is_interval_name(c) and sample.is_number_or_blank(c)]
    intervals = intervals if len(intervals) >= 6 else []
    time = propose_time(block, sample, intervals)
    ends_with_day = bool(time) and time[-1] in (*sample.dates, sample.only_column("day", exactly=True))
    if intervals and ends_with_day and not sample.has_clock(time[0]):
        _set_wide_layout(block, "column-per-interval", measure, intervals)
        IdFinder(sample, time, intervals, segment_ids).propose(block)
        return sample

    numeric = [c for c in sample.columns if c not in (*time, *sample.dates) and sample.is_number_or_blank(c)]
    numeric = [c for c in numeric if not sample.is_serial(c) and not (means(c, "speed") and is_bin(c))]
    readings = [c for c in numeric if measure_of(c) or not (means(c, *NOT_READINGS) or _is_site_id(sample, c, time))]
    by_measure: ByMeasure = {m: [c for c in readings if measure_of(c) == m] for m in MEASURES}
    counts = [c for c in by_measure["volume"] if not (means(c, "of_a_vehicle") or sample.is_all_ones(c))]
    if time and not counts and propose_vehicles(block, sample, time):
        by_measure = {"speed": by_measure["speed"]}
        used = _propose_measures(block, sample, by_measure, [], "speed" if measure == "speed" else None)
    elif time and (segments := _segment_columns(sample, time, readings, by_measure)):
        measure = measure or next((m for m in MEASURES if by_measure[m]), None)
        segments = [c for c in segments if measure_of(c) == measure] or segments
        _propose_column_per_segment(block, IdFinder(sample, time, segments, segment_ids), measure)
        if len(by_measure["volume"]) == 1 and not named(segments, "heading"):
            total = by_measure["volume"][0]
            block.ask("layout", "column-per-segment", f"if these are roads or directions: {some(segments)}")
            block.ask("measure", measure, f'if they are parts of one count, set volume = "{total}" and `site` instead')
            block.ask("ignore", block.settings.get("ignore", []), "")
        return sample
    else:
        used = _propose_measures(block, sample, by_measure, [c for c in readings if not id_rank(c)], measure)
    IdFinder(sample, time, list(dict.fromkeys(chain(used, *by_measure.values()))), segment_ids).propose(block)
    _propose_flags(block, sample, used)
    return sample


def _likely_header(sample: Sample, measure: str | None) -> list[str]:
    """Names the first date `time`, the number that varies most after the measure, and the first that repeats an id."""
    names = {sample.dates_in_header[0]: "time"}
    others = [
        c for c in sample.columns if c not in sample.dates_in_header and not sample.looks_like(c, r"\d\d?:\d\d.*")
    ]
    changes = {c: np.diff(sample.numbers(c)) for c in others if sample.is_number(c)}
    if changes:
        names[max(changes, key=lambda c: len(np.unique(changes[c])))] = measure or "volume"
    repeating = [c for c in others if c not in names and sample.frame[c].duplicated().mean() > 0.5]
    names |= dict.fromkeys(repeating[:1], "segment_id")
    return [names.get(column, f"field {place}") for place, column in enumerate(sample.columns, 1)]


def _with_date_from_title(sample: Sample) -> Sample:
    """Adds the date from a labelled cell above the header, or from the file's name, as a column named `{label}`."""
    labels = [label for label in labelled_cells(sample.table) if means(label, "time", "start")]
    labels = [label for label in labels if not means(label, "end", "made")]
    for candidates in (labels, ["file"], [] if named(labelled_cells(sample.table), "made") else ["title"]):
        dated = []
        for label in candidates:
            with suppress(InputError):
                dated.append(Sample([with_title_columns(table, [f"{{{label}}}"]) for table in sample.tables]))
        if dated := [candidate for candidate in dated if candidate.dates]:
            return min(dated, key=lambda candidate: candidate.seconds(candidate.dates[:1])[0])  # a report comes later
    return sample


def _is_site_id(sample: Sample, column: str, time: list[str]) -> bool:
    """Says whether a column is named like an id, and holds text or else few numbers, each on many rows."""
    if not id_rank(column) or not sample.is_number(column):
        return bool(id_rank(column))
    is_few = len(sample.distinct(column)) <= max(len(sample.frame) / 20, sample.frame[FILE].nunique())
    return is_few and (sample.runs_in_blocks(column) or not _has_row_per_time(sample, time))


def _has_row_per_time(sample: Sample, time: list[str]) -> bool:
    return bool(sample.frame.duplicated([FILE, *time]).mean() < 0.2)


def _preset(sample: Sample) -> str | None:
    first_row = ",".join(sample.columns[:6])  # PeMS files have no header
    if re.fullmatch(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d,\d+,\d+,\d+( \(2\))?,[NSEW],[A-Z]{2}", first_row):
        return "pems"
    for preset in PRESETS:
        columns = expected_columns(ObservationSource.model_validate({"preset": preset}))
        if all(sample.table.find(column) for column in columns if column != "segment_id"):
            return preset
    return None


def _segment_columns(sample: Sample, time: list[str], columns: list[str], by_measure: ByMeasure) -> list[str]:
    """Returns the columns that are segments, without their total. The result is empty if rows name the segments."""
    if any(plain(c) in MEASURES for c in columns) or named(columns, "lane") or sum(map(bool, by_measure.values())) > 1:
        return []
    parts = [c for c in columns if c not in named(columns, "total", exactly=True)]
    are_kinds = all(means(c, "vehicle", "class") or is_bin(c) for c in parts) and parts != columns
    if len(parts) == len(columns) and not any(map(measure_of, parts)):
        parts = [c for c in parts if not sample.is_all_ones(c)]
        total = sample.sum_of_others(parts)
        parts = [c for c in parts if c not in total]
    are_places = not any(map(measure_of, parts)) and not are_kinds and _has_row_per_time(sample, time)
    return parts if len(named(parts, "heading")) > 1 or (len(parts) > 1 and are_places) else []


def _propose_column_per_segment(block: Block, ids: IdFinder, measure: str | None) -> None:
    sample, segments = ids.sample, ids.readings
    _set_wide_layout(block, "column-per-segment", measure, segments)
    sites = [c for c in sample.columns if c not in (*ids.time, *segments) and _is_site_id(sample, c, ids.time)]
    site = sorted(sites, key=id_rank, reverse=True)[:1]
    block.set("segment_id", site, "each segment is named by this id and its column")
    ids.propose_site(block, site, site or segments)
    ignored = [c for c in sample.columns if c not in {*ids.time, *segments, *site}]
    ignored += [c for table in sample.tables[1:] for c in named(table.columns, "flag") if c not in sample.columns]
    flags = [_flag_pattern(c) if means(c, "flag") else c for c in ignored]
    block.set("ignore", list(dict.fromkeys(flags)))


def _flag_pattern(name: str) -> str:
    """Other files name their flags after their own sensors, so `501-status` stands for `*-status`."""
    flag = f"(?:{WORDS['flag']})"
    name = re.sub(rf"(?i)^.+([\W_]{flag}\W?)$", r"*\1", name)
    return re.sub(rf"(?i)^({flag}[\W_]).+", r"\1*", name)


def _set_wide_layout(block: Block, layout: str, measure: str | None, columns: list[str]) -> None:
    block.set("layout", layout, f"{len(columns):,} columns: {some(columns, 3)}")
    if measure:
        block.set("measure", measure)
    else:
        block.ask("measure", "volume", f"what the cells hold: {', '.join(MEASURES)}")


def _propose_measures(
    block: Block, sample: Sample, by_measure: ByMeasure, numeric: list[str], wanted: str | None
) -> list[str]:
    """Sets each measure's columns and unit, asks where that is open, and returns the columns that were set."""
    chosen = {m: _choose_columns(sample, m, candidates) for m, candidates in by_measure.items() if candidates}
    if wanted and wanted not in chosen and not any(chosen.values()) and len(numeric) == 1:
        chosen[wanted] = numeric
    decided = {m: columns for m, columns in chosen.items() if columns}
    is_tidy = all([plain(c) for c in columns] == [m] for m, columns in decided.items())
    if not is_tidy or "layout" in block.answers:
        for measure, columns in decided.items():
            block.set(measure, columns, "lanes, taken together" if len(columns) > 1 else "")

    units = {m: unit for m, columns in decided.items() if (unit := unit_in(columns[0], m))}
    block.set("units", units or None, "as the columns' names say")
    if "speed" in decided and "speed" not in units:
        block.hint("units", units | {"speed": "km/h"}, "or mph; the file does not say, so outputs say `unstated`")
    if "volume" in decided and "volume" not in units and plain(decided["volume"][0]).startswith("intensi"):
        block.hint("units", units | {"volume": "vehicles/h"}, "if this is a rate; it is taken as a count")

    counts_rows = block.answers.get("layout") == "row-per-vehicle"
    needed = wanted or (None if decided or counts_rows else next(iter(chosen), "volume"))
    if needed:
        chosen.setdefault(needed, [])
    percentiles = [c for c in named(sample.columns, "speed") if re.search("85", c) and not is_bin(c)]
    if percentiles and not by_measure["speed"]:
        by_measure = by_measure | {"speed": percentiles}
        chosen.setdefault("speed", [])
    lone_number = numeric[0] if len(numeric) == 1 and not decided else "column"
    for measure in chosen:
        if measure not in decided:
            options = by_measure[measure] or numeric or sample.columns
            guess = next(iter(named(by_measure[measure], "car") or by_measure[measure]), lone_number)
            write = block.ask if measure == needed else block.hint
            write(measure, guess, f"which column holds the {measure}? {some(options, 15)}")
    return [column for columns in decided.values() for column in columns]


def _choose_columns(sample: Sample, measure: str, candidates: list[str]) -> list[str]:
    """Returns the measure's one column, or a column for each lane. The result is empty if several could be meant."""
    exact = [c for c in candidates if plain(c) == measure]
    totals = named(candidates, "total")
    lanes = named(candidates, "lane")
    not_lanes = [c for c in candidates if c not in lanes]
    if len(exact) == 1 or len(totals) == 1 or len(not_lanes) == 1:
        return exact or (totals if len(totals) == 1 else not_lanes)
    if not not_lanes and len({re.sub(r"\d+", "", c) for c in lanes}) == 1:
        return lanes
    return sample.sum_of_others(candidates) if measure == "volume" else []


def _propose_flags(block: Block, sample: Sample, used: list[str]) -> None:
    """Proposes `status`, `quality` and `missing`. `used` lists the columns of readings."""
    for column in sample.columns:
        values = sample.distinct(column)
        closed = [value for value in values if plain(value) in CLOSED] if len(values) < 12 else []
        if closed:
            block.set("status", {"column": column, "closed": closed}, "marks closures; their readings are kept")
        elif means(column, "quality") and len(values) > 1:
            rule = {"minimum": 1} if sample.is_number(column) else {"reject": [values[-1]]}
            block.hint("quality", {"column": column, **rule}, "no row is filtered unless this is set")
    highest = {np.nanmax(sample.numbers(column), initial=0) for column in used}
    if sentinels := [value for value in SENTINELS if value in highest]:
        block.hint("missing", sentinels, "the highest reading looks like a code for `no reading`")
