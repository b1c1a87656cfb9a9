"""Recognises a table with a row for each vehicle."""

import pandas as pd

from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.names import id_rank, means
from traffic_tfm.ingest.proposal.sample import FILE, Sample


def propose_vehicles(block: Block, sample: Sample, time: list[str]) -> bool:
    """Proposes the layout if a table without counts has rows that come as traffic does, and says whether it has.

    A sensor reports at steady intervals, give or take some seconds. Vehicles pass at any moment.
    """
    is_described = any(means(column, "of_a_vehicle") for column in sample.columns)
    seconds = pd.Series(sample.seconds(time), sample.frame.index)
    if not (is_described or sample.has_uneven_seconds(time)):
        return False
    series = [c for c in sample.columns if means(c, "site", "direction", "lane", "class") or id_rank(c)]
    series = [c for c in series if means(c, "site") or (sample.repeats(c) and not sample.is_serial(c))]
    in_order = sample.frame[[FILE, *series]].assign(seconds=seconds).sort_values("seconds")
    gaps = in_order.groupby([FILE, *series], dropna=False)["seconds"].diff().dropna()
    is_steady = gaps.median() > 0 and gaps.between(0.7 * gaps.median(), 1.3 * gaps.median()).mean() > 0.6
    is_dense = gaps.median() < 45 and gaps.nunique() > 3
    if len(gaps) < 5 or (is_steady and not (is_dense and is_described)):
        return False
    write = block.set if is_described or is_dense else block.ask
    write("layout", "row-per-vehicle", "each row counts as one vehicle, and speeds are averaged")
    return True
