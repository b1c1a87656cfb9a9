"""Well-known exports, each described by the general settings of `[[observations]]`."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    # `average_speed` in these files is a historical average, not the reading.
    "npmrds": {
        "segment_id": "tmc_code",
        "time": "measurement_tstamp",
        "stamps": "start",
        "speed": "speed",
        "units": {"speed": "mph"},
    },
    # The Data Clearinghouse's station 5-minute files. At 0 % observed, values are imputed, not read.
    "pems": {
        "header": [
            *("timestamp", "station", "district", "freeway", "direction", "lane_type", "length", "samples"),
            *("observed", "flow", "occupancy", "speed"),
        ],
        "segment_id": "station",
        "time": "timestamp",
        "date_order": "month-first",
        "timezone": "America/Los_Angeles",
        "stamps": "start",
        "volume": "flow",
        "occupancy": "occupancy",
        "speed": "speed",
        "units": {"speed": "mph", "occupancy": "fraction"},
        "quality": {"column": "observed", "minimum": 1},
    },
    "webtris": {
        "site": "{MIDAS ID}",
        "time": ["Local Date", "Local Time"],
        "timezone": "Europe/London",
        "stamps": "end",
        "volume": "Total Carriageway Flow",
        "speed": "Speed Value",
        "units": {"speed": "km/h"},
    },
}

# Where `site` names a label that a file's title rows lack, these are tried. WebTRIS labels an id by its kind of site.
# They are not part of the preset, because a change to a preset makes every project that uses it read its files again.
OTHER_SITE_LABELS = {"MIDAS ID": ["TMU ID"]}
