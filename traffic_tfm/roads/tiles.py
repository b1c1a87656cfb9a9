"""Spatial tiles. Segments attend to each other only inside a tile, so cost is linear in segments."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import KDTree

TILE_CORE = 192
TILE_RIM = 16
SMALLEST_AREA = 8

Indices = NDArray[np.int64]


def make_tiles(positions_m: NDArray[np.float64], links: Indices) -> tuple[Indices, NDArray[np.bool_]]:
    """Returns each tile's segments, as (tile, place) padded with -1, and whether each lies in the tile's core.

    `positions_m` is (segment, axis) and NaN without geometry, and `links` holds (from, to) rows. Every segment is in
    one core. Cores are cut by position, or else along links, or else in the order given. A rim around each core
    takes the segments linked to it, and then the nearest.
    """
    count = len(positions_m)
    placed = np.isfinite(positions_m[:, 0])
    located = np.flatnonzero(placed)
    graph = csr_array((np.ones(len(links)), (links[:, 0], links[:, 1])), shape=(count, count))
    graph = graph + graph.T
    tiles = math.ceil(count / TILE_CORE)
    size = math.ceil(count / tiles)
    along_links = reverse_cuthill_mckee(graph, symmetric_mode=True) if len(links) else np.arange(count)
    order = np.concatenate([_bisect(located, positions_m, size), along_links[~placed[along_links]]])
    cores = [order[start : start + size] for start in range(0, count, size)]

    tree = KDTree(positions_m[located])
    rims = []
    for core in cores:
        near = [graph[core].indices]
        if len(cores) > 1 and placed[core].any():
            distance, nearest = tree.query(positions_m[core[placed[core]]], k=range(1, min(16, len(located)) + 1))
            near.append(located[nearest.ravel()[distance.ravel().argsort(kind="stable")]])
        outside = np.concatenate(near)
        rims.append(list(dict.fromkeys(outside[~np.isin(outside, core)]))[:TILE_RIM])

    members = np.full((len(cores), max(len(c) + len(r) for c, r in zip(cores, rims, strict=True))), -1)
    for row, core, rim in zip(members, cores, rims, strict=True):
        row[: len(core) + len(rim)] = [*core, *rim]
    return members, np.arange(members.shape[1]) < np.array([len(core) for core in cores])[:, None]


def _bisect(segments: Indices, positions_m: NDArray[np.float64], size: int) -> Indices:
    """Orders segments so that each run of `size` is a compact area, and so are the short runs within it."""
    if len(segments) <= SMALLEST_AREA:
        return segments
    if len(segments) <= size:
        size = SMALLEST_AREA
    axis = np.ptp(positions_m[segments], axis=0).argmax()
    ordered = segments[positions_m[segments, axis].argsort(kind="stable")]
    half = math.ceil(len(segments) / size) // 2 * size
    return np.concatenate([_bisect(ordered[:half], positions_m, size), _bisect(ordered[half:], positions_m, size)])
