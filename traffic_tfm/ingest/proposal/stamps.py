"""Proposes `time`, the column or columns that stamp a row, and `time_format`."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from traffic_tfm import clock
from traffic_tfm.config import DateOrder
from traffic_tfm.errors import InputError, some
from traffic_tfm.ingest.formats.dates import FORMATS, has_consecutive_days, with_formats
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.ingest.formats.times import Stamps, parse_stamps
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.names import means, measure_of, named
from traffic_tfm.ingest.proposal.sample import Sample
from traffic_tfm.presets import PRESETS
from traffic_tfm.task import DAY_S

CLOCK = r"(?i)(1899-12-3. )?\d{1,2}:\d\d.{0,14}"


def propose_time(block: Block, sample: Sample, other_uses: Collection[str | None] = ()) -> list[str]:
    """Sets or asks for `time`, and returns its columns. The columns in `other_uses` are not considered."""
    dates = [c for c in sample.dates if c not in other_uses]
    most_distinct = max((len(sample.distinct(c)) for c in dates), default=0)
    best = [c for c in dates if plain(c) == "time"] or [
        c for c in dates if len(sample.distinct(c)) >= 0.9 * most_distinct
    ]
    best = named(best, "start") or best
    best = named(best, "utc") or best
    time = best[:1]
    if not all(sample.distinct(c).equals(sample.distinct(best[0])) for c in best):
        block.ask("time", best[0], f"which of these stamps the row? {some(best)}")
        return time
    parts = [sample.only_column(part, exactly=True) for part in ("year", "month", "day")]
    if not time and all(parts):
        time = [part for part in parts if part]
    if not time:
        block.ask("time", "column", f'the date and time, or ["date", "hour"], from: {some(sample.columns, 15)}')
        return []
    if len(time) > 1 or not sample.has_clock(time[0]):
        time += _clock_columns(sample, [c for c in sample.columns[:200] if c not in (*time, *other_uses)])
    if [plain(c) for c in time] != ["time"]:
        block.set("time", time)
    if any(means(c, "utc") for c in time):
        block.set("timezone", "UTC", "of these stamps, as their column's name says")
    if means(time[-1], "end"):
        block.set("stamps", "end", "as the column's name says")
    return time


def _clock_columns(sample: Sample, columns: list[str]) -> list[str]:
    """Returns the column of the clock or the hour, and then those of the minute and of AM and PM, if there are any."""
    varying = [c for c in columns if len(sample.distinct(c)) > 1]
    clocks = [c for c in varying if sample.looks_like(c, CLOCK)]
    hours = [
        c for c in named(varying, "hour") if not measure_of(c) and sample.looks_like(c, r"\d{1,4}|\d\d?\s*-\s*\d\d?")
    ]
    candidates = clocks or hours
    minutes = named(varying, "minute", exactly=True) if not clocks else []
    halves = [c for c in columns if sample.looks_like(c, r"(?i)[ap]\.?m\.?")]
    return [*(named(candidates, "start") or candidates)[:1], *minutes[:1], *halves[:1]] if candidates else []


def propose_time_format(block: Block, texts: "pd.Index[str]", where: str, zone: str, regular: bool = True) -> Stamps:
    """Sets `time_format` from distinct stamps, and returns them parsed. Where their order is open, it is asked."""
    preset_order = PRESETS.get(block.settings.get("preset", ""), {}).get("date_order")
    if not preset_order and (order := _order_of_short_years(texts, regular)):
        block.ask("date_order", order, f"or another order: {texts[0]!r} could begin with its year, day or month")
    stamps = block.asking(
        lambda: parse_stamps(texts, zone, where, block.guesses.get("date_order", preset_order), regular=regular)
    )
    if "date_order" in block.guesses:
        return stamps
    is_typed = "separator" not in block.settings  # and so its stamps may have no spelling at all
    time_format = None if is_typed else _format_of(texts, stamps)
    block.set("time_format", time_format)
    if not time_format:
        block.set("date_order", stamps.date_order, "as the dates themselves show")
    return stamps


def _order_of_short_years(texts: "pd.Index[str]", regular: bool) -> DateOrder | None:
    """Where dates such as 25/05/13 could as well start with their year, returns the order that is the most recent."""
    if not texts.str.match(r"\d\d[-/.]\d\d?[-/.]\d\d\b").any():
        return None
    latest: dict[DateOrder, float] = {}
    consecutive = 0
    for order in ("day-first", "month-first", "year-first"):
        with suppress(InputError):
            wall = parse_stamps(texts, "UTC", "", order).wall
            consecutive += has_consecutive_days(wall)
            latest[order] = np.nanmax(wall, initial=0)
    latest = {order: second for order, second in latest.items() if second < clock.now().timestamp() + 400 * DAY_S}
    if "year-first" not in latest or (regular and consecutive == 1):
        return None
    order = max(latest, key=lambda order: (latest[order] < clock.now().timestamp(), latest[order]))
    return None if order != "year-first" and texts.str.match(r"\d\d\.").any() else order  # dots mean day-first


def _format_of(texts: "pd.Index[str]", stamps: Stamps) -> str | None:
    """Returns a format that gives the same times as `stamps`, or None, as for Unix times or French months."""
    is_example = ~np.isnan(stamps.wall) & ~(bool(stamps.date_order) & texts.str.match(r"\d{4}\D"))
    for example in texts[is_example].sort_values(key=lambda index: -index.str.len())[:1]:
        pattern = re.sub(r"(:\d\d(?:\.\d+)? ?)(Z|[-+]\d\d:?\d\d)$", r"\1%z", example)
        pattern, halves = re.subn(r"(?i)[ap]m$", "%p", pattern)
        between = re.split(r"\d+|[A-Za-z]{3,}", pattern)
        for date in FORMATS[stamps.date_order]:
            fields = [*date.split(), "%I" if halves else "%H", "%M", "%S", "%f"][: len(between) - 1]
            time_format = "".join(text + field for text, field in zip(between, [*fields, ""], strict=False))
            seconds = with_formats(texts, [time_format])
            agrees = seconds == stamps.wall - np.nan_to_num(stamps.offset)
            if agrees.any() and (agrees | np.isnan(seconds)).all():
                return time_format
    return None
