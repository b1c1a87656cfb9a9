"""Proposes all the blocks of a traffic.toml together: the readings' ids find the segments, which find the zone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from traffic_tfm.config import Config, ObservationSource, SegmentSource
from traffic_tfm.errors import InputError, some
from traffic_tfm.ingest.context.calendars import CALENDARS
from traffic_tfm.ingest.context.segments import read_segments
from traffic_tfm.ingest.context.weather import open_meteo_reply
from traffic_tfm.ingest.context.wzdx import read_wzdx
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.formats.geometry import LOCATED, Features, open_features, zone_of
from traffic_tfm.ingest.formats.times import DateOrderError
from traffic_tfm.ingest.proposal import context, kinds, trial
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.names import means
from traffic_tfm.ingest.proposal.observations import propose_observations
from traffic_tfm.ingest.proposal.sample import Sample, sample_of
from traffic_tfm.ingest.readings import zones
from traffic_tfm.panel.days import country_code
from traffic_tfm.saving import full_path
from traffic_tfm.task import HOUR_S, MEASURES, check_step, format_duration, parse_duration


@dataclass(frozen=True)
class Given:
    """The options of `init`."""

    patterns: dict[str, Sequence[str | Path]]  # by kind of source
    measure: str | None
    timezone: str | None
    country: str | None
    step: str | None
    horizon: str | None
    stamps: str | None


@dataclass(frozen=True)
class Observations:
    """An [[observations]] block, its files, and the first rows of the first file."""

    block: Block
    paths: list[Path]
    sample: Sample

    def settled_source(self) -> ObservationSource | None:
        """Returns the settings, or None while a question is open."""
        return None if self.block.questions else self.guessed_source()

    def guessed_source(self) -> ObservationSource:
        """Returns the settings, with the suggested answer to each open question."""
        return ObservationSource.model_validate(self.block.settings | self.block.guesses)


@dataclass
class Draft:
    """Call `fill`, and then render `top`, `sources` and `tasks`."""

    folder: Path
    given: Given
    zone: str | None
    step_s: int | None = None
    segment_zones: dict[str, str] = field(default_factory=dict)
    top: Block = field(default_factory=lambda: Block(""))
    sources: list[Block] = field(default_factory=list)
    tasks: list[Block] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # printed below the settings

    def fill(self) -> None:
        networks = [(block, paths[0], _first_features(paths[0])) for block, paths in self._blocks("segments", LOCATED)]
        samples = [Sample(features.table) for _, _, features in networks]
        possible_ids = {
            value for sample in samples for column in sample.columns[:200] for value in sample.distinct(column)
        }
        observed = [self._observations(block, paths, possible_ids) for block, paths in self._blocks("observations")]
        observed = _merged(observed)
        for observations in observed:
            self.sources.append(observations.block)
            self._propose_zones(observations, samples)
            step_s = self._find_step(observations)
            self.step_s = self.step_s or step_s
        if not self.step_s and self.given.step:
            self.step_s = parse_duration(self.given.step)

        ids = {str(name) for observations in observed for name in self._first_rows(observations)["segment_id"].unique()}
        for (block, path, features), sample in zip(networks, samples, strict=True):
            context.propose_segment_id(block, sample, ids)
            if features.shapes is None and not context.propose_geometry(block, sample):
                block.hint("latitude", "column", "with longitude; no geometry was found, so there is no map")
            self._add_segments(block, path, sample)
        for observations in observed:
            self._add_embedded_context(observations, has_segments=bool(networks))
        self._add_other_context()
        self._fill_top(observed)
        measures = [measure for observations in observed for measure in self._preview(observations)]
        self._add_tasks([measure for measure in MEASURES if measure in measures])

    def _blocks(self, kind: str, suffixes: set[str] = files.TABLES) -> list[tuple[Block, list[Path]]]:
        """Starts a block for each path given for `kind`, and lists its files."""
        all_patterns = {str(pattern) for patterns in self.given.patterns.values() for pattern in patterns}
        blocks = []
        for pattern in map(str, self.given.patterns[kind]):
            matches = files.find_files(Path.cwd(), [pattern], suffixes)
            paths = files.without_others(matches, Path.cwd(), all_patterns - {pattern}, self.folder)
            place = full_path(Path(pattern))
            if paths or place.is_dir():
                # Inside the project a path is kept relative, so that the folder can move.
                written = place.relative_to(self.folder).as_posix() if place.is_relative_to(self.folder) else str(place)
                block = Block(kind)
                block.set("paths", [written])
                blocks.append((block, paths or matches))
        return blocks

    def _observations(self, block: Block, paths: list[Path], possible_ids: set[str]) -> Observations:
        """Fills in `block`, and excludes the files that hold something other than readings."""
        groups = kinds.by_header(paths)
        sample = propose_observations(block, groups[0], self.given.measure, possible_ids)
        block.set("stamps", self.given.stamps)
        others = [] if block.questions else kinds.not_readings(groups, ObservationSource.model_validate(block.settings))
        if others:
            names = [path.name for path in others]
            block.set("exclude", names, "these lack the readings' columns")
            self.remarks.append(
                f"Left out, as they lack the columns of {groups[0][0].name}: {some(names, 10)}. "
                "To use one, name it with --segments, --weather, --calendars, --events or another --observations."
            )
        return Observations(block, [path for group in groups for path in group if path not in others], sample)

    def _propose_zones(self, observations: Observations, networks: list[Sample]) -> None:
        """Sets `timezone_per_segment` for an NPMRDS download whose segments do not all share the project's clock."""
        if not zones.may_span_zones(observations.guessed_source()):
            return
        by_segment: dict[str, str] = {}
        for network in networks:
            by_segment |= zones.zones_in_table(network.table)
        by_segment |= zones.zones_in_downloads(observations.paths)
        self.segment_zones |= by_segment
        names = sorted(set(by_segment.values()))
        clocks = {zones.utc_offsets(name) for name in [*names, self.zone] if name}
        block = observations.block
        if not names:
            block.hint("timezone_per_segment", True, "if the download spans time zones; needs TMC_Identification.csv")
        elif len(clocks) > 1:
            block.set("timezone_per_segment", True, f"stamps are each segment's local time: {some(names)}")

    def _find_step(self, observations: Observations) -> int | None:
        """An open question seldom bears on the step, so its suggested answer is tried."""
        zone = self.zone or "UTC"
        try:
            _propose_stamp_settings(observations, zone)
            source = observations.guessed_source()
            return trial.find_step(trial.tables(observations.paths, source), source, zone)
        except InputError as error:
            if not observations.block.questions:
                observations.block.report(error)
            return None

    def _first_rows(self, observations: Observations) -> pd.DataFrame:
        """Returns the first rows as they will be stored, or none while something is open. An error is reported."""
        source = observations.settled_source()
        if source and self.step_s:
            config = Config.model_construct(timezone=self.zone or "UTC", step=self.step_s, observations=[source])
            try:
                check_step(self.step_s)
                return trial.first_rows(observations.paths, source, config, self.segment_zones)
            except InputError as error:
                observations.block.report(error)
        return pd.DataFrame(columns=["segment_id", "time"])

    def _add_segments(self, block: Block, path: Path, sample: Sample) -> None:
        """Adds a [[segments]] block, and takes the time zone from its geometry if none is known yet."""
        context.propose_attributes(block, sample)
        self.sources.append(block)
        if block.questions:
            return
        try:
            segments = read_segments([path], SegmentSource.model_validate(block.settings), self.zone, Findings())
        except InputError as error:
            block.report(error)
            return
        placed = segments.geometry.notna().sum()
        self.remarks.append(f"{path.name}: {len(segments):,} segments, {placed:,} with geometry.")
        if not self.zone:
            self.zone = zone_of(segments)
            self.top.set("timezone", self.zone, "from the segments' position")

    def _add_embedded_context(self, observations: Observations, has_segments: bool) -> None:
        """Adds blocks for the geometry, weather and holidays that lie inside a table of readings."""
        source = observations.guessed_source()
        sample = observations.sample
        if source.preset or source.time == ["column"]:
            return

        def block_on_same_files(kind: str, *shared_settings: str) -> Block:
            block = Block(kind)
            for name in ("paths", *shared_settings):
                block.set(name, observations.block.settings.get(name))
            return block

        has_ids = source.site is None and source.layout != "column-per-segment"
        segments = block_on_same_files("segments", "segment_id")
        if has_ids and not has_segments and context.propose_geometry(segments, sample):
            self._add_segments(segments, observations.paths[0], sample)
        weather = block_on_same_files("weather", "time", "date_order", "timezone", "stamps")
        if not self.given.patterns["weather"] and context.propose_weather(weather, sample, own_file=False):
            if source.site is None and source.layout == "long":
                weather.set("station", source.segment_id or "segment_id")
            self.sources.append(weather)
        if holiday := sample.only_column("holiday"):
            calendar = block_on_same_files("calendars", "date_order", "timezone")
            calendar.set("date", source.time[0])
            calendar.set("when", holiday, "a day named on any row is a holiday throughout")
            calendar.set("name", holiday)
            calendar.enabled = len(source.time) < 3  # `date` cannot name a year, a month and a day
            self.sources.append(calendar)

    def _add_other_context(self) -> None:
        for block, paths in self._blocks("links"):
            context.propose_links(block, sample_of(paths[0]))
            self.sources.append(block)
        for block, paths in self._blocks("weather"):
            if open_meteo_reply(paths[0]) is None:
                context.propose_weather(block, sample_of(paths[0]), own_file=True)
            self.sources.append(block)
        for block, paths in self._blocks("events", LOCATED):
            if read_wzdx(paths[0]) is None:
                features = _first_features(paths[0])
                context.propose_events(block, Sample(features.table), is_table=features.shapes is None)
            self.sources.append(block)
        for block, paths in self._blocks("calendars", CALENDARS):
            kind = "school" if means(paths[0].name, "school") else "holiday"
            block.set("kind", kind, "holiday, school, special or working")
            if files.suffix(paths[0].name) != ".ics":
                context.propose_calendar(block, sample_of(paths[0]))
            self.sources.append(block)

    def _fill_top(self, observed: list[Observations]) -> None:
        top = self.top
        for observations in observed:
            source = observations.settled_source()
            if source and source.preset:
                self.zone = self.zone or source.timezone
        if not self.zone:
            question = "the roads' local time, which the files do not show; or pass --timezone"
            top.ask("timezone", "Europe/Berlin", question)
        elif "timezone" not in top.settings:
            top.set("timezone", self.zone)
        if self.given.country:
            top.set("country", country_code(self.given.country))
        else:
            top.hint("country", "DE-BE", "for public holidays, with the subdivision if there is one")
        if self.step_s:
            top.set("step", format_duration(self.step_s), "of the readings")
        else:
            top.ask("step", "15min", "the interval that one reading covers")

    def _preview(self, observations: Observations) -> list[str]:
        """Adds the first rows, as they will be stored, to the remarks. Returns the block's measures."""
        rows = self._first_rows(observations) if self.zone else pd.DataFrame()
        source = observations.settled_source()
        if rows.empty or not source:
            settings = observations.block.settings
            return [measure for measure in MEASURES if measure in settings or measure == settings.get("measure")]
        measures: list[str] = [measure for measure in MEASURES if measure in rows and rows[measure].notna().any()]
        shown = rows.sort_index().head(3)
        shown["starts"] = shown["time"].dt.tz_convert(self.zone)
        paths = observations.paths
        file = f"{len(paths):,} files of readings. The first, {paths[0].name}," if len(paths) > 1 else paths[0].name
        self.remarks += [
            f"{file} has the ids {some(rows['segment_id'].unique(), 3)}",
            f"Stamps are taken to {source.stamps or 'start'} their interval. The first rows read as:",
            shown[["segment_id", "starts", *measures]].to_string(index=False),
        ]
        return measures

    def _add_tasks(self, measures: list[str]) -> None:
        """Adds a task for each measure. Only the first is switched on."""
        step_s = parse_duration(self.given.step) if self.given.step else self.step_s or HOUR_S
        wanted = [self.given.measure] if self.given.measure else []
        for measure in dict.fromkeys(wanted + measures or ["volume"]):
            block = Block("tasks", enabled=not self.tasks)
            block.set("name", measure)
            block.set("measure", measure)
            block.set("step", format_duration(step_s))
            block.set("horizon", self.given.horizon or ("1d" if step_s == HOUR_S else "1h"))
            self.tasks.append(block)


