"""Proposes `time`: the column, or columns, that stamp a row."""

from collections.abc import Collection

from traffic_tfm.errors import some
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.names import means, measure_of, named
from traffic_tfm.ingest.proposal.sample import Sample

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
