"""Proposes `[[observations]]`: the time, the id, the measures and the shape."""

import re
from collections.abc import Collection
from itertools import chain
from pathlib import Path

import numpy as np

from traffic_tfm.config import ObservationSource
from traffic_tfm.errors import some
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.ids import IdFinder
from traffic_tfm.ingest.proposal.names import CLOSED, WEATHER, id_rank, means, measure_of, named, unit_in
from traffic_tfm.ingest.proposal.sample import Sample, sample_of
from traffic_tfm.ingest.proposal.stamps import propose_time
from traffic_tfm.ingest.readings.layouts import expected_columns, is_interval_name
from traffic_tfm.presets import PRESETS
from traffic_tfm.task import MEASURES

ByMeasure = dict[str, list[str]]
SENTINELS = (255, 999, 9999, 99999, 65535)  # common codes for "no reading"
NOT_READINGS = (*WEATHER, "not_a_reading", "quality", "latitude", "longitude", "hour", "year", "month")


def propose_observations(block: Block, paths: list[Path], measure: str | None, segment_ids: Collection[str]) -> Sample:
    """Fills in `block` from the first file. `segment_ids` are the values that the segments file holds."""
    sample = sample_of(paths[0])
    if preset := _preset(sample):
        block.set("preset", preset, "a ready-made set of the settings in docs/data.md; any can be overridden here")
        return sample

    intervals = [c for c in sample.columns if is_interval_name(c) and sample.is_number_or_blank(c)]
    intervals = intervals if len(intervals) >= 6 else []
    time = propose_time(block, sample, intervals)
    ends_with_day = bool(time) and time[-1] in (*sample.dates, sample.only_column("day", exactly=True))
    if intervals and ends_with_day and not sample.has_clock(time[0]):
        _set_wide_layout(block, "column-per-interval", measure, intervals)
        IdFinder(sample, paths, time, intervals, segment_ids).propose(block)
        return sample

    numeric = [c for c in sample.columns if c not in (*time, *sample.dates) and sample.is_number_or_blank(c)]
    readings = [c for c in numeric if measure_of(c) or not (means(c, *NOT_READINGS) or _is_site_id(sample, c))]
    by_measure: ByMeasure = {m: [c for c in readings if measure_of(c) == m] for m in MEASURES}
    if time and _is_column_per_segment(sample, time, readings, by_measure):
        measure = measure or next((m for m in MEASURES if by_measure[m]), None)
        readings = by_measure.get(measure or "") or readings
        _set_wide_layout(block, "column-per-segment", measure, readings)
        sites = [c for c in sample.columns if c not in readings and _is_site_id(sample, c)]
        site = sorted(sites, key=id_rank, reverse=True)[:1]
        block.set("segment_id", site, "each segment is named by this id and its column")
        block.set("ignore", [c for c in sample.columns if c not in (*time, *readings, *site)])
        return sample

    used = _propose_measures(block, sample, by_measure, [c for c in readings if not id_rank(c)], measure)
    IdFinder(sample, paths, time, list(dict.fromkeys(chain(used, *by_measure.values()))), segment_ids).propose(block)
    _propose_flags(block, sample, used)
    return sample


def _is_site_id(sample: Sample, column: str) -> bool:
    """Says whether a column is named like an id, and holds text or else few numbers, each on many rows."""
    if not id_rank(column):
        return False
    return not sample.is_number(column) or len(sample.distinct(column)) <= max(len(sample.frame) / 20, 1)


def _preset(sample: Sample) -> str | None:
    first_row = ",".join(sample.columns[:6])  # PeMS files have no header
    if re.fullmatch(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d,\d+,\d+,\d+( \(2\))?,[NSEW],[A-Z]{2}", first_row):
        return "pems"
    for preset in PRESETS:
        columns = expected_columns(ObservationSource.model_validate({"preset": preset}))
        if all(sample.table.find(column) for column in columns if column != "segment_id"):
            return preset
    return None


def _is_column_per_segment(sample: Sample, time: list[str], columns: list[str], by_measure: ByMeasure) -> bool:
    if any(plain(c) in MEASURES for c in columns) or named(columns, "lane") or sum(map(bool, by_measure.values())) > 1:
        return False
    unnamed = not any(by_measure.values()) and sample.frame.duplicated(time).mean() < 0.2
    return len(named(columns, "heading")) > 1 or (len(columns) > 1 and unnamed)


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
    if not is_tidy:
        for measure, columns in decided.items():
            block.set(measure, columns, "lanes, taken together" if len(columns) > 1 else "")

    units = {m: unit for m, columns in decided.items() if (unit := unit_in(columns[0], m))}
    block.set("units", units or None, "as the columns' names say")
    if "speed" in decided and "speed" not in units:
        block.hint("units", units | {"speed": "km/h"}, "or mph; the file does not say, so outputs say `unstated`")
    if "volume" in decided and "volume" not in units and plain(decided["volume"][0]).startswith("intensi"):
        block.hint("units", units | {"volume": "vehicles/h"}, "if this is a rate; it is taken as a count")

    needed = wanted or (None if decided else next(iter(chosen), "volume"))
    if needed:
        chosen.setdefault(needed, [])
    for measure in chosen:
        if measure not in decided:
            options = by_measure[measure] or numeric or sample.columns
            guess = next(iter(by_measure[measure]), "column")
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
    if measure == "volume" and len(candidates) > 2:
        values = np.array([sample.numbers(c) for c in candidates])
        is_sum_of_others = np.isclose(2 * values, values.sum(0)).mean(1) > 0.9
        return [candidates[is_sum_of_others.argmax()]] if is_sum_of_others.any() else []
    return []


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
