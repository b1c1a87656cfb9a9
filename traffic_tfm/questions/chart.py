"""What a chart shows around one segment's forecast."""

import pandas as pd
import torch

from traffic_tfm.forecasting.outlook import Outlook
from traffic_tfm.instants import as_times
from traffic_tfm.panel.windows import KNOWN, rain_mm_per_h


def chart_rows(outlook: Outlook, segment_id: str) -> pd.DataFrame:
    """By step, before the origin and after it: readings, what is usual, rain, works and holidays."""
    windows = outlook.windows
    panel = windows.panel
    request = outlook.request([segment_id])
    place = int(request.wanted[0].nonzero())
    horizon = panel.task.horizon
    # Two horizons if they fit in a week, and about 36 steps where the horizon is short.
    horizons_back = max(min(2, 7 * panel.task.steps_per_day // horizon), min(36 // horizon, 12), 1)
    origins = request.origins + horizon * torch.arange(-horizons_back, 1)
    steps = (origins[:, None] + torch.arange(horizon)).flatten()
    known = windows.known(request.origins, steps[None], request.tiles)[0, :, place]
    usual = windows.cut(origins, request.tiles.expand(len(origins))).usual_ahead()
    columns = {
        "reading": panel.values[steps, panel.tiles[request.tiles[0], place]].where(steps < request.origins, torch.nan),
        "usual": usual[..., place].flatten(),
        "rain_mm_per_h": rain_mm_per_h(known).where(known[:, KNOWN.index("weather_available")] > 0, torch.nan),
        "works": known[:, KNOWN.index("works")],
    }
    numbers = {name: values.double().round(decimals=3).numpy() for name, values in columns.items()}
    holiday = panel.flag("holiday")[steps].numpy()
    return pd.DataFrame({"time": as_times(panel.time_s(steps).numpy()), **numbers, "holiday": holiday})
