"""Traffic forecasts from a road agency's own files, or from DataFrames."""

from importlib import import_module
from typing import TYPE_CHECKING

from traffic_tfm.errors import InputError, NoModelError, NotFoundError, StoppedError, TrafficError, UnavailableError

if TYPE_CHECKING:
    from traffic_tfm.evaluation.backtest import Backtest as Backtest
    from traffic_tfm.evaluation.comparison import Comparison as Comparison
    from traffic_tfm.evaluation.evaluate import Scores as Scores
    from traffic_tfm.experiments.publish import Trained as Trained
    from traffic_tfm.forecaster import Forecaster as Forecaster
    from traffic_tfm.health.sensors import Sensors as Sensors
    from traffic_tfm.ingest.from_requests import PostedBody as PostedBody
    from traffic_tfm.ingest.from_requests import Receipt as Receipt
    from traffic_tfm.ingest.quality.report import IngestReport as IngestReport
    from traffic_tfm.ingest.record.exclusions import Exclusion as Exclusion
    from traffic_tfm.live.accuracy import Accuracy as Accuracy
    from traffic_tfm.project import Project as Project
    from traffic_tfm.questions.alerts import Alerts as Alerts
    from traffic_tfm.questions.explain import Explanation as Explanation
    from traffic_tfm.questions.routes import Trip as Trip
    from traffic_tfm.questions.scenario import Scenario as Scenario
    from traffic_tfm.questions.what_if import WhatIf as WhatIf
    from traffic_tfm.safekeeping.backup import Backup as Backup
    from traffic_tfm.safekeeping.check import Checkup as Checkup
    from traffic_tfm.store.runs import Run as Run

# These are imported on first use, so that training works where only torch and Lightning are installed.
_MODULES = {
    "Accuracy": "live.accuracy",
    "Alerts": "questions.alerts",
    "Backtest": "evaluation.backtest",
    "Backup": "safekeeping.backup",
    "Checkup": "safekeeping.check",
    "Comparison": "evaluation.comparison",
    "PostedBody": "ingest.from_requests",
    "Exclusion": "ingest.record.exclusions",
    "Explanation": "questions.explain",
    "Forecaster": "forecaster",
    "IngestReport": "ingest.quality.report",
    "Project": "project",
    "Receipt": "ingest.from_requests",
    "Run": "store.runs",
    "Scenario": "questions.scenario",
    "Scores": "evaluation.evaluate",
    "Sensors": "health.sensors",
    "Trained": "experiments.publish",
    "Trip": "questions.routes",
    "WhatIf": "questions.what_if",
}

__all__ = ["InputError", "NoModelError", "NotFoundError", "StoppedError", "TrafficError", "UnavailableError"]
__all__ += list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'traffic_tfm' has no attribute {name!r}")
    return getattr(import_module(f"traffic_tfm.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
