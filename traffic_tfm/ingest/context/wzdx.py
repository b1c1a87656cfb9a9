"""Reads WZDx 4 feeds as a table of events in the tidy layout."""

import json
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from traffic_tfm.errors import InputError
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.formats.geometry import WGS84, Features
from traffic_tfm.ingest.formats.tables import frame_table

COLUMNS = ["event_id", "start", "end", "impact", "direction", "announced"]


def read_wzdx(path: Path) -> Features | None:
    """Returns the work zones, or None if the file is no WZDx feed. A zone with a broken shape gets no geometry."""
    if files.suffix(path.name) not in (".json", ".geojson"):
        return None
    with files.reading(path), files.members(path)[0].open() as stream:
        feed = json.load(stream)
        if not (isinstance(feed, dict) and {"feed_info", "road_event_feed_info"} & set(feed)):
            return None
        kinds = [feature["properties"].get("core_details", {}).get("event_type") for feature in feed["features"]]
        if kinds and not any(kinds):
            raise InputError(
                f"{path} has no `core_details`, so it is older than WZDx 4. Use the publisher's version 4."
            )
        zones = [feature for feature, kind in zip(feed["features"], kinds, strict=True) if kind == "work-zone"]
        rows = pd.DataFrame([_row(zone) for zone in zones], columns=COLUMNS)
        shapes = shapely.from_geojson([json.dumps(zone.get("geometry")) for zone in zones], on_invalid="ignore")
    return Features(frame_table(str(path), rows), gpd.GeoSeries(shapes, crs=WGS84))


def _row(feature: dict[str, Any]) -> dict[str, Any]:
    zone = feature["properties"]
    core = zone["core_details"]
    end = zone.get("end_date")
    updated = core.get("update_date")
    if zone.get("event_status") == "completed" and updated and (not end or _moment(updated) < _moment(end)):
        end = updated  # it was finished ahead of plan
    return {
        "event_id": feature.get("id"),
        "start": zone.get("start_date"),
        "end": end,
        "impact": _impact(zone),
        "direction": core.get("direction"),
        "announced": core.get("creation_date"),
    }


def _moment(text: str) -> pd.Timestamp:
    return pd.to_datetime(text, utc=True, errors="coerce")  # type: ignore[return-value]


def _impact(zone: dict[str, Any]) -> str:
    """Returns the share of lanes that are closed, or the word in `vehicle_impact` where the lanes tell no more."""
    if zone.get("event_status") == "cancelled":
        return "0"
    stated: str = zone.get("vehicle_impact") or "unknown"
    closed = [lane.get("status") == "closed" for lane in zone.get("lanes") or [] if lane.get("type") == "general"]
    by_lanes = any(closed) and stated != "all-lanes-closed" and (not all(closed) or stated == "unknown")
    return str(sum(closed) / len(closed)) if by_lanes else stated
