"""How good alerts and route ranges are on real readings. Run it after `benchmarks.compare`, whose models it uses."""

import argparse
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.data_sets import DataSet
from benchmarks.markdown import markdown
from traffic_tfm import InputError
from traffic_tfm.live.model import LiveModel
from traffic_tfm.questions import routes
from traffic_tfm.questions.alerts import congestion
from traffic_tfm.roads.graph import Roads
from traffic_tfm.store.runs import Run
from traffic_tfm.task import QUANTILE_NAMES

ALERT_STRIDE, ROUTE_STRIDE, TRIPS_PER_RUN = 13, 23, 30
CORRELATIONS = (0.0, 0.05, 0.1, 0.2, 0.4)


def runs_of(data: DataSet, start: int, stop: int, stride: int) -> Iterator[tuple[Run, np.ndarray, np.ndarray]]:
    """Each with its readings (segment, step) and the last ones before it."""
    panel = data.panel
    live = LiveModel(data.project().workspace, panel.task)
    for origin in range(start, stop - panel.task.horizon, stride):
        run = live.outlook(pd.Timestamp(panel.time(origin))).run()
        last = pd.DataFrame(panel.values[origin - 12 : origin].numpy()).ffill().iloc[-1].to_numpy()
        yield run, panel.values[origin : origin + panel.task.horizon].T.numpy(), last


def alerts(data: DataSet) -> list[dict[str, str]]:
    """An event is a segment that is congested at some step of the horizon."""
    parts = []
    for run, actual, last in runs_of(data, data.spans.validation_end, data.spans.end, ALERT_STRIDE):
        usual, reference = (
            run.usual_levels[name].to_numpy().reshape(actual.shape) for name in ("weekly_profile", "reference")
        )
        limit, chance = congestion(
            "speed", run.rows[list(QUANTILE_NAMES)].to_numpy().reshape(*actual.shape, -1), reference
        )
        raised = {f"probability {level}": chance.max(1) >= level for level in (0.5, 0.25)}
        raised |= {"weekly profile": (usual < limit).any(1), "congested now": last < limit[:, 0]}
        parts.append(pd.DataFrame(raised | {"happened": (actual < limit).any(1)})[np.isfinite(actual).any(1)])
    cases = pd.concat(parts)
    groups = {"All": cases, "Flowing at the origin": cases[~cases["congested now"]]}

    def scored(rows: pd.DataFrame, name: str) -> str:
        return f"{rows['happened'][rows[name]].mean():.0%} / {rows[name][rows['happened']].mean():.0%}"

    titled = {f"{group} ({rows['happened'].sum():,} events)": rows for group, rows in groups.items()}
    return [{"": name} | {title: scored(rows, name) for title, rows in titled.items()} for name in cases.columns[:-1]]


def trips(data: DataSet, start: int, stop: int) -> pd.DataFrame:
    """Random drives of 4 to 12 links that all have a reading when they are reached, and in the hour before."""
    store = data.project().workspace.store
    roads, draw, rows = Roads(store.geo_segments(), store.links.read()), random.Random(0), []
    place, step_s = pd.Index(data.panel.segment_ids).get_indexer(roads.ids), data.panel.task.step_s
    for run, actual, last in runs_of(data, start, stop, ROUTE_STRIDE):
        router = routes.Router(roads, replace(run, info=replace(run.info, unit="km/h")), step_s)
        for _ in range(TRIPS_PER_RUN):
            leaves = now = draw.choice([0, 15, 30]) * 60
            path, current, choices = [], 0.0, range(len(roads.ids))
            for _ in range(draw.randint(4, 12)):
                step = int(now // step_s)
                usable = [
                    n
                    for n in choices
                    if step < run.steps
                    and place[n] >= 0
                    and n not in path
                    and actual[place[n], step] > 0
                    and last[place[n]] > 0
                ]
                if not usable:
                    break
                path.append(road := draw.choice(usable))
                now += 3.6 * roads.length_m[road] / actual[place[road], step]
                current, choices = current + 3.6 * roads.length_m[road] / last[place[road]], roads.following[road]
            if len(path) >= 4:
                try:
                    rows.append(
                        _told(router, list(roads.ids[path]), leaves) | {"actual": now - leaves, "current": current}
                    )
                except InputError:  # the forecast trip runs past the horizon
                    continue
    return pd.DataFrame(rows)


def _told(router: routes.Router, segment_ids: list[str], leaves_s: int) -> dict[str, float]:
    told, departure = {"leaves": float(leaves_s)}, router.origin + pd.Timedelta(seconds=leaves_s)
    for correlation in CORRELATIONS:
        router.correlation = correlation
        trip = router.along(segment_ids, departure)
        told |= {
            "forecast": trip.seconds,
            f"low {correlation}": trip.range_s[0],
            f"high {correlation}": trip.range_s[1],
        }
    return told


def route_errors(data: DataSet) -> Iterator[dict[str, str]]:
    spans = data.spans
    for name, found in {
        "validation": trips(data, spans.train_end, spans.validation_end),
        "test": trips(data, spans.validation_end, spans.end),
    }.items():
        row = {"": name, "Trips": f"{len(found):,}", "Mean, s": f"{found['actual'].mean():.0f}"}
        row |= {
            f"MAE of {kind}, s": f"{(found[kind] - found['actual']).abs().mean():.1f}"
            for kind in ("forecast", "current")
        }
        yield row | {
            f"In range at {c}": f"{found['actual'].between(found[f'low {c}'], found[f'high {c}']).mean():.1%}"
            for c in CORRELATIONS
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with bay26 and aarhus")
    folder = parser.parse_args().folder
    print(
        f"Congestion alerts on bay26, precision / recall\n\n{markdown(alerts(DataSet(folder / 'bay26')))}", flush=True
    )
    print(f"Trips on aarhus\n\n{markdown(list(route_errors(DataSet(folder / 'aarhus'))))}")


if __name__ == "__main__":
    main()
