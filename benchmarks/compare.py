"""Trains and scores the product and its peers on each tidy data set in a folder, then prints the tables.

Each entrant runs in a process of its own, on the cores that this one may use. Results are kept in .bench/;
delete an entrant's files there to run it again.
"""

import argparse
import math
import os
import pickle
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.data_sets import DataSet, Rows
from benchmarks.entrants import ENTRANTS, PRODUCT, enter
from benchmarks.tables import print_tables
from traffic_tfm.task import parse_duration

ON_PROBES_ONLY = ("Chronos-2",)
NETWORKS = ("LSTM", "TCN", "MLP")
TIMED_S = 2


def score(data: DataSet, name: str, seconds: int) -> None:
    entrant = enter(name)
    data.panel  # noqa: B018  (loading is not training)
    began = time.perf_counter()
    final_s = entrant.train(data, seconds)
    result = {"train_s": time.perf_counter() - began, "final_s": final_s, "cores": len(os.sched_getaffinity(0))}
    (data.results / f"{name}.pickle").write_bytes(pickle.dumps(entrant))
    forecasts = {"probe": entrant.forecast(data, data.probe())}
    if name not in ON_PROBES_ONLY:
        forecasts["span"] = entrant.forecast(data, data.span())
    if name == PRODUCT:
        entrant.backtest_whole_span(data)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    torch.save(result | forecasts | {"peak_mb": peak_mb}, data.results / f"{name}.scores")


def time_forecasts(data: DataSet, name: str, _: int) -> None:
    """From a loaded panel to five quantiles, on ever more consecutive test origins until that takes a while."""
    entrant = pickle.loads((data.results / f"{name}.pickle").read_bytes())
    forecast, rows, count = getattr(entrant, "forecast_loaded", entrant.forecast), data.span(stride=1), 4
    forecast(data, Rows(rows.origins[:count], rows.segments[:count]))
    segments = len(data.panel.segment_ids)
    while True:
        part, began = Rows(rows.origins[:count], rows.segments[:count]), time.perf_counter()
        forecast(data, part)
        took = time.perf_counter() - began
        if took > TIMED_S or count >= len(rows.origins):
            break
        count = 4 * count if 4 * count < segments else segments * math.ceil(4 * count / segments)
    speed = {"per_s": len(part.origins) / took, "cores": len(os.sched_getaffinity(0))}
    torch.save(speed, data.results / f"{name}.speed")


STAGES = {"scores": score, "speed": time_forecasts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one data set, or a folder of them")
    parser.add_argument("--max-time", type=parse_duration, default="10min", help="each entrant's training time")
    parser.add_argument("--only", nargs="+", choices=ENTRANTS, default=list(ENTRANTS))
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=list(STAGES))
    parser.add_argument("--networks-on", nargs="*", default=["berlin"], help=f"the sets that get {', '.join(NETWORKS)}")
    given = parser.parse_args()
    for data in DataSet.under(given.folder):
        data.project()
        for name in (name for name in given.only if name not in NETWORKS or data.name in given.networks_on):
            for stage in given.stages:
                if not (data.results / f"{name}.{stage}").exists():
                    print(f"{data.name}: {name}, {stage}", flush=True)
                    with ProcessPoolExecutor(1, get_context("spawn")) as process:
                        process.submit(STAGES[stage], DataSet(data.folder), name, given.max_time).result()
    print_tables(DataSet.under(given.folder))


if __name__ == "__main__":
    main()
