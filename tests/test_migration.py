from dataclasses import replace

import pytest
import torch

from tests.making import cut, make_panel, noise, random_network
from traffic_tfm import NoModelError
from traffic_tfm.forecasting.model import load_network
from traffic_tfm.model.inputs import input_names
from traffic_tfm.model.migration import INPUTS_OF_0_1_0, checked_inputs, migrated


def test_new_inputs_have_no_effect_on_migrated_weights():
    network = random_network(12)
    config = replace(network.config, own={"toll": [1.0, 2.0], "match:during": [0.0, 9.0]})
    wider = load_network(config, migrated(network.state_dict(), input_names(), config))
    window = cut(make_panel(noise(900, 3)), 800)
    with_own = replace(window, own=dict.fromkeys(config.own, torch.rand(1, 48, 3)))
    torch.testing.assert_close(wider(with_own), network(window), atol=1e-3, rtol=0)


def test_the_weights_of_0_1_0_follow_their_names():
    config = random_network(12).config  # three steps to a token
    by_day_flag = torch.arange(1, 11.0)  # 0.1.0 had ten, of which the fourth, sixth and seventh are retired
    weights = {"embed_calendar.weight": torch.cat([torch.zeros(23), by_day_flag.repeat(3)])[None]}
    moved = migrated(weights, INPUTS_OF_0_1_0, config)["embed_calendar.weight"]
    assert moved[0, 23:].tolist() == [1, 2, 3, 5, 8, 9, 10, 0, 0] * 3


def test_weights_for_an_input_that_this_release_lacks_are_refused():
    with pytest.raises(NoModelError, match=r"ahead\.known\.wind"):
        checked_inputs([*input_names(), "ahead.known.wind"], "a model")
