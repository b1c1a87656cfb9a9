"""Proposes all the blocks of a traffic.toml together: the readings' ids find the segments, which find the zone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from traffic_tfm.config import DAILY_TOTALS, Config, ObservationSource, SegmentSource
from traffic_tfm.errors import InputError, some
from traffic_tfm.ingest.context.calendars import CALENDARS
from traffic_tfm.ingest.context.segments import read_segments
from traffic_tfm.ingest.context.weather import open_meteo_reply
from traffic_tfm.ingest.context.wzdx import read_wzdx
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.formats.geometry import LOCATED, open_features, zone_of
from traffic_tfm.ingest.formats.tables import Table, plain
from traffic_tfm.ingest.proposal import context, kinds, text, trial
from traffic_tfm.ingest.proposal.block import OPENING_SETTINGS, Block
from traffic_tfm.ingest.proposal.names import means
from traffic_tfm.ingest.proposal.observations import propose_observations
from traffic_tfm.ingest.proposal.sample import Sample, sample_of
from traffic_tfm.ingest.proposal.stamps import propose_time_format
from traffic_tfm.ingest.readings import zones
from traffic_tfm.ingest.readings.layouts import Layout
from traffic_tfm.ingest.readings.titles import is_template
from traffic_tfm.panel.days import country_code
from traffic_tfm.saving import full_path
from traffic_tfm.task import DAY_S, HOUR_S, MEASURES, check_step, format_duration, parse_duration

ASKED_STEP_S = 900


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


@dataclass
class Observations:
    """An [[observations]] block, its files, and their first rows."""

    block: Block
    paths: list[Path]
    sample: Sample
    tables: list[Table] = field(default_factory=list)  # the first rows again, opened with the proposed settings
    rows: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["segment_id"]))  # as they will be stored

    @property
    def source(self) -> ObservationSource:
        """The settings, with the suggested answer to each open question."""
        return ObservationSource.model_validate(self.block.answers)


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
        networks = []
        for block, paths in self._blocks("segments", LOCATED):
            with _reporting(block):
                networks.append((block, paths[0], *_located_sample(block, paths)))
        samples = [sample for _, _, sample, _ in networks]
        possible_ids = {
            value for sample in samples for column in sample.columns[:200] for value in sample.distinct(column)
        }
        observed = self._observations(possible_ids)
        for observations in observed:
            with _reporting(observations.block):
                self._propose_zones(observations, samples)
                self._propose_stamps_and_step(observations)
        if not self.step_s and self.given.step:
            self.step_s = parse_duration(self.given.step)
        zone_tried = self.zone
        for observations in observed:
            self._try(observations)

        ids = {str(name) for observations in observed for name in observations.rows["segment_id"].unique()}
        for block, path, sample, is_table in networks:
            context.propose_segment_id(block, sample, ids)
            if is_table and not context.propose_geometry(block, sample):
                block.hint("latitude", "column", "with longitude; no geometry was found, so there is no map")
            self._check_segments(block, path, sample)
        for observations in observed:
            self._add_embedded_context(observations, has_segments=bool(self.given.patterns["segments"]))
        self._add_other_context(observed)
        self._fill_top(observed)
        for observations in observed if self.zone != zone_tried else []:
            self._try(observations)
        measures = [measure for observations in observed for measure in self._preview(observations)]
        self._add_tasks([measure for measure in MEASURES if measure in measures])
        self.sources.sort(key=lambda block: block.heading != "observations")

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
                text.propose_encoding(block, paths or matches)
                blocks.append((block, paths or matches))
                self.sources.append(block)
        return blocks

    def _observations(self, possible_ids: set[str]) -> list[Observations]:
        """Fills in the [[observations]] blocks. Those with the same columns and settings become one."""
        by_layout: dict[str, Observations] = {}
        for block, paths in self._blocks("observations"):
            with _reporting(block):
                later = self._filled_in(block, paths, possible_ids)
                shared = {name: value for name, value in block.answers.items() if name not in ("paths", "status")}
                first = by_layout.setdefault(repr((later.sample.columns, shared)), later)
                if first is not later:
                    patterns = first.block.settings["paths"] + block.settings["paths"]
                    first.block.settings = block.settings | first.block.settings | {"paths": patterns}
                    first.block.comments = block.comments | first.block.comments
                    first.paths += later.paths
                    self.sources = [source for source in self.sources if source is not block]
        return list(by_layout.values())

    def _filled_in(self, block: Block, paths: list[Path], possible_ids: set[str]) -> Observations:
        """Fills in `block`, and excludes the files that hold something other than readings."""
        groups = kinds.by_header(paths, block.opening.encoding)
        text.propose_separator(block, groups[0])
        sample = propose_observations(block, groups[0], self.given.measure, possible_ids)
        block.set("stamps", self.given.stamps)
        is_unanswered = "column" in block.guesses.values()
        others = [] if is_unanswered else kinds.not_readings(groups, ObservationSource.model_validate(block.answers))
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
        if not zones.may_span_zones(observations.source):
            return
        by_segment: dict[str, str] = {}
        for network in networks:
            by_segment |= zones.zones_in_table(network.table)
        by_segment |= zones.zones_in_downloads(observations.paths, observations.source.encoding)
        self.segment_zones |= by_segment
        names = sorted(set(by_segment.values()))
        clocks = {zones.utc_offsets(name) for name in [*names, self.zone] if name}
        block = observations.block
        if not names:
            block.hint("timezone_per_segment", True, "if the download spans time zones; needs TMC_Identification.csv")
        elif len(clocks) > 1:
            block.set("timezone_per_segment", True, f"stamps are each segment's local time: {some(names)}")

    def _propose_stamps_and_step(self, observations: Observations) -> None:
        """An open question seldom bears on these, so its suggested answer is tried."""
        block, zone = observations.block, self.zone or "UTC"
        tables = observations.tables = trial.tables(observations.paths, observations.source)
        stamps = propose_time_format(block, trial.stamps(tables, observations.source), tables[0].label, zone)
        if not observations.source.stamps and stamps.ends_interval:
            block.set("stamps", "end", "they run to 24:00, or fall just before a full interval")
        elif not observations.source.stamps:
            block.hint("stamps", "end", "if a stamp marks the end of its interval; it is taken to mark the start")
        step_s = block.asking(lambda: trial.find_step(tables, observations.source, zone))
        if observations.source.layout == "row-per-vehicle" and self.given.step:
            step_s = parse_duration(self.given.step)
        self.step_s = self.step_s or step_s
        if step_s and step_s >= DAY_S:
            raise InputError(f"{tables[0].label} has a reading every {format_duration(step_s)}. {DAILY_TOTALS}")

    def _try(self, observations: Observations) -> None:
        """Reads the sample as `ingest` will. What its checks refuse becomes a question."""

        def stored_rows() -> pd.DataFrame:
            check_step(self.step_s or 0)
            source = observations.source
            config = Config.model_construct(timezone=self.zone or "UTC", step=self.step_s, observations=[source])
            return trial.stored_rows(observations.tables, config, self.segment_zones)

        if self.step_s and observations.tables and not observations.block.problems:
            with _reporting(observations.block):
                observations.rows = observations.block.asking(stored_rows)

    def _check_segments(self, block: Block, path: Path, sample: Sample) -> None:
        """Reads a [[segments]] block's file, and takes the time zone from its geometry if none is known yet."""
        context.propose_attributes(block, sample)
        try:
            segments = read_segments([path], SegmentSource.model_validate(block.answers), self.zone, Findings())
        except InputError as error:
            block.take_up(error)
            return
        placed = segments.geometry.notna().sum()
        self.remarks.append(f"{path.name}: {len(segments):,} segments, {placed:,} with geometry.")
        if not self.zone:
            self.zone = zone_of(segments)
            self.top.set("timezone", self.zone, "from the segments' position")

    def _add_embedded_context(self, observations: Observations, has_segments: bool) -> None:
        """Adds blocks for the geometry, weather and holidays that lie inside a table of readings."""
        source = observations.source
        sample = observations.sample
        if source.preset or source.time == ["column"] or is_template(source.time[0]):
            return

        def block_on_same_files(kind: str, *shared_settings: str) -> Block:
            block = Block(kind)
            for name in ("paths", "exclude", *OPENING_SETTINGS, *shared_settings):
                if name in observations.block.guesses:
                    block.ask(name, observations.block.guesses[name], "as for the readings")
                else:
                    block.set(name, observations.block.settings.get(name))
            return block

        has_ids = source.site is None and source.layout != "column-per-segment"
        segments = block_on_same_files("segments", "segment_id")
        if has_ids and not has_segments and context.propose_geometry(segments, sample):
            self.sources.append(segments)
            self._check_segments(segments, observations.paths[0], sample)
        weather = block_on_same_files("weather", "time", "time_format", "date_order", "timezone", "stamps")
        if not self.given.patterns["weather"] and context.propose_weather(weather, sample, own_file=False):
            if source.site is None and source.layout == "long":
                weather.set("station", source.segment_id or "segment_id")
            self.sources.append(weather)
        if holiday := sample.only_column("holiday"):
            calendar = block_on_same_files("calendars", "time_format", "date_order", "timezone")
            calendar.set("date", source.time[0])
            calendar.set("when", holiday, "a day named on any row is a holiday throughout")
            calendar.set("name", holiday)
            calendar.enabled = len(source.time) < 3  # `date` cannot name a year, a month and a day
            self.sources.append(calendar)

    def _add_other_context(self, observed: list[Observations]) -> None:
        for block, paths in self._blocks("links"):
            with _reporting(block):
                context.propose_links(block, _table_sample(block, paths))
        for block, paths in self._blocks("weather"):
            with _reporting(block):
                if open_meteo_reply(paths[0]) is None:
                    context.propose_weather(block, _table_sample(block, paths), own_file=True)
        for block, paths in self._blocks("events", LOCATED):
            with _reporting(block):
                if read_wzdx(paths[0]) is None:
                    context.propose_events(block, *_located_sample(block, paths))
        for block, paths in self._blocks("inputs"):
            measured = [name for each in observed for names in each.source.measure_columns.values() for name in names]
            with _reporting(block):
                context.propose_inputs(block, _table_sample(block, paths), {*MEASURES, *map(plain, measured)})
        for block, paths in self._blocks("calendars", CALENDARS):
            kind = "school" if means(paths[0].name, "school") else "holiday"
            block.set("kind", kind, "holiday, school, special or working")
            with _reporting(block):
                if files.suffix(paths[0].name) != ".ics":
                    context.propose_calendar(block, _table_sample(block, paths))

    def _fill_top(self, observed: list[Observations]) -> None:
        top = self.top
        for observations in observed:
            if observations.source.preset:
                self.zone = self.zone or observations.source.timezone
        if not self.zone:
            question = "the roads' local time, which the files do not show; or pass --timezone"
            top.ask("timezone", "Europe/Berlin", question)
        elif "timezone" not in top.settings:
            top.set("timezone", self.zone)
        if self.given.country:
            top.set("country", country_code(self.given.country))
        else:
            top.hint("country", "DE-BE", "for public holidays, with the subdivision if there is one")
        top.hint("joined_segments", {"old id": "new id"}, "joins a replaced or renamed sensor to its history")
        if not self.step_s:
            top.ask("step", format_duration(ASKED_STEP_S), "the interval that one reading covers")
        else:
            top.set("step", format_duration(self.step_s), "of the readings")

    def _preview(self, observations: Observations) -> list[str]:
        """Adds the first rows, as they will be stored, to the remarks. Returns the block's measures."""
        rows, source, paths = observations.rows, observations.source, observations.paths
        if rows.empty:
            tidy = [measure for measure in MEASURES if measure in map(plain, observations.sample.columns)]
            return [source.measure] if source.measure else [*(source.measure_columns or tidy)]
        measures: list[str] = [measure for measure in MEASURES if measure in rows and rows[measure].notna().any()]
        shown = rows.head(3).assign(starts=lambda head: head["time"].dt.tz_convert(self.zone or "UTC"))
        file = f"{len(paths):,} files of readings have" if len(paths) > 1 else f"{paths[0].name} has"
        answered = " With the suggested answers, the" if observations.block.questions else " The"
        self.remarks += [
            f"{file} the ids {some(rows['segment_id'].unique(), 3)}",
            f"Stamps are taken to {source.stamps or 'start'} their interval.{answered} first rows read as:",
            shown[["segment_id", "starts", *measures]].to_string(index=False),
        ]
        on_same_files = [block for block in self.sources if block.enabled and block.settings["paths"] == source.paths]
        named = [value for block in on_same_files for value in block.answers.values()]
        named += [column for block in on_same_files for column in block.answers.get("columns", [])]
        layout = Layout(observations.tables[0], source, self.step_s or HOUR_S, Findings())
        if unread := [column for column in layout.unread if column not in named]:
            self.remarks.append(f"No setting names these columns: {some(unread, 15)}.")
        return measures

    def _add_tasks(self, measures: list[str]) -> None:
        """Adds a task for each measure. Only the first is switched on."""
        step_s = parse_duration(self.given.step) if self.given.step else min(self.step_s or ASKED_STEP_S, HOUR_S)
        wanted = [self.given.measure] if self.given.measure else []
        for measure in dict.fromkeys(wanted + measures or ["volume"]):
            block = Block("tasks", enabled=not self.tasks)
            block.set("name", measure)
            block.set("measure", measure)
            block.set("step", format_duration(step_s))
            block.set("horizon", self.given.horizon or ("1d" if step_s == HOUR_S else "1h"))
            self.tasks.append(block)


@contextmanager
def _reporting(block: Block) -> Iterator[None]:
    """A file that cannot be read ends the work on its own block. The other blocks are still proposed."""
    try:
        yield
    except InputError as error:
        block.take_up(error)


def _table_sample(block: Block, paths: list[Path]) -> Sample:
    text.propose_separator(block, paths)
    return sample_of(block, paths)


def _located_sample(block: Block, paths: list[Path]) -> tuple[Sample, bool]:
    """Returns the first file's rows, and whether it is a plain table, whose geometry would be in its columns."""
    text.propose_separator(block, paths)
    expected = ["latitude", "longitude", "start", "end", "segment_id", "start_latitude"]
    features = block.asking(lambda: open_features(paths[0], block.opening, expected))[0]
    return Sample([features.table]), features.shapes is None
