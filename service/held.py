"""A network and a run as the API keeps them: encoded once, so that a reply is a few slices of bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from service import schemas
from traffic_tfm import NotFoundError, outputs
from traffic_tfm.errors import some
from traffic_tfm.store.runs import STALE_STEPS, Run
from traffic_tfm.task import Task

CHUNK_SEGMENTS = 200  # encoding holds Python's lock, so reads get their turn between chunks


@dataclass(frozen=True)
class Network:
    segments: gpd.GeoDataFrame

    @cached_property
    def shapes(self) -> dict[str, str]:
        return outputs.geojson_shapes(self.segments)

    def check(self, segment_ids: Sequence[str]) -> None:
        if unknown := [name for name in segment_ids if name not in self.shapes]:
            raise NotFoundError(f"There is no segment {some(map(repr, unknown))}. GET /v1/segments lists the ids.")

    def within(self, bbox: str) -> list[str]:
        found = self.segments.sindex.query(shapely.box(*schemas.parse_bbox(bbox)), "intersects")
        return list(self.segments["segment_id"].iloc[np.sort(found)])


class HeldRun:
    def __init__(self, run: Run, task: Task) -> None:
        self.run, self.task = run, task
        self.steps = int(run.rows["time"].nunique())
        self.places = {name: place for place, name in enumerate(run.rows["segment_id"][:: self.steps].tolist())}
        self._header = schemas.RunHeader(**vars(run.info), age_s=0, stale=False).model_dump_json(
            exclude={"age_s", "stale"}
        )[:-1]
        self._origin = run.info.origin.isoformat()

    @cached_property
    def encoded(self) -> list[bytes]:
        """By place: each segment's rows as JSON objects, joined by commas."""
        rows, size, encoded = self.run.rows, CHUNK_SEGMENTS * self.steps, []
        for start in range(0, len(rows), size):
            lines = outputs.to_json(rows[start : start + size], lines=True).encode().splitlines()
            encoded += [b",".join(lines[first : first + self.steps]) for first in range(0, len(lines), self.steps)]
        return encoded

    def find(self, segment_ids: Sequence[str]) -> list[int]:
        if unknown := [name for name in segment_ids if name not in self.places]:
            raise NotFoundError(f"This run has no segment {some(map(repr, unknown))}. GET /v1/segments lists the ids.")
        return [self.places[name] for name in dict.fromkeys(segment_ids)]

    def rows(self, places: Sequence[int] | None) -> pd.DataFrame:
        if places is None:
            return self.run.rows
        return self.run.rows.take((np.array(places, int)[:, None] * self.steps + np.arange(self.steps)).ravel())

    def headers(self) -> dict[str, str]:
        age_s = self.run.info.age_s()
        return {
            "Forecast-Origin": self._origin,
            "Forecast-Model-Version": self.run.info.model_version,
            "Forecast-Age-Seconds": str(age_s),
            "Forecast-Stale": "true" if age_s > STALE_STEPS * self.task.step_s else "false",
        }

    def json(self, places: Sequence[int] | None, headers: dict[str, str]) -> bytes:
        rows = b",".join(self.encoded if places is None else [self.encoded[place] for place in places])
        head = f'{self._header},"age_s":{headers["Forecast-Age-Seconds"]},"stale":{headers["Forecast-Stale"]}'
        return b'%s,"forecasts":[%s]}' % (head.encode(), rows)
