"""The short, repeatable training that the studies of single forecasts share."""

from traffic_tfm.forecasting.model import Model, load_network
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.spans import Spans
from traffic_tfm.panel.windows import Level
from traffic_tfm.training.fit import fit
from traffic_tfm.training.fitted import Lineage
from traffic_tfm.training.options import FitOptions

STEPS = 1500


def trained(panel: Panel, spans: Spans, seed: int) -> Model:
    """It is not calibrated."""
    fitted = fit(panel, spans, FitOptions(max_steps=STEPS, seed=seed))
    level = Level(fitted.config.level_mean, fitted.config.level_spread)
    return Model("study", Lineage.of(panel, spans, 0), level, None, load_network(fitted.config, fitted.weights))
