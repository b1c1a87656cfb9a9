"""Adds generated match evenings to a set of hourly counts, and asks how well their uplift is forecast."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from benchmarks.data_sets import DataSet
from benchmarks.markdown import markdown
from benchmarks.short_training import SEEDS, trained
from traffic_tfm import tidy
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Request, predict
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.own_inputs import own_on_grid
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.windows import Windows
from traffic_tfm.task import MEDIAN

SMALLEST, LARGEST = 20_000, 70_000
REACH_M = 3000
# By hours from the kick-off, for a match of two hours: the share of the busiest hour's extra traffic.
COMING_AND_GOING = {-2: 0.5, -1: 1.0, 0: 0.2, 1: 0.2, 2: 1.0, 3: 0.3}
VEHICLES_PER_PERSON = 0.006  # in the busiest hour, on a road at the stadium
FADING_M = 2500  # the distance at which that falls to a third


@dataclass(frozen=True)
class Stadium:
    """It lies in the middle of the network."""

    panel: Panel
    distance_m: "pd.Series[float]"  # of the segments in reach

    @classmethod
    def of(cls, data: DataSet) -> "Stadium":
        segments = data.project().segments().set_index("segment_id")
        points = segments.geometry.to_crs(segments.estimate_utm_crs())
        [middle] = gpd.points_from_xy([points.x.median()], [points.y.median()])
        distance_m = points.distance(middle)
        return cls(data.panel, distance_m[distance_m < REACH_M])

    def uplift(self, matches: pd.DataFrame) -> Tensor:
        """Step, segment."""
        extra = torch.zeros_like(self.panel.values)
        near = pd.Index(self.panel.segment_ids).get_indexer(self.distance_m.index)
        by_distance = torch.tensor(np.exp(-self.distance_m.to_numpy(np.float32) / FADING_M))
        for start, people in zip(matches["start"], matches["size"], strict=True):
            for hours, share in COMING_AND_GOING.items():
                extra[self.panel.step_at(start) + hours, near] += people * VEHICLES_PER_PERSON * share * by_distance
        return extra

    def with_matches(self, held: pd.DataFrame, listed: pd.DataFrame) -> Panel:
        """The readings show the matches that are `held`, and the model is told of those `listed`."""
        panel = self.panel
        near = (1 - self.distance_m / REACH_M).rename("nearness").reset_index()
        events = listed.assign(kind="match", event_id=listed["start"].astype("str")).merge(near, how="cross")
        grid = Grid(panel.start_s, panel.task.step_s, len(panel.values))
        ids = pd.Index(panel.segment_ids)
        own = own_on_grid(tidy.conform(events, tidy.EVENTS), tidy.empty(tidy.INPUTS), ids, grid)
        return replace(panel, values=panel.values + self.uplift(held).round(), own=own)


def season(data: DataSet) -> pd.DataFrame:
    """A match about every ten days, at 18:00 to 20:00."""
    random, panel = np.random.default_rng(0), data.panel
    first, last = (panel.time(step).date() for step in (data.spans.start, data.spans.end))
    days = pd.date_range(first, last)[7:-7]
    days = days[np.sort(random.choice(len(days), len(days) // 10, replace=False))]
    starts = (days + pd.to_timedelta(random.integers(18, 21, len(days)), "h")).tz_localize(data.about["timezone"])
    people = random.uniform(SMALLEST, LARGEST, len(days)).round(-3)
    return pd.DataFrame({"start": starts, "end": starts + pd.Timedelta(hours=2), "size": people})


def share_forecast(model: Model, stadium: Stadium, matches: pd.DataFrame, match: pd.DataFrame, people: int) -> float:
    """The forecast uplift over the true one, from noon on the day of `match`, had it drawn so many people."""
    match, others = match.assign(size=people), matches.drop(match.index)
    origin = torch.tensor([stadium.panel.step_at(match["start"].iloc[0].replace(hour=12))])
    request = Request.everything(stadium.panel, origin)

    def total(listed: pd.DataFrame) -> float:
        windows = Windows(stadium.with_matches(others, listed), model.level)
        return sum(float(batch.quantiles[..., MEDIAN].double().sum()) for batch in predict(model, windows, request))

    return (total(pd.concat([others, match])) - total(others)) / float(stadium.uplift(match).sum())


def study(model: Model, stadium: Stadium, matches: pd.DataFrame, asked: pd.DataFrame) -> dict[str, str]:
    cells = {}
    for people in (SMALLEST, LARGEST):
        shares = [share_forecast(model, stadium, matches, asked.loc[[row]], people) for row in asked.index]
        cells[f"{people:,} people"] = f"{np.mean(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a tidy data set of hourly counts, with positions")
    data = DataSet(parser.parse_args().folder)
    stadium, matches = Stadium.of(data), season(data)
    in_test_span = matches[matches["start"] > data.panel.time(data.spans.validation_end)]
    rows = []
    for seed in SEEDS:
        model = trained(data, seed, "matches", stadium.with_matches(matches, matches))
        rows.append({"": f"{data.name}, seed {seed}"} | study(model, stadium, matches, in_test_span))
    print(markdown(rows))


if __name__ == "__main__":
    main()
