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
    inputs: pd.DataFrame
    uses_temperature: bool = False

    @classmethod
    def of_roads(cls, zone: str, calendar: Calendar, segments: gpd.GeoDataFrame, links: pd.DataFrame) -> "Context":
        """With no weather, no events and no other inputs."""
        weather, events, inputs = map(tidy.empty, (tidy.WEATHER, tidy.EVENTS, tidy.INPUTS))
        return cls(zone, calendar, segments, links, weather, stations_with(weather), events, False, inputs)

    def with_weather(self, weather: pd.DataFrame) -> "Context":
        return replace(self, weather=weather, stations=stations_with(weather))

    def all_known_at(self, time: pd.Timestamp) -> "Context":
        """Weather forecasts, events and inputs that came later than `time` count as known then."""

        def known(rows: pd.DataFrame, column: str) -> pd.DataFrame:
            return rows.assign(**{column: rows[column].mask(rows[column] > time, time)})

        weather = known(self.weather.sort_values("issued"), "issued")
        return replace(
            self,
            events=known(self.events.dropna(subset="segment_id"), "announced"),
            weather=weather.drop_duplicates(tidy.WEATHER_KEY, keep="last"),
            inputs=known(self.inputs.sort_values("announced", na_position="first", kind="stable"), "announced"),
        )

    def with_closures(self, closed: pd.DataFrame, step_s: int) -> "Context":
        """Adds the (segment_id, time) rows that a status column marked. Each is known once its interval is over."""
        over = closed["time"] + pd.Timedelta(seconds=step_s)
        closures = pd.DataFrame({"segment_id": closed["segment_id"].astype("str"), "start": closed["time"]})
        closures = closures.assign(end=over, announced=over, impact=1.0)
        return replace(self, events=pd.concat([self.events, closures]))


def stations_with(weather: pd.DataFrame, column: str = "precipitation_mm") -> pd.DataFrame:
    """The position of each station that has values in `column`, by name."""
    return weather.dropna(subset=column).groupby("station")[["longitude", "latitude"]].max()
