"""The segments and a run as the API keeps them: encoded once, so that a reply is a few slices of bytes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from traffic_tfm import NotFoundError, Run, outputs
from traffic_tfm.errors import some
from traffic_tfm.task import Task

from . import schemas

CHUNK_SEGMENTS = 200  # are encoded together, when one of them is first asked for


@dataclass(frozen=True)
class EncodedSegments:
    frame: gpd.GeoDataFrame

    @cached_property
    def shapes(self) -> dict[str, str]:
        return outputs.geojson_shapes(self.frame)

    @cached_property
    def attributes(self) -> pd.DataFrame:
        return pd.DataFrame(self.frame.drop(columns="geometry"))

    @cached_property
    def geojson(self) -> bytes:
        return outputs.to_geojson(self.attributes, self.shapes)

    def check(self, segment_ids: Sequence[str]) -> None:
        unknown = [name for name in segment_ids if name not in self.shapes]
        if unknown:
            raise NotFoundError(f"There is no segment {some(map(repr, unknown))}. GET /v1/segments lists the ids.")

    def within(self, bbox: str) -> list[str]:
        positions = self.frame.sindex.query(shapely.box(*schemas.parse_bbox(bbox)), "intersects")
        return list(self.frame["segment_id"].iloc[np.sort(positions)])


class EncodedRun:
    def __init__(self, run: Run, task: Task) -> None:
        self.run = run
        self.task = task
        self.steps = run.steps
        self.places = {name: place for place, name in enumerate(run.rows["segment_id"][:: self.steps].tolist())}
        header = schemas.RunHeader(**vars(run.info), age_s=0, stale=False)
        # The object is left open: each reply adds the age, which changes, and its other fields.
        self._header = header.model_dump_json(exclude={"age_s", "stale"}).removesuffix("}")
        self._origin = run.info.origin.isoformat()
        self._chunks: dict[int, list[bytes]] = {}

    def is_encoded(self, segment_id: str) -> bool:
        return segment_id in self.places and self.places[segment_id] // CHUNK_SEGMENTS in self._chunks

    def _encoded(self, place: int) -> bytes:
        """A segment's rows as JSON objects, joined by commas."""
        chunk, within = divmod(place, CHUNK_SEGMENTS)
        if chunk not in self._chunks:
            steps = self.steps
            size = CHUNK_SEGMENTS * steps
            lines = outputs.to_json(self.run.rows[chunk * size : (chunk + 1) * size], lines=True).encode().splitlines()
            self._chunks[chunk] = [b",".join(lines[first : first + steps]) for first in range(0, len(lines), steps)]
        return self._chunks[chunk][within]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows, with what a GIS styles them by."""
        return self.run.rows.assign(
            time_end=self.run.rows["time"] + pd.Timedelta(seconds=self.task.step_s),
            weekly_profile=self.run.usual_levels["weekly_profile"],
            usual=self.run.usual_levels["usual"],
            closed=self.run.closed,
        )

    @cached_property
    def columns(self) -> bytes:
        """JSON fields with flat arrays, by segment and then by step."""
        rows = self.table
        numbers = {
            "forecast": rows["q50"],
            "usual": rows["usual"],
            "closed": pd.Series(rows.index[rows["closed"]]),
        }
        first = rows[:: self.steps]
        # These two reasons hold for single steps. The page marks a segment if any of its days is unseen.
        degraded = first["degraded"].str.replace(",?(closed|unseen_day)", "", regex=True)
        is_unseen = first["segment_id"].isin(rows["segment_id"][rows["degraded"].str.contains("unseen_day")].unique())
        texts = {
            "ids": first["segment_id"],
            "degraded": degraded.mask(is_unseen, (degraded + ",unseen_day").str.lstrip(",")),
        }
        fields = [f'"{name}":{values.to_json(orient="records")}' for name, values in (numbers | texts).items()]
        return ",".join([*fields, f'"steps":{self.steps},"step_s":{self.task.step_s}']).encode()

    def find(self, segment_ids: Sequence[str]) -> list[int]:
        unknown = [name for name in segment_ids if name not in self.places]
        if unknown:
            raise NotFoundError(
                f"This run has no segment {some(map(repr, unknown))}. GET /v1/segments lists the ids. A task lacks "
                "those that are excluded, or that count at a longer interval than its step."
            )
        return [self.places[name] for name in dict.fromkeys(segment_ids)]

    def rows(self, places: Sequence[int] | None) -> pd.DataFrame:
        if places is None:
            return self.run.rows
        first_rows = np.array(places, int) * self.steps
        return self.run.rows.take((first_rows[:, None] + np.arange(self.steps)).ravel())

    def headers(self) -> dict[str, str]:
        return {
            "Forecast-Origin": self._origin,
            "Forecast-Model-Version": self.run.info.model_version,
            "Forecast-Age-Seconds": str(self.run.info.age_s()),
            "Forecast-Stale": "true" if self.run.info.is_stale(self.task.step_s) else "false",
        }

    def json(self, places: Sequence[int] | None, headers: dict[str, str], more: dict[str, Any] | None = None) -> bytes:
        if places is None:
            places = range(len(self.places))
        rows = list(map(self._encoded, places)) if places else [b""]
        fields = f"{json.dumps(more)[1:-1]},".encode() if more else b""
        # One join, since a whole network's rows are hundreds of megabytes.
        rows[0] = b'%s,%s"forecasts":[%s' % (self._head(headers), fields, rows[0])
        rows[-1] += b"]}"
        return b",".join(rows)

    def json_with(self, fields: bytes, headers: dict[str, str]) -> bytes:
        return b"%s,%s}" % (self._head(headers), fields)

    def _head(self, headers: dict[str, str]) -> bytes:
        return f'{self._header},"age_s":{headers["Forecast-Age-Seconds"]},"stale":{headers["Forecast-Stale"]}'.encode()
