"""Whoever is compared: the product and its peers. Each module is imported only in the process that runs it."""

from importlib import import_module
from typing import Protocol

from torch import Tensor

from benchmarks.data_sets import DataSet, Rows

PRODUCT = "traffic-tfm"
ENTRANTS = {
    "persistence": "baselines.Persistence",
    "weekly profile": "baselines.WeeklyProfile",
    "Chronos-2": "pretrained.Chronos",
    "LSTM": "sequence_networks.Recurrent",
    "TCN": "sequence_networks.Convolutional",
    "MLP": "perceptron.Perceptron",
    "LightGBM": "trees.Trees",
    PRODUCT: "product.Product",
}


class Entrant(Protocol):
    """It is pickled between `train` and `forecast`."""

    def train(self, data: DataSet, seconds: int) -> float:
        """Uses nothing from the test span. Returns the seconds after which its median was final."""

    def forecast(self, data: DataSet, rows: Rows) -> Tensor:
        """Row, lead, quantile."""


def enter(name: str) -> Entrant:
    module, kind = ENTRANTS[name].split(".")
    entrant: Entrant = getattr(import_module(f"{__name__}.{module}"), kind)()
    return entrant
