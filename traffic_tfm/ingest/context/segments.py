"""Reads road segments and edge lists."""

from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import pandas as pd
import shapely

from traffic_tfm.config import LinkSource, SegmentSource
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import cells
from traffic_tfm.ingest.formats.geometry import WGS84, Features, open_features
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import Table

TEXT_ATTRIBUTES = ("name", "direction", "road_class", "from_node", "to_node")
METRES_PER_UNIT = {"m": 1.0, "km": 1000.0, "mi": 1609.344, "ft": 0.3048}


def read_segments(
    inputs: Sequence[Path | Features], source: SegmentSource, zone: str | None, findings: Findings
) -> gpd.GeoDataFrame:
    """Returns one row for each id. Its distinct lines are joined, and of its points the first is kept."""
    tables = [features for given in inputs for features in open_features(given, source, source.segment_id)]
    rows = pd.concat([_rows(features, source, zone, findings) for features in tables], ignore_index=True)
    if rows.empty:
        raise InputError(f"{tables[0].table.label} holds no segment with an id. Check its rows, and `segment_id`.")
    segments = rows.groupby("segment_id").first()
    lines = rows[shapely.get_dimensions(rows["geometry"]) == 1]
    lines = lines.assign(wkb=shapely.to_wkb(lines["geometry"])).drop_duplicates(["segment_id", "wkb"])
    several = lines[lines.duplicated("segment_id", keep=False)]
    if len(several):
        parts, row = shapely.get_parts(several["geometry"].to_numpy(), return_index=True)
        codes, ids = pd.factorize(several["segment_id"].to_numpy()[row], sort=True)
        order = codes.argsort(kind="stable")
        merged = shapely.line_merge(shapely.multilinestrings(parts[order], indices=codes[order]), directed=True)
        segments.loc[ids, "geometry"] = merged
        # Lengths add up, unless the rows all repeat one, which is then the whole segment's.
        lengths = several.groupby("segment_id")["length_m"]
        segments.loc[ids, "length_m"] = lengths.sum(min_count=1).where(lengths.nunique() > 1, lengths.first())
        findings.note(f"{len(ids):,} segment ids have several lines; each id's lines are joined into one segment.")
    return gpd.GeoDataFrame(segments.reset_index(), geometry="geometry", crs=WGS84)


def _rows(features: Features, source: SegmentSource, zone: str | None, findings: Findings) -> pd.DataFrame:
    table = features.table
    ids = [table.column(name, "segment_id") for name in source.segment_id]
    columns = {name: table.optional(getattr(source, name), name) for name in (*TEXT_ATTRIBUTES, "lanes", "speed_limit")}
    columns["length_m"] = table.column(source.length, "length") if source.length else table.find("length_m")
    frame, shapes = features.locate([*ids, *columns.values()], source, zone)
    rows = pd.DataFrame({"segment_id": cells.text(frame, ids), "geometry": pd.Series(shapes, frame.index, object)})
    for name, column in columns.items():
        if name in TEXT_ATTRIBUTES:
            texts = cells.text(frame, [column]) if column else pd.Series("", frame.index)
            rows[name] = texts.mask(texts.str.lower().isin(["", "null"]))
        elif column:
            in_thousands = name == "length_m" and source.length_unit in ("m", "ft")
            numbers = cells.numbers(frame[column], source, f"{table.label}, column {column!r}", in_thousands)
            wrong = frame[column][numbers.unreadable]
            findings.reject(table.label, wrong.index, column, wrong.to_numpy(), "attribute is not a number")
            rows[name] = pd.Series(numbers.values, frame.index).where(numbers.values > 0)
        else:
            rows[name] = float("nan")
    nameless = rows["segment_id"] == ""
    findings.reject(table.label, rows.index[nameless], ids[0], "", "no usable segment id")
    return rows[~nameless].assign(length_m=rows["length_m"] * METRES_PER_UNIT[source.length_unit])


def read_links(inputs: Sequence[Path | Table], source: LinkSource) -> pd.DataFrame:
    """Returns `from_id` and `to_id`. Traffic flows from the one segment into the other."""
    parts = []
    for table in (table for given in inputs for table in open_tables(given, source, [source.from_id, source.to_id])):
        columns = {name: table.column(getattr(source, name), name) for name in ("from_id", "to_id")}
        frame = table.distinct(columns.values())
        parts.append(pd.DataFrame({name: cells.text(frame, [column]) for name, column in columns.items()}))
    links = pd.concat(parts)
    return links[links.ne("").all(axis=1)].drop_duplicates()
