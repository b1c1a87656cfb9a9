"""A forecast under a scenario, beside the unchanged one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from traffic_tfm.forecasting.predict import predict, to_frame
from traffic_tfm.live.model import Outlook
from traffic_tfm.questions.scenario import Scenario
from traffic_tfm.store.runs import Run


@dataclass(frozen=True)
class WhatIf:
    run: Run  # its rows also have `unchanged_q50` and `difference`, which is empty where the model cannot tell
    notes: list[str]
    unseen_input: bool

    @property
    def rows(self) -> pd.DataFrame:
        return self.run.rows


def what_if(outlook: Outlook, scenario: Scenario, segment_ids: Sequence[str] | None) -> WhatIf:
    panel, model, config = outlook.windows.panel, outlook.model, outlook.history.config
    origin, windows = panel.step_at(outlook.origin), outlook.windows
    scenario.check(panel, origin, config.timezone)
    unchanged = outlook.forecast(segment_ids)  # this also settles the calibration, which a scenario must not change
    if scenario.holidays:
        calendar = outlook.recent.calendar
        others = calendar.special_days[~calendar.special_days["date"].isin(scenario.holidays)]
        added = pd.DataFrame({"date": scenario.holidays, "kind": "holiday"})
        windows = outlook.with_calendar(replace(calendar, special_days=pd.concat([others, added])))
    request = outlook.request(segment_ids)
    batches = predict(
        model,
        windows,
        request,
        config.trusted_segments,
        outlook.errors,
        lambda window, members: scenario.apply(window, panel, origin, members),
    )
    rows, doubts = to_frame(model, panel, batches), list(scenario.doubts(model))
    unseen = {name for name, _ in doubts if name}
    local = [works.segment_id for works in scenario.works if ("closures" if works.impact == 1 else "works") in unseen]
    unknown = rows["segment_id"].isin(local) | bool(unseen - {"works", "closures"})
    rows["unchanged_q50"] = unchanged.rows["q50"]
    rows["difference"] = (rows["q50"] - rows["unchanged_q50"]).round(3).mask(unknown)
    rows["degraded"] = rows["degraded"].mask(unknown, (rows["degraded"] + ",unseen_input").str.lstrip(","))
    return WhatIf(replace(unchanged, rows=rows), [note for _, note in doubts], bool(unseen))
