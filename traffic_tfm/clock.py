"""The time of day, in one place, so that a replay can run on a clock of its own."""

import pandas as pd


def now() -> pd.Timestamp:
    return pd.Timestamp.now("UTC")
