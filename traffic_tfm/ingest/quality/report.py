"""What an ingest did, and the state of the data afterwards."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from traffic_tfm.errors import some
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.quality.coverage import Coverage, measure_coverage
from traffic_tfm.ingest.quality.page import write_page
from traffic_tfm.panel.days import school_holidays
from traffic_tfm.task import DAY_S
from traffic_tfm.workspace import Workspace

DRY_DAYS = 300


@dataclass(frozen=True)
class IngestReport:
    files_read: int
    files_unchanged: int
    added: int
    corrected: int
    findings: Findings
    changed_from: pd.Timestamp | None = None  # the oldest interval that was read
    coverage: list[Coverage] = field(default_factory=list)  # one for each measure that a task forecasts
    not_mappable: list[str] = field(default_factory=list)
    page: Path | None = None

    def lines(self) -> list[str]:
        findings = self.findings
        lines = [
            f"Files: {self.files_read:,} read, {self.files_unchanged:,} unchanged.",
            f"Rows: {self.added:,} new, {self.corrected:,} corrected.",
            f"Duplicates: {findings.identical_duplicates:,} identical, counted once; "
            f"{findings.conflicting_duplicates:,} conflicting, where the last row wins.",
            f"Rejected: {findings.rejected.total():,}"
            + "".join(f"\n  {count:>9,}  {reason}" for reason, count in findings.rejected.most_common()),
        ]
        for coverage in self.coverage:
            segments = coverage.segments
            lines += [
                f"{coverage.measure.capitalize()}: {segments['readings'].sum():,} readings on "
                f"{len(segments):,} segments, "
                f"{coverage.since:%Y-%m-%d %H:%M} to {segments['last'].max():%Y-%m-%d %H:%M} UTC.",
                f"  Coverage {segments['coverage'].mean():.1%}; {segments['gaps'].sum():,} gaps"
                + (f", the longest {segments['longest_gap_h'].max():,.1f} h." if segments["gaps"].any() else "."),
            ]
            if (first := segments["first"].min()) < coverage.since:
                lines.append(f"  Earlier readings, from {first:%Y-%m-%d}, are unchanged and not counted here.")
            for state, meaning in (
                ("silent", "silent for a day or more"),
                ("suspect", "frozen or near zero on their last day"),
            ):
                if len(dead := segments.index[segments["state"] == state]):
                    lines.append(f"  Dead sensors, {meaning}: {len(dead):,} ({some(dead)})")
        if self.not_mappable:
            lines.append(
                f"Without geometry, so forecast but not mappable: {len(self.not_mappable):,} "
                f"({some(self.not_mappable)})"
            )
        return lines + [f"Note: {note}" for note in findings.notes]

    def __str__(self) -> str:
        return "\n".join([*self.lines(), f"Report: {self.page}"] if self.page else self.lines())


def assess(workspace: Workspace, report: IngestReport) -> IngestReport:
    """Adds the coverage, and writes the page."""
    config, store = workspace.config, workspace.store
    measures = dict.fromkeys(task.measure for task in config.tasks)
    found = {
        measure: measure_coverage(store.readings, measure, config.step, report.changed_from) for measure in measures
    }
    coverage = [c for c in found.values() if c]
    notes = [f"There is no {measure} reading, though a task forecasts it." for measure, c in found.items() if not c]
    ids: pd.Index[str] = pd.Index([], dtype="str")
    if coverage:
        segments = pd.concat([c.segments for c in coverage])
        first, last, ids = segments["first"].min(), segments["last"].max(), segments.index.unique()
        notes += _weather_notes(store.weather(), first, last)
        school = school_holidays(config.country)
        has_own = (store.special_days.read()["kind"] == "school").any()
        if (
            school is not None
            and not has_own
            and not any(day in school for day in pd.date_range(end=last, periods=200).date)
        ):
            notes.append(
                f"The built-in school holidays of {config.country} end before the readings do. Add a calendar file."
            )
    kept = store.rejected.query("SELECT count(*) AS n FROM t")
    if kept is not None and (count := kept["n"][0].as_py()) > report.findings.rejected.total():
        notes.append(f"With earlier ingests, {count:,} rejections are kept. `traffic-tfm export rejected` lists them.")
    for note in notes:
        report.findings.note(note)
    mapped = store.segments.read("geometry IS NOT NULL")["segment_id"]
    report = replace(
        report,
        coverage=coverage,
        not_mappable=ids.difference(pd.Index(mapped)).tolist(),
        page=workspace.folder / "reports" / "ingest.html",
    )
    assert report.page
    write_page(report.page, report.lines(), coverage, report.not_mappable, store.rejected, config.description)
    return report


def _weather_notes(weather: pd.DataFrame, first: pd.Timestamp, last: pd.Timestamp) -> list[str]:
    rain = weather.groupby("time")["precipitation_mm"].max().dropna()
    if rain.empty:
        return ["The weather has no precipitation, which is what the model uses."] if len(weather) else []
    notes, day = [], pd.Timedelta(seconds=DAY_S)
    if rain.index[-1] < last - day:
        notes.append(
            f"Weather ends on {rain.index[-1]:%Y-%m-%d}, before the readings do. "
            "Later hours count as unknown, not as dry."
        )
    if rain.index[0] > first + day:
        notes.append(
            f"Weather starts on {rain.index[0]:%Y-%m-%d}, after the readings do. "
            "Earlier hours count as unknown, not as dry."
        )
    dry = rain.index.to_series()[rain == 0].groupby((rain > 0).cumsum())
    for _, times in dry:
        if times.iloc[-1] - times.iloc[0] >= DRY_DAYS * day and times.dt.floor("D").nunique() >= DRY_DAYS / 2:
            notes.append(
                f"Precipitation reads zero from {times.iloc[0]:%Y-%m-%d} to {times.iloc[-1]:%Y-%m-%d}. Check the gauge."
            )
    return notes
