"""A tidy data set, its project, and the rows on which everyone is scored. docs/benchmarks.md describes the folder."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from traffic_tfm import Project
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans, cut_spans
from traffic_tfm.panel.windows import Level

RESULTS = Path(".bench")
FILES = {"segments": "segments.geojson", "links": "edges.csv", "weather": "weather.csv"}
SPAN_STRIDE = 13  # shares no factor with a day, so the origins go round the clock


@dataclass(frozen=True)
class Rows:
    """A forecast for each origin (a step of the panel) and segment, taken side by side."""

    origins: Tensor
    segments: Tensor

    def split(self, size: int) -> "list[Rows]":
        return [Rows(*part) for part in zip(self.origins.split(size), self.segments.split(size), strict=True)]


@dataclass(frozen=True)
class DataSet:
    folder: Path

    @classmethod
    def under(cls, folder: Path) -> "list[DataSet]":
        return [cls(path.parent) for path in sorted(folder.rglob("dataset.json"))]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def results(self) -> Path:
        return RESULTS / self.name

    @cached_property
    def about(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "dataset.json").read_text()))

    @property
    def split(self) -> dict[str, Any]:
        return {name: self.about[name] for name in ("train_end", "validation_end")}

    def project(self, name: str = "project", **changes: Any) -> Project:
        """Made and ingested on first use. `changes` replace arguments of `Project.init`."""
        if (self.results / name / "traffic.toml").exists():
            return Project(self.results / name)
        files = {kind: self.folder / file for kind, file in FILES.items() if (self.folder / file).exists()}
        settings = {key: value for key, value in self.about.items() if key not in self.split}
        given = {"observations": self.folder / "observations.parquet"} | files | settings | changes
        folder = Project.init(self.results / name, **given).folder
        if "weather" in files:  # the observed weather stands in for forecasts, which docs/benchmarks.md says
            settings_file = folder / "traffic.toml"
            settings_file.write_text("future_weather = true\n" + settings_file.read_text("utf-8"), "utf-8")
        project = Project(folder)
        project.ingest()
        return project

    @cached_property
    def panel(self) -> Panel:
        project = self.project()
        return load_panel(project.workspace.history(project.config.task()))

    @cached_property
    def spans(self) -> Spans:
        return cut_spans(self.panel, *map(pd.Timestamp, self.split.values()))

    @cached_property
    def level(self) -> Level:
        return Level.of(self.panel.values[self.spans.start : self.spans.train_end])

    def probe(self) -> Rows:
        draws = pd.read_csv(self.folder / "probe.csv", dtype=str)
        origins = [self.panel.step_at(origin) for origin in pd.to_datetime(draws["origin"])]
        segments = pd.Index(self.panel.segment_ids).get_indexer(pd.Index(draws["segment_id"]))
        return Rows(torch.tensor(origins), torch.tensor(segments))

    def span(self, stride: int = SPAN_STRIDE) -> Rows:
        """Every segment, from every `stride`-th origin of the test span."""
        origins = torch.arange(self.spans.validation_end, self.spans.end - self.panel.task.horizon + 1, stride)
        return Rows(*torch.cartesian_prod(origins, torch.arange(len(self.panel.segment_ids))).T.contiguous())

    def actual(self, rows: Rows) -> Tensor:
        """Row, lead."""
        return self.panel.values[rows.origins[:, None] + torch.arange(self.panel.task.horizon), rows.segments[:, None]]
