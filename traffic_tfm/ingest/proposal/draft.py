"""All the blocks of a traffic.toml, proposed together: the readings' ids find the segments, which find the zone."""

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
from traffic_tfm.ingest.proposal.sample import Sample, first_table
from traffic_tfm.ingest.readings import zones
from traffic_tfm.panel.days import country_code
from traffic_tfm.task import HOUR_S, MEASURES, check_step, format_duration, parse_duration


@dataclass(frozen=True)
class Given:
    patterns: dict[str, Sequence[str | Path]]  # by kind of source
    measure: str | None
    timezone: str | None
    country: str | None
    step: str | None
    horizon: str | None
    stamps: str | None


@dataclass
class Draft:
    folder: Path
    given: Given
    zone: str | None
    top: Block = field(default_factory=lambda: Block(""))
    sources: list[Block] = field(default_factory=list)
    tasks: list[Block] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    segment_zones: dict[str, str] = field(default_factory=dict)

    def fill(self) -> None:
        networks = [(block, paths, self._features(paths[0])) for block, paths in self._blocks("segments", LOCATED)]
        samples = [Sample(features.table) for _, _, features in networks]
        known = {value for sample in samples for column in sample.columns[:200] for value in sample.distinct(column)}
        observed = [self._observations(block, paths, known) for block, paths in self._blocks("observations")]
        observed = _merged(observed)
        self.sources += [block for block, _, _ in observed]
        for block, paths, _ in observed:
            self._propose_zones(block, paths, samples)
        steps = [self._find_step(block, paths) for block, paths, _ in observed]
        step_s = next(filter(None, steps), None) or (parse_duration(self.given.step) if self.given.step else None)
        ids = {str(i) for block, paths, _ in observed for i in self._rows(block, paths, step_s)["segment_id"].unique()}

        for (block, paths, features), sample in zip(networks, samples, strict=True):
            context.propose_segment_id(block, sample, ids)
            if features.shapes is None and not context.propose_geometry(block, sample):
                block.hint("latitude", "column", "with longitude; no geometry was found, so there is no map")
            self._add_network(block, paths, sample)
        for block, paths, sample in observed:
            self._embedded(block, paths, sample, has_network=bool(networks))
        self._other_sources()
        presets = [source for block, _, _ in observed if (source := _source(block)) and source.preset]
        self._settle_top(step_s, next((source.timezone for source in presets if source.timezone), None))
        measures = [measure for block, paths, _ in observed for measure in self._show(block, paths, step_s)]
        self._add_tasks([m for m in MEASURES if m in measures], step_s or HOUR_S)

    def _observations(self, block: Block, paths: list[Path], known: set[str]) -> tuple[Block, list[Path], Sample]:
        groups = kinds.by_header(paths)
        sample = propose_observations(block, groups[0], self.given.measure, known)
        block.set("stamps", self.given.stamps)
        source = _source(block)
        others = kinds.misfits(groups, source) if source else []
        if others:
            block.set("exclude", [path.name for path in others], "these lack the readings' columns")
            self.findings.append(
                f"Left out, as they lack the columns of {groups[0][0].name}: {some((p.name for p in others), 10)}. "
                "To use one, name it with --segments, --weather, --calendars, --events or another --observations."
            )
        return block, [path for group in groups for path in group if path not in others], sample

    def _propose_zones(self, block: Block, paths: list[Path], networks: list[Sample]) -> None:
        """Sets `timezone_per_segment` for an NPMRDS download whose segments do not all share the project's clock."""
        if not zones.may_span_zones(ObservationSource.model_validate(block.settings | block.guesses)):
            return
        by_segment: dict[str, str] = {}
        for network in networks:
            by_segment |= zones.zones_in_table(network.table)
        by_segment |= zones.zones_in_downloads(paths)
        self.segment_zones |= by_segment
        names = sorted(set(by_segment.values()))
        clocks = {zones.utc_offsets(name) for name in [*names, self.zone] if name}
        if not names:
            block.hint("timezone_per_segment", True, "if the download spans time zones; needs TMC_Identification.csv")
        elif len(clocks) > 1:
            block.set("timezone_per_segment", True, f"stamps are each segment's local time: {some(names)}")

    def _blocks(self, kind: str, suffixes: set[str] = files.TABLES) -> list[tuple[Block, list[Path]]]:
        """A block for each path. Inside the project a path is kept relative, so that the folder can move."""
        everything = [str(path) for paths in self.given.patterns.values() for path in paths]
        blocks = []
        for pattern in map(str, self.given.patterns[kind]):
            paths = files.without_others(
                files.find_files(Path.cwd(), [pattern], suffixes), Path.cwd(), set(everything) - {pattern}, self.folder
            )
            place = Path(pattern).expanduser().resolve()
            if paths or place.is_dir():
                block = Block(kind)
                block.set(
                    "paths",
                    [place.relative_to(self.folder).as_posix() if place.is_relative_to(self.folder) else str(place)],
                )
                blocks.append((block, paths or files.find_files(Path.cwd(), [pattern], suffixes)))
        return blocks

    @staticmethod
    def _features(path: Path) -> Features:
        expected = ["latitude", "longitude", "start", "end", "segment_id", "start_latitude"]
        return open_features(path, SegmentSource(), expected)[0]

    def _find_step(self, block: Block, paths: list[Path]) -> int | None:
        """An open question seldom bears on the step, so its first answer is tried."""
        zone = self.zone or "UTC"
        try:
            self._settle_stamps(block, paths, zone)
            source = ObservationSource.model_validate(block.settings | block.guesses)
            return trial.find_step(trial.tables(paths, source), source, zone)
        except InputError as error:
            if not block.questions:
                block.report(error)
            return None

    def _settle_stamps(self, block: Block, paths: list[Path], zone: str) -> None:
        source = ObservationSource.model_validate(block.settings | block.guesses)
        try:
            stamps = trial.first_stamps(paths, source, zone)
        except DateOrderError as error:
            block.ask("date_order", "day-first", f"or month-first. {str(error).partition('. Set')[0]}")
            return
        if stamps.date_order and not source.date_order:
            block.set("date_order", stamps.date_order, "as the dates themselves show")
        if not source.stamps and stamps.ends_interval:
            block.set("stamps", "end", "they run to 24:00, or fall just before a full interval")
        elif not source.stamps:
            block.hint("stamps", "end", "if a stamp marks the end of its interval; it is taken to mark the start")

    def _rows(self, block: Block, paths: list[Path], step_s: int | None) -> pd.DataFrame:
        source = _source(block)
        if not (source and step_s):
            return pd.DataFrame(columns=["segment_id", "time"])
        config = Config.model_construct(timezone=self.zone or "UTC", step=step_s, observations=[source])
        try:
            check_step(step_s)
            return trial.first_rows(paths, source, config, self.segment_zones)
        except InputError as error:
            block.report(error)
            return pd.DataFrame(columns=["segment_id", "time"])

    def _add_network(self, block: Block, paths: list[Path], sample: Sample) -> None:
        context.propose_attributes(block, sample)
        self.sources.append(block)
        if block.questions:
            return
        try:
            segments = read_segments(paths[:1], SegmentSource.model_validate(block.settings), self.zone, Findings())
        except InputError as error:
            block.report(error)
            return
        self.findings.append(
            f"{paths[0].name}: {len(segments):,} segments, {segments.geometry.notna().sum():,} with geometry."
        )
        if not self.zone:
            self.zone = zone_of(segments)
            self.top.set("timezone", self.zone, "from the segments' position")

    def _embedded(self, observations: Block, paths: list[Path], sample: Sample, has_network: bool) -> None:
        """Geometry, weather and holidays that lie inside the traffic table."""

        def beside(kind: str, *shared: str) -> Block:
            block = Block(kind)
            for name in ("paths", *shared):
                block.set(name, observations.settings.get(name))
            return block

        source = ObservationSource.model_validate(observations.settings | observations.guesses)
        if source.preset or source.time == ["column"]:
            return
        has_ids = source.site is None and source.layout != "column-per-segment"
        if (
            has_ids
            and not has_network
            and context.propose_geometry(network := beside("segments", "segment_id"), sample)
        ):
            self._add_network(network, paths, sample)
        weather = beside("weather", "time", "date_order", "timezone", "stamps")
        if not self.given.patterns["weather"] and context.propose_weather(weather, sample, own_file=False):
            if source.site is None and source.layout == "long":
                weather.set("station", source.segment_id or "segment_id")
            self.sources.append(weather)
        if holiday := sample.one("holiday"):
            calendar = beside("calendars", "date_order", "timezone")
            calendar.set("date", source.time[0])
            calendar.set("when", holiday, "a day named on any row is a holiday throughout")
            calendar.set("name", holiday)
            calendar.enabled = len(source.time) < 3
            self.sources.append(calendar)

    def _other_sources(self) -> None:
        for block, paths in self._blocks("links"):
            context.propose_links(block, Sample(first_table(paths[0])))
            self.sources.append(block)
        for block, paths in self._blocks("weather"):
            if open_meteo_reply(paths[0]) is None:
                context.propose_weather(block, Sample(first_table(paths[0])), own_file=True)
            self.sources.append(block)
        for block, paths in self._blocks("events", LOCATED):
            if read_wzdx(paths[0]) is None:
                features = self._features(paths[0])
                context.propose_events(block, Sample(features.table), features.shapes is None)
            self.sources.append(block)
        for block, paths in self._blocks("calendars", CALENDARS):
            block.set(
                "kind", "school" if means(paths[0].name, "school") else "holiday", "holiday, school, special or working"
            )
            if files.suffix(paths[0].name) != ".ics":
                context.propose_calendar(block, Sample(first_table(paths[0])))
            self.sources.append(block)

    def _settle_top(self, step_s: int | None, preset_zone: str | None) -> None:
        top, self.zone = self.top, self.zone or preset_zone
        if not self.zone:
            top.ask(
                "timezone", "Europe/Berlin", "the roads' local time, which the files do not show; or pass --timezone"
            )
        elif "timezone" not in top.settings:
            top.set("timezone", self.zone)
        if self.given.country:
            top.set("country", country_code(self.given.country))
        else:
            top.hint("country", "DE-BE", "for public holidays, with the subdivision if there is one")
        if step_s:
            top.set("step", format_duration(step_s), "of the readings")
        else:
            top.ask("step", "15min", "the interval that one reading covers")

    def _show(self, block: Block, paths: list[Path], step_s: int | None) -> list[str]:
        """Describes the first rows as they will be stored, and returns their measures."""
        rows = self._rows(block, paths, step_s) if self.zone else pd.DataFrame()
        source = _source(block)
        if rows.empty or not source:
            return [m for m in MEASURES if m in block.settings or m == block.settings.get("measure")]
        measures: list[str] = [measure for measure in MEASURES if measure in rows and rows[measure].notna().any()]
        shown = rows.sort_index().head(3).assign(starts=lambda r: r["time"].dt.tz_convert(self.zone))
        self.findings += [
            (
                f"{len(paths):,} files of readings. The first, {paths[0].name}, has"
                if len(paths) > 1
                else f"{paths[0].name} has"
            )
            + f" the ids {some(rows['segment_id'].unique(), 3)}\n"
            f"Stamps are taken to {source.stamps or 'start'} their interval. The first rows read as:",
            shown[["segment_id", "starts", *measures]].to_string(index=False),
        ]
        return measures

    def _add_tasks(self, measures: list[str], step_s: int) -> None:
        step_s = parse_duration(self.given.step) if self.given.step else step_s
        horizon = self.given.horizon or ("1d" if step_s == HOUR_S else "1h")
        wanted = [self.given.measure] if self.given.measure else []
        for place, measure in enumerate(dict.fromkeys(wanted + measures or ["volume"])):
            block = Block("tasks", enabled=place == 0)
            for name, value in (
                ("name", measure),
                ("measure", measure),
                ("step", format_duration(step_s)),
                ("horizon", horizon),
            ):
                block.set(name, value)
            self.tasks.append(block)


def _merged(observed: list[tuple[Block, list[Path], Sample]]) -> list[tuple[Block, list[Path], Sample]]:
    """Files of one layout, with ids of their own, share a block: a setting then has to be made only once."""
    merged: dict[object, tuple[Block, list[Path], Sample]] = {}
    for block, paths, sample in observed:
        shared = {name: value for name, value in block.settings.items() if name not in ("paths", "status")}
        first, known, _ = merged.setdefault(repr((sample.columns, shared)), (block, paths, sample))
        if first is not block:
            first.settings = (
                block.settings | first.settings | {"paths": first.settings["paths"] + block.settings["paths"]}
            )
            first.comments = block.comments | first.comments
            known += paths
    return list(merged.values())


def _source(block: Block) -> ObservationSource | None:
    return None if block.questions else ObservationSource.model_validate(block.settings)