def _first_features(path: Path) -> Features:
    expected = ["latitude", "longitude", "start", "end", "segment_id", "start_latitude"]
    return open_features(path, SegmentSource(), expected)[0]


def _propose_stamp_settings(observations: Observations, zone: str) -> None:
    """Proposes `date_order` and `stamps` from the stamps themselves."""
    block = observations.block
    source = observations.guessed_source()
    try:
        stamps = trial.first_stamps(observations.paths, source, zone)
    except DateOrderError as error:
        block.ask("date_order", "day-first", f"or month-first. {str(error).partition('. Set')[0]}")
        return
    if stamps.date_order and not source.date_order:
        block.set("date_order", stamps.date_order, "as the dates themselves show")
    if not source.stamps and stamps.ends_interval:
        block.set("stamps", "end", "they run to 24:00, or fall just before a full interval")
    elif not source.stamps:
        block.hint("stamps", "end", "if a stamp marks the end of its interval; it is taken to mark the start")


def _merged(observed: list[Observations]) -> list[Observations]:
    """Joins blocks with the same columns and settings, so that a setting has to be made only once."""
    by_layout: dict[str, Observations] = {}
    for later in observed:
        shared = {name: value for name, value in later.block.settings.items() if name not in ("paths", "status")}
        first = by_layout.setdefault(repr((later.sample.columns, shared)), later)
        if first is not later:
            patterns = first.block.settings["paths"] + later.block.settings["paths"]
            first.block.settings = later.block.settings | first.block.settings | {"paths": patterns}
            first.block.comments = later.block.comments | first.block.comments
            first.paths.extend(later.paths)
    return list(by_layout.values())
