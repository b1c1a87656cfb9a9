"""The health of a task's sensors, as people and monitors are told it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from traffic_tfm.display import SHOWN_ROWS, Parts, Result, in_local_time
from traffic_tfm.health.faults import DEAD, Fault
from traffic_tfm.task import MOSTLY

EXAMPLES = 5
MEANINGS = {
    "silent": "Silent for a day or more",
    "stuck": "Stuck on one value",
    "near_zero": "Near zero, as if dead or closed",
    "jump": "Jumped to another level",
}
STATES = (*(str(fault.name).lower() for fault in Fault), "ok", "finished")
DEAD_STATES = [str(fault.name).lower() for fault in DEAD]
UNIT_FACTORS = {
    "speed": {"km/h to mph": 1 / 1.609, "mph to km/h": 1.609, "km/h to m/s": 1 / 3.6, "m/s to km/h": 3.6},
    "occupancy": {"% to fractions": 0.01, "fractions to %": 100},
    "travel_time": {"seconds to minutes": 1 / 60, "minutes to seconds": 60},
}
# Weather or a strike can move a whole network, but not by so many times.
BEYOND_TRAFFIC = {"volume": 3.0, "speed": 1.5, "occupancy": 5.0, "travel_time": 5.0}


@dataclass(frozen=True, repr=False)
class Sensors(Result):
    task: str
    measure: str
    rows: pd.DataFrame  # by segment_id: state, since, or_earlier, factor, wild_days
    zone: str

    @property
    def counts(self) -> dict[str, int]:
        return {state: int((self.rows["state"] == state).sum()) for state in STATES}

    @property
    def bad_share(self) -> float:
        """Of the sensors that should be reporting: those that are dead, or whose level is beyond what traffic does."""
        rows = self.rows[self.rows["state"] != "finished"]
        limit = BEYOND_TRAFFIC[self.measure]
        is_bad = rows["state"].isin(DEAD_STATES) | (rows["factor"] > limit) | (rows["factor"] < 1 / limit)
        return float(is_bad.mean()) if len(rows) else 0.0

    @property
    def summary(self) -> str:
        counts = self.counts
        others = "".join(f", {counts[state]:,} {state}" for state in ("late", "finished") if counts[state])
        verdict = "; MOST OF THE FEED IS BAD" if self.bad_share > MOSTLY else ""
        return f"{counts['ok']:,} of {len(self.rows):,} sensors ok{others}{verdict}"

    def lines(self) -> list[str]:
        """One for each fault that any sensor has."""
        lines = []
        for state, meaning in MEANINGS.items():
            rows = self.rows[self.rows["state"] == state].sort_values("since", ascending=False)
            if len(rows):
                examples = [self._example(name, row) for name, row in rows.head(EXAMPLES).iterrows()]
                lines.append(f"{meaning}: {len(rows):,} ({'; '.join(examples)}{'; ...' * (len(rows) > EXAMPLES)})")
        if change := self._change_of_unit():
            lines.append(f"Most sensors jumped together, as by a change from {change}. Check the feed's unit.")
        return lines

    def parts(self) -> Parts:
        faulty = self.rows[~self.rows["state"].isin(["ok", "finished"]) | (self.rows["wild_days"] > 0)]
        faulty = faulty.sort_values("state", key=lambda states: states.map(STATES.index), kind="stable")
        heading = f"Task {self.task}: {self.summary}."
        shown = in_local_time(faulty.reset_index().head(SHOWN_ROWS), self.zone)
        shown["since"] = shown["since"].astype("str") + shown.pop("or_earlier").map(
            {True: " or earlier", False: ""}
        ).astype("str")
        table = [shown.astype({"factor": object}).fillna({"factor": ""})] if len(faulty) else []
        return ["\n".join([heading, *self.lines()]), *table]

    def _example(self, segment_id: object, row: "pd.Series[float]") -> str:
        factor = f" by {row['factor']:g} times" if pd.notna(row["factor"]) else ""
        since = pd.Timestamp(row["since"]).tz_convert(self.zone)
        return f"{segment_id}{factor} since {since:%Y-%m-%d %H:%M}{' or earlier' if row['or_earlier'] else ''}"

    def _change_of_unit(self) -> str | None:
        factors = self.rows["factor"].dropna()
        if len(factors) <= (self.rows["state"] != "finished").sum() / 2:
            return None
        changes = UNIT_FACTORS.get(self.measure, {})
        return next((name for name, factor in changes.items() if np.isclose(factors.median(), factor, rtol=0.1)), None)
