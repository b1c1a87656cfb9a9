"""A forecast under a scenario, beside the unchanged one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from traffic_tfm.display import SHOWN_ROWS, Parts, Result
from traffic_tfm.errors import NotFoundError, without_settings
from traffic_tfm.forecasting.predict import to_frame
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.from_frames import with_weather_and_events
from traffic_tfm.live.model import LiveOutlook
from traffic_tfm.questions.scenario import Scenario
from traffic_tfm.store.runs import Run
from traffic_tfm.task import EVERYWHERE


@dataclass(frozen=True, repr=False)
class WhatIf(Result):
    run: Run  # its rows also have `unchanged_q50` and `difference`, which is empty where the model cannot tell
    notes: list[str]
    unseen_input: bool

    @property
    def rows(self) -> pd.DataFrame:
        return self.run.rows

    def parts(self) -> Parts:
        by_segment = self.rows.dropna(subset="difference").groupby("segment_id")
        means = by_segment[["unchanged_q50", "q50", "difference"]].mean()
        changed = means.round(2).query("difference != 0").sort_values("difference", key=abs, ascending=False)
        parts: list[str | pd.DataFrame] = []
        if len(means):
            parts.append(f"The forecast changes on {len(changed):,} of {len(means):,} segments.")
        if len(changed):
            parts.append(f"Means over the horizon, in {self.run.info.unit}; the largest differences first:")
            parts.append(changed.head(SHOWN_ROWS).reset_index())
        return [*parts, *self.notes]


def what_if(outlook: LiveOutlook, scenario: Scenario, segment_ids: Sequence[str] | None) -> WhatIf:
    panel, model, origin = outlook.windows.panel, outlook.model, outlook.origin_step
    scenario.check(panel, origin, outlook.history.config.timezone)
    scenario.check_names(panel, model)
    unchanged = outlook.run(segment_ids)  # this also settles the calibration, which a scenario must not change
    if scenario.holidays:
        calendar = outlook.recent.context.calendar
        others = calendar.special_days[~calendar.special_days["date"].isin(scenario.holidays)]
        added = pd.DataFrame({"date": scenario.holidays, "kind": "holiday", "name": "what-if"})
        outlook = outlook.with_calendar(replace(calendar, special_days=pd.concat([others, added])))
    if scenario.events:
        outlook = outlook.with_events(_events_with(scenario, outlook))
    batches = outlook.predict(
        outlook.request(segment_ids), alter=lambda window, members: scenario.apply(window, panel, origin, members)
    )
    rows = to_frame(model, panel, batches)
    doubts = list(scenario.doubts(model))
    unseen = {name for name, _ in doubts if name}
    # Unseen works leave only their segment in doubt; unseen weather or holidays leave every segment in doubt.
    sites = [works.segment_id for works in scenario.works if ("closures" if works.impact == 1 else "works") in unseen]
    in_doubt = rows["segment_id"].isin(sites) | bool(unseen - {"works", "closures"})
    rows["unchanged_q50"] = unchanged.rows["q50"]
    rows["difference"] = (rows["q50"] - rows["unchanged_q50"]).round(3).mask(in_doubt)
    rows["degraded"] = rows["degraded"].mask(in_doubt, (rows["degraded"] + ",unseen_input").str.lstrip(","))
    return WhatIf(replace(unchanged, rows=rows), [note for _, note in doubts], bool(unseen))


def _events_with(scenario: Scenario, outlook: LiveOutlook) -> pd.DataFrame:
    """The project's events of the scenario's kinds, and the scenario's own, placed as those of a file are."""
    rows = scenario.event_rows(outlook.windows.panel, outlook.origin_step)
    with without_settings():
        events = with_weather_and_events(outlook.recent.context, None, rows, Findings()).events
    is_placed = events["segment_id"].isin([*outlook.history.segment_ids, EVERYWHERE])
    for kind in rows["kind"][~rows["event_id"].isin(events["event_id"][is_placed])]:
        raise NotFoundError(f"The {kind} reaches no segment with readings. Check its place, or give it more `reach_m`.")
    return events[events["kind"].isin(rows["kind"])]
