"""What an ingest did, and the state of the data afterwards."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from traffic_tfm.config import Config
from traffic_tfm.display import Parts, Result, local_time
from traffic_tfm.errors import InputError, some
from traffic_tfm.health.sensors import Sensors
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.quality.coverage import Coverage, measure_coverage
from traffic_tfm.ingest.quality.page import write_page
from traffic_tfm.panel.days import school_holidays
from traffic_tfm.store.history import left_out
from traffic_tfm.workspace import Workspace

SHOWN_FILES = 5
DRY_DAYS = 300  # this long without precipitation suggests a broken gauge


@dataclass(frozen=True, repr=False)
class IngestReport(Result):
    files_read: int
    files_unchanged: int
    added: int
    corrected: int
    findings: Findings
    changed_from: pd.Timestamp | None = None  # the oldest interval that was read
    withdrawn: int = 0  # the earlier rows that mended files no longer have
    set_aside: dict[str, str] = field(default_factory=dict)  # the reason for each file that is not read
    errors: list[InputError] = field(default_factory=list)  # what has newly gone wrong
    coverage: list[Coverage] = field(default_factory=list)  # one for each measure that a task forecasts
    sensors: dict[str, Sensors] = field(default_factory=dict)  # by measure
    not_mappable: list[str] = field(default_factory=list)
    page: Path | None = None

    def lines(self) -> list[str]:
        findings = self.findings
        lines = [
            f"Files: {self.files_read:,} read, {self.files_unchanged:,} unchanged.",
            f"Rows: {self.added:,} new, {self.corrected:,} corrected"
            + (f", {self.withdrawn:,} withdrawn." if self.withdrawn else "."),
            f"Duplicates: {findings.identical_duplicates:,} identical, counted once; "
            f"{findings.conflicting_duplicates:,} conflicting, where the last row wins.",
            f"Rejected: {findings.rejected.total():,}"
            + "".join(f"\n  {count:>9,}  {reason}" for reason, count in findings.rejected.most_common()),
        ]
        if self.set_aside:
            lines.append(f"Set aside until they change: {len(self.set_aside):,}")
            lines += [f"  {reason}" for reason in list(self.set_aside.values())[:SHOWN_FILES]]
        for coverage in self.coverage:
            segments = coverage.segments
            lines += [
                f"{coverage.measure.capitalize()}: {segments['readings'].sum():,} readings on "
                f"{len(segments):,} segments, "
                f"{coverage.since:%Y-%m-%d %H:%M} to {segments['last'].max():%Y-%m-%d %H:%M} UTC.",
                f"  Coverage {segments['coverage'].mean():.1%}; {segments['gaps'].sum():,} gaps"
                + (f", the longest {segments['longest_gap_h'].max():,.1f} h." if segments["gaps"].any() else "."),
            ]
            first = segments["first"].min()
            if first < coverage.since:
                lines.append(f"  Earlier readings, from {first:%Y-%m-%d}, are unchanged and not counted here.")
            if sensors := self.sensors.get(coverage.measure):
                lines += [f"  {line}" for line in sensors.lines()]
            if len(coverage.wild):
                lines.append(_wild_line(coverage.wild))
        if self.not_mappable:
            lines.append(
                f"Without geometry, so forecast but not mappable: {len(self.not_mappable):,} "
                f"({some(self.not_mappable)})"
            )
        return lines + [f"Note: {note}" for note in findings.notes]

    def parts(self) -> Parts:
        return ["\n".join([*self.lines(), f"Report: {self.page}"] if self.page else self.lines())]


def _wild_line(wild: pd.DataFrame) -> str:
    examples = "; ".join(f"{row.reading:g} on {row.segment_id}, {row.day:%Y-%m-%d}" for row in wild[:3].itertuples())
    return f"  Days with a wild reading, which forecasts ignore if it stands alone: {len(wild):,} ({examples})"


def assess(workspace: Workspace, report: IngestReport) -> IngestReport:
    """Returns the report with the store's coverage added, and writes it as reports/ingest.html."""
    config, store = workspace.config, workspace.store
    findings = report.findings
    coverage = []
    for measure in dict.fromkeys(task.measure for task in config.tasks):
        if measured := measure_coverage(store.readings, measure, config.step, report.changed_from):
            coverage.append(measured)
        else:
            findings.note(f"There is no {measure} reading, though a task forecasts it.")
    sensors: dict[str, Sensors] = {}
    for task in sorted(config.select_tasks(), key=lambda task: task.step_s):
        if task.measure not in sensors and len(store.readings.summary(task.measure, longest_s=task.step_s)):
            sensors[task.measure] = workspace.sensors(task, is_exact=True)
        for note in filter(None, [left_out(store.readings, task), _strays(workspace, task.measure)]):
            findings.note(note)
    not_mappable = []
    if coverage:
        segments = pd.concat([measured.segments for measured in coverage])
        mapped = pd.Index(store.segments.read("geometry IS NOT NULL")["segment_id"])
        not_mappable = segments.index.unique().difference(mapped).tolist()
        _check_unread_segments(workspace, findings)
        _check_joined_segments(workspace, findings)
        weather = store.weather()
        _check_weather(weather, segments["first"].min(), segments["last"].max(), findings)
        _check_weather_ahead(weather, segments["last"].max(), config, findings)
        _check_school_holidays(workspace, segments["last"].max(), findings)
    counted = store.rejected.query("SELECT count(*) AS n FROM t")
    kept = 0 if counted is None else counted["n"][0].as_py()
    if kept > findings.rejected.total():
        findings.note(f"With earlier ingests, {kept:,} rejections are kept. `traffic-tfm export rejected` lists them.")
    page = workspace.folder / "reports" / "ingest.html"
    report = replace(report, coverage=coverage, sensors=sensors, not_mappable=not_mappable, page=page)
    write_page(page, report.lines(), coverage, sensors, not_mappable, store.rejected, config.description)
    return report


