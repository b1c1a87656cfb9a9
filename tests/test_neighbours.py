import numpy as np
import pandas as pd
import torch

from tests.making import cut, make_panel, noise, random_network
from traffic_tfm.network.neighbours import find_neighbours
from traffic_tfm.network.relations import BANDS, FIRST, KINDS
from traffic_tfm.training.data import in_groups


def chain(order):
    names = [f"s{n:04}" for n in order]
    return pd.DataFrame({"from_id": names[:-1], "to_id": names[1:], "found_by": "edge list"})


def test_a_segment_knows_who_lies_ahead_behind_and_near_and_how_far():
    along = np.array([0, 200, 700, 2500, 750, 90_000.0])
    neighbours, relations = find_neighbours(np.outer(along, [1, 0, 0]), np.array([[0, 1], [1, 2], [2, 3]]))
    found = [
        (n, KINDS[(r - FIRST) // BANDS], (r - FIRST) % BANDS)
        for n, r in zip(neighbours[1], relations[1], strict=True)
        if n >= 0
    ]
    assert found == [(0, "behind", 0), (2, "ahead", 1), (3, "two_ahead", 2), (4, "near", 1)]
    assert set(neighbours[5]) == {-1}


def test_the_direction_of_a_link_reaches_the_forecast():
    network, values = random_network(12), noise(812, 3)
    forward, backward = (network(cut(make_panel(values, links=chain(order)), 800)) for order in ([0, 1, 2], [2, 1, 0]))
    assert (forward - backward).abs().max() > 0.1


def test_training_groups_hold_each_segment_once_and_follow_the_links():
    order = np.random.default_rng(0).permutation(40).tolist()
    groups = in_groups(make_panel(noise(200, 40), links=chain(order))).tiles
    assert torch.equal(groups.flatten().sort().values, torch.arange(40))
    assert all(np.ptp([order.index(member) for member in group]) == 7 for group in groups.tolist())
