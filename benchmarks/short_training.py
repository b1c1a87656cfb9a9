"""The short, repeatable training that the studies of single forecasts share."""

from benchmarks.data_sets import DataSet
from traffic_tfm.forecasting.model import Model, load_network
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans
from traffic_tfm.panel.windows import Level
from traffic_tfm.training.fit import fit
from traffic_tfm.training.fitted import Lineage
from traffic_tfm.training.options import FitOptions

STEPS, SEEDS = 1500, (0, 1)


def trained(
    data: DataSet, seed: int, variant: str = "plain", panel: Panel | None = None, spans: Spans | None = None
) -> Model:
    """By default with the set's own panel and spans. The model is kept under the name `variant`, not calibrated."""
    folder = data.results / "short" / f"{variant}-{seed}"
    if not folder.exists():
        panel, spans = panel or data.panel, spans or data.spans
        fitted = fit(panel, spans, FitOptions(max_steps=STEPS, seed=seed))
        level = Level(fitted.config.level_mean, fitted.config.level_spread)
        network = load_network(fitted.config, fitted.weights)
        Model("study", Lineage.of(panel, spans, 0), level, None, network).save(folder)
    return Model.load(folder)