def _strays(workspace: Workspace, measure: str) -> str:
    readings = workspace.store.readings
    last = readings.summary(measure)["last"]
    strays = last[last >= readings.end(measure)] if len(last) else last
    if strays.empty:
        return ""
    shown = some(f"{name} at {local_time(time, workspace.config.timezone)}" for name, time in strays.items())
    return (
        f"Some readings lie long after all the others, so forecasts do not start from them: {shown}. "
        "If their dates are wrong, mend the file, or use `traffic-tfm exclude`."
    )


def _check_unread_segments(workspace: Workspace, findings: Findings) -> None:
    described = pd.Index(workspace.store.segments.query_frame("SELECT segment_id FROM t")["segment_id"])
    unread = described.difference(workspace.store.readings.summary().index)
    unread = unread.difference(list(workspace.config.joined_segments))
    if len(unread):
        findings.note(f"Segments without readings, which are not forecast: {len(unread):,} ({some(unread)}).")


def _check_school_holidays(workspace: Workspace, last: pd.Timestamp, findings: Findings) -> None:
    country = workspace.config.country
    built_in = school_holidays(country)
    if built_in is None or (workspace.store.special_days.read()["kind"] == "school").any():
        return
    if not any(day in built_in for day in pd.date_range(end=last, periods=200).date):
        findings.note(f"The built-in school holidays of {country} end before the readings do. Add a calendar file.")


def _check_joined_segments(workspace: Workspace, findings: Findings) -> None:
    readings = workspace.store.readings
    stored_ids = readings.first_and_last.at(readings.sequence())["segment_id"]
    if unknown := sorted(set(workspace.config.joined_segments) - set(stored_ids)):
        findings.note(f"These old ids under joined_segments have no readings. Check their spelling: {some(unknown)}.")


def _check_weather_ahead(weather: pd.DataFrame, last: pd.Timestamp, config: Config, findings: Findings) -> None:
    is_decided = config.future_weather is not None or config.open_meteo or weather["issued"].notna().any()
    if not is_decided and (weather["time"] > last + pd.Timedelta(hours=2)).any():
        findings.note(
            "The weather goes on after the readings, but is taken as observed, so the model sees none ahead. "
            "If you will have weather forecasts whenever you forecast, set future_weather = true."
        )


def _check_weather(weather: pd.DataFrame, first: pd.Timestamp, last: pd.Timestamp, findings: Findings) -> None:
    """Notes where precipitation does not cover the readings, which run from `first` to `last`, or looks broken."""
    rain = weather.groupby("time")["precipitation_mm"].max().dropna()
    if rain.empty:
        if len(weather):
            findings.note("The weather has no precipitation, which is what the model uses.")
        return
    day = pd.Timedelta(days=1)
    if rain.index[-1] < last - day:
        findings.note(
            f"Weather ends on {rain.index[-1]:%Y-%m-%d}, before the readings do. "
            "Later hours count as unknown, not as dry."
        )
    if rain.index[0] > first + day:
        findings.note(
            f"Weather starts on {rain.index[0]:%Y-%m-%d}, after the readings do. "
            "Earlier hours count as unknown, not as dry."
        )
    dry_spells = rain.index.to_series()[rain == 0].groupby((rain > 0).cumsum())
    for _, times in dry_spells:
        start, end = times.iloc[0], times.iloc[-1]
        if end - start >= DRY_DAYS * day and times.dt.floor("D").nunique() >= DRY_DAYS / 2:
            findings.note(f"Precipitation reads zero from {start:%Y-%m-%d} to {end:%Y-%m-%d}. Check the gauge.")
