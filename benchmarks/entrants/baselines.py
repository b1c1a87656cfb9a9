"""The two forecasts that need no training. They have no intervals."""

from torch import Tensor

from benchmarks.data_sets import DataSet, Rows
from benchmarks.entrants.inputs import by_window
from traffic_tfm.forecasting.baselines import BASELINES
from traffic_tfm.task import MEDIAN


class Persistence:
    name = "persistence"

    def train(self, data: DataSet, seconds: int) -> float:
        return 0.0

    def forecast(self, data: DataSet, rows: Rows) -> Tensor:
        return by_window(data, rows, BASELINES[self.name])[..., MEDIAN, None]


class WeeklyProfile(Persistence):
    name = "weekly_profile"
