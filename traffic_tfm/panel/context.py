"""Everything that a panel is built from, apart from the readings."""

from dataclasses import dataclass, replace

import geopandas as gpd
import pandas as pd

from traffic_tfm import tidy
from traffic_tfm.panel.days import Calendar


@dataclass(frozen=True)
class Context:
    """The frames have the columns that `tidy` lists."""

    zone: str
    calendar: Calendar
    segments: gpd.GeoDataFrame
    links: pd.DataFrame
    weather: pd.DataFrame
    stations: pd.DataFrame  # all that ever had precipitation, so that the choice does not depend on the span loaded
    events: pd.DataFrame
    has_events: bool  # whether there is a source of events, so that a road without any is known to be clear

    @classmethod
    def of_roads(cls, zone: str, calendar: Calendar, segments: gpd.GeoDataFrame, links: pd.DataFrame) -> "Context":
        """With no weather and no events."""
        weather = tidy.empty(tidy.WEATHER)
        return cls(zone, calendar, segments, links, weather, _stations(weather), tidy.empty(tidy.EVENTS), False)

    def with_weather(self, weather: pd.DataFrame) -> "Context":
        return replace(self, weather=weather, stations=_stations(weather))

    def all_known_at(self, time: pd.Timestamp) -> "Context":
        """Weather forecasts and events that came later than `time` count as known then."""
        events = self.events.dropna(subset="segment_id")
        events = events.assign(announced=events["announced"].mask(events["announced"] > time, time))
        weather = self.weather.sort_values("issued")
        weather = weather.assign(issued=weather["issued"].mask(weather["issued"] > time, time))
        return replace(self, events=events, weather=weather.drop_duplicates(tidy.WEATHER_KEY, keep="last"))

    def with_closures(self, closed: pd.DataFrame, step_s: int) -> "Context":
        """Adds the (segment_id, time) rows that a status column marked. Each is known once its interval is over."""
        over = closed["time"] + pd.Timedelta(seconds=step_s)
        closures = pd.DataFrame({"segment_id": closed["segment_id"].astype("str"), "start": closed["time"]})
        closures = closures.assign(end=over, announced=over, impact=1.0)
        return replace(self, events=pd.concat([self.events, closures]))


def _stations(weather: pd.DataFrame) -> pd.DataFrame:
    """The position of each station that has precipitation, by name."""
    return weather.dropna(subset="precipitation_mm").groupby("station")[["longitude", "latitude"]].max()
