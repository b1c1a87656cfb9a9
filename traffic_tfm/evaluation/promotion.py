"""The rule that moves the `champion` alias."""

from dataclasses import dataclass

from traffic_tfm.evaluation.evaluate import Scores
from traffic_tfm.forecasting.baselines import BASELINES

MIN_READINGS = 100


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str


def judge(challenger: Scores, champion: Scores | None, readings: int) -> Verdict:
    """Both are scored on the same rows, later than anything that trained or stopped either."""
    if readings < MIN_READINGS:
        return Verdict(
            False,
            f"only {readings} readings are later than the models' training, and a decision needs {MIN_READINGS}",
        )
    rivals = {name.replace("_", " "): challenger.mae(name) for name in BASELINES}
    if champion:
        rivals["the champion"] = champion.mae()
    mae, best = challenger.mae(), min(rivals, key=rivals.__getitem__)
    wins = mae < rivals[best]
    outcome = "beats" if wins else "does not beat"
    return Verdict(
        wins, f"on the validation span's last part, its MAE of {mae:.5g} {outcome} {best} ({rivals[best]:.5g})"
    )
