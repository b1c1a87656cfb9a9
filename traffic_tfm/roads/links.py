"""Finds which segment flows into which."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from traffic_tfm.roads.space import cartesian_m, centres_m

JOIN_TOLERANCE_M = 15
NEIGHBOURS = 4
NEIGHBOURS_WITHIN_M = 2000


def find_links(segments: gpd.GeoDataFrame, listed: pd.DataFrame | None) -> pd.DataFrame:
    """Returns `from_id`, `to_id` and `found_by`. An edge list, `listed`, is taken as it is.

    Otherwise segments join by their node ids or, lacking those, by touching ends. Any still alone link to the nearest.
    """
    if listed is not None:
        links = listed.assign(found_by="edge list")
    else:
        has_nodes = segments["from_node"].notna() & segments["to_node"].notna()
        links = pd.concat([_by_nodes(segments[has_nodes]), _by_ends(segments, has_nodes.to_numpy())])
        linked = pd.Index(pd.concat([links["from_id"], links["to_id"]]).unique())
        alone = linked.get_indexer(pd.Index(segments["segment_id"])) < 0  # `isin` is slow for many texts
        links = pd.concat([links, _by_distance(segments, alone)])
    links = links[links["from_id"] != links["to_id"]]
    return links.drop_duplicates(["from_id", "to_id"])


def _by_nodes(segments: pd.DataFrame) -> pd.DataFrame:
    nodes = segments[["segment_id", "from_node", "to_node"]]
    pairs = nodes.merge(nodes, left_on="to_node", right_on="from_node", suffixes=("", "_next"))
    pairs = pairs[pairs["from_node"] != pairs["to_node_next"]]  # no U-turns
    return pd.DataFrame({"from_id": pairs["segment_id"], "to_id": pairs["segment_id_next"], "found_by": "nodes"})


def _by_ends(segments: gpd.GeoDataFrame, has_nodes: np.ndarray) -> pd.DataFrame:
    is_line = shapely.get_dimensions(segments.geometry.to_numpy()) == 1
    lines = segments[is_line]
    has_nodes = has_nodes[is_line]
    points, line = shapely.get_coordinates(lines.geometry.to_numpy(), return_index=True)
    number = np.arange(len(lines))
    first = points[line.searchsorted(number)]
    last = points[line.searchsorted(number, "right") - 1]
    start = cartesian_m(first[:, 0], first[:, 1])
    end = cartesian_m(last[:, 0], last[:, 1])
    touching = KDTree(end).sparse_distance_matrix(KDTree(start), JOIN_TOLERANCE_M, output_type="ndarray")
    before, after = touching["i"], touching["j"]
    u_turn = np.linalg.norm(start[before] - end[after], axis=1) <= JOIN_TOLERANCE_M
    keep = ~u_turn & ~(has_nodes[before] & has_nodes[after])
    ids = lines["segment_id"].to_numpy()
    return pd.DataFrame({"from_id": ids[before[keep]], "to_id": ids[after[keep]], "found_by": "touching ends"})


def _by_distance(segments: gpd.GeoDataFrame, alone: np.ndarray) -> pd.DataFrame:
    centres = centres_m(segments.geometry)
    placed = np.isfinite(centres).all(1)
    ids = segments["segment_id"].to_numpy()
    distance, neighbour = KDTree(centres[placed]).query(
        centres[placed & alone], NEIGHBOURS + 1, distance_upper_bound=NEIGHBOURS_WITHIN_M
    )
    row, column = np.nonzero(np.isfinite(distance))
    return pd.DataFrame(
        {"from_id": ids[placed & alone][row], "to_id": ids[placed][neighbour[row, column]], "found_by": "distance"}
    )
