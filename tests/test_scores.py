import pandas as pd
import pytest
import torch

from traffic_tfm.evaluation.evaluate import Scores
from traffic_tfm.evaluation.metrics import Scorer
from traffic_tfm.evaluation.validation import judge
from traffic_tfm.forecasting.predict import InvalidForecastError


def score(forecasts, actual, batch=1000):
    scorer = Scorer()
    for start in range(0, len(actual), batch):
        rows = slice(start, start + batch)
        everything = {"all": torch.ones_like(actual[rows], dtype=torch.bool)}
        scorer.add({name: forecast[rows] for name, forecast in forecasts.items()}, actual[rows], everything)
    return Scores(scorer.by_slice(), scorer.by_lead())


def test_errors_of_1_to_12_read_12_at_the_last_step_and_6_5_on_average():
    scores = score({"model": 100 + torch.arange(1.0, 13).expand(5, 12)}, torch.full((5, 12), 100.0))
    assert scores.by_lead["mae"]["model", 12] == 12
    assert scores.mae() == 6.5
    assert scores.by_slice["rmse"].item() == pytest.approx((650 / 12) ** 0.5)


def test_batch_sizes_give_equal_metrics():
    torch.manual_seed(0)
    actual = torch.rand(100, 12).where(torch.rand(100, 12) > 0.3, torch.nan)
    forecasts = {"model": torch.rand(100, 12, 5).sort().values}
    for batch in (1, 7):
        pd.testing.assert_frame_equal(
            score(forecasts, actual, batch).by_slice, score(forecasts, actual, 64).by_slice, rtol=1e-12
        )


def test_a_true_zero_is_scored_and_does_not_blow_up_the_percentage():
    quantiles = torch.tensor([0.0, 1, 2, 3, 4]).expand(3, 1, 5)
    [row] = score({"model": quantiles}, torch.tensor([[0.0], [20], [torch.nan]])).by_slice.to_dict("records")
    assert (row["scored"], row["wape"], row["coverage_80"], row["coverage_90"]) == (2, 100, 0, 0.5)
    assert row["pinball"] == pytest.approx(((0.9 + 1 + 0.3 + 0.2) + (1 + 1.9 + 9 + 15.3 + 15.2)) / 10)


def test_a_nan_forecast_fails_and_is_not_scored_as_perfect():
    with pytest.raises(InvalidForecastError):
        score({"model": torch.tensor([[1.0, torch.nan]])}, torch.ones(1, 2))


@pytest.mark.parametrize(
    ("readings", "own", "champion", "promoted"),
    [(200, 1, None, True), (200, 1, 1.5, True), (200, 1, 1, False), (200, 2.5, 9, False), (99, 1, None, False)],
)
def test_a_challenger_must_beat_both_baselines_and_the_champion_on_enough_readings(readings, own, champion, promoted):
    def scores(error):
        errors = {"model": error, "persistence": 3, "weekly_profile": 2}
        return score(
            {name: torch.full((readings, 1), float(e)) for name, e in errors.items()}, torch.zeros(readings, 1)
        )

    assert judge(scores(own), champion and scores(champion), readings).promoted == promoted
