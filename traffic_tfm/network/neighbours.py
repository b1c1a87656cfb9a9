"""Each segment's closest neighbours, with the direction and distance in which they lie."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from traffic_tfm.network.relations import BANDS, DISTANCE_EDGES_M, FIRST, UNRELATED
from traffic_tfm.network.tiles import Indices

NEIGHBOURS = 7
NEAR_M = 3000


def find_neighbours(positions_m: NDArray[np.float64], links: Indices) -> tuple[Indices, Indices]:
    """(segment, NEIGHBOURS) each: the neighbours, padded with -1, and their relations.

    `links` holds (from, to) rows. Linked segments come first, then those two links away, then the nearest.
    """
    count = len(positions_m)
    ahead = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count)).tocsr()
    two_ahead = ahead @ ahead
    by_kind = [*(graph.nonzero() for graph in (ahead, ahead.T, two_ahead, two_ahead.T)), _nearest(positions_m)]
    own, other = (np.concatenate(ends).astype(np.int64) for ends in zip(*by_kind, strict=True))
    kind = np.repeat(np.arange(len(by_kind)), [len(ends[0]) for ends in by_kind])
    distance = np.linalg.norm(positions_m[own] - positions_m[other], axis=1)

    first = np.unique(own * count + other, return_index=True)[1]
    first = first[own[first] != other[first]]
    order = first[np.lexsort((distance[first], kind[first] // 2, own[first]))]
    rank = np.arange(len(order)) - own[order].searchsorted(own[order])
    kept, rank = order[rank < NEIGHBOURS], rank[rank < NEIGHBOURS]
    neighbours, relations = np.full((count, NEIGHBOURS), -1), np.full((count, NEIGHBOURS), UNRELATED)
    neighbours[own[kept], rank] = other[kept]
    relations[own[kept], rank] = FIRST + kind[kept] * BANDS + np.searchsorted(DISTANCE_EDGES_M, distance[kept])
    return neighbours, relations


def _nearest(positions_m: NDArray[np.float64]) -> tuple[Indices, Indices]:
    placed = np.flatnonzero(np.isfinite(positions_m[:, 0]))
    distance, found = KDTree(positions_m[placed]).query(
        positions_m[placed], NEIGHBOURS + 1, distance_upper_bound=NEAR_M
    )
    row, column = np.nonzero(np.isfinite(distance))
    return placed[row], placed[found[row, column]]
