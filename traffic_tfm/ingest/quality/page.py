"""Writes the report as one HTML file that needs nothing else."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from traffic_tfm.health.sensors import Sensors
from traffic_tfm.ingest.quality.coverage import Coverage
from traffic_tfm.saving import replacing
from traffic_tfm.store.tables import Table

SHOWN_SEGMENTS = 300
SHOWN_ROWS = 200
# The legend in page.html repeats these colours.
EMPTY = (238, 238, 238)
FULL = (0, 114, 178)
SUSPECT = (230, 159, 0)


def write_page(
    path: Path,
    lines: list[str],
    coverage: list[Coverage],
    sensors: dict[str, Sensors],
    not_mappable: list[str],
    rejected: Table,
    description: str | None,
) -> None:
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    examples = rejected.query(
        "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY reason ORDER BY file, t.row) AS n FROM t) "
        f"WHERE n <= 20 ORDER BY reason, n LIMIT {SHOWN_ROWS}"
    )
    page = template.render(
        description=description,
        lines=lines,
        maps=[_heat_map(measured, sensors.get(measured.measure)) for measured in coverage],
        not_mappable=not_mappable[:SHOWN_SEGMENTS],
        rejected=[] if examples is None else examples.to_pylist(),
    )
    with replacing(path) as part:
        part.write_text(page, "utf-8")


def _heat_map(coverage: Coverage, sensors: Sensors | None) -> dict[str, object]:
    """The segments that need a look come first."""
    segments = coverage.segments.assign(state="not forecast", since="")
    if sensors:
        since = sensors.rows["since"].dt.tz_convert(sensors.zone).dt.strftime("%Y-%m-%d")
        segments.update(
            sensors.rows[["state"]].assign(since=since.mask(sensors.rows["or_earlier"], since + " or earlier"))
        )
    health = segments["coverage"] - segments["suspect_days"] / len(coverage.days) - (segments["state"] != "ok")
    shown = health.to_numpy().argsort(kind="stable")[:SHOWN_SEGMENTS]
    rows = segments.iloc[shown].reset_index().to_dict("records")
    for row, place in zip(rows, shown, strict=True):
        row["strip"] = _strip(coverage.share[place], coverage.suspect[place])
    return {
        "measure": coverage.measure,
        "days": coverage.days,
        "rows": rows,
        "segments": len(segments),
        "wild": coverage.wild.head(SHOWN_ROWS).to_dict("records"),
        "all": _strip(coverage.share.mean(0), False),
    }


def _strip(share: np.ndarray, suspect: np.ndarray | bool) -> str:
    """Returns a PNG with one pixel for each day, as a data URL."""
    colours = np.array(EMPTY) + share.clip(0, 1)[:, None] * np.subtract(FULL, EMPTY)
    colours[suspect] = SUSPECT
    png = io.BytesIO()
    Image.fromarray(colours[None].astype(np.uint8)).save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
