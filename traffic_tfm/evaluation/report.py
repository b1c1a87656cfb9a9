"""A backtest as one HTML page, with its pictures inside."""

import base64
import io
import math
from pathlib import Path

import geopandas as gpd
import jinja2
import pandas as pd
import shapely
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from traffic_tfm.evaluation.evaluate import Scores

WORST_SHOWN = 15


def error_map(scores: Scores, segments: gpd.GeoDataFrame) -> dict[str, Figure]:
    """Empty where no scored segment has geometry."""
    shown = segments[segments.geometry.notna()].merge(scores.by_segment.reset_index(), on="segment_id")
    if shown.empty:
        return {}
    west, south, east, north = shown.total_bounds
    lines = shown.geom_type == "LineString"  # each direction moves to its own side of the road
    offset = max(east - west, north - south) / 180
    shown.loc[lines, "geometry"] = shapely.offset_curve(shown.geometry[lines].to_numpy(), -offset)
    figure = Figure((11, 5), layout="constrained")
    styles = {
        "MAE": {"column": "mae", "cmap": "viridis_r"},
        "Error below the weekly profile's (%)": {
            "column": 100 * shown["skill"].fillna(0),
            "cmap": "RdBu",
            "norm": TwoSlopeNorm(0, -50, 50),
        },
    }
    for axes, (title, style) in zip(figure.subplots(1, 2), styles.items(), strict=True):
        shown.plot(
            ax=axes,
            legend=True,
            legend_kwds={"shrink": 0.7},
            markersize=22,
            linewidth=2.2,
            aspect=1 / math.cos(math.radians(south)),
            **style,
        )
        axes.set(title=title, xticks=[], yticks=[], xlabel="", ylabel="", facecolor="#d9dde3")
    return {"error_map": figure}


def render(title: str, facts: list[str], scores: Scores, plots: dict[str, Figure], segments: pd.DataFrame) -> str:
    def picture(figure: Figure) -> str:
        content = io.BytesIO()
        figure.savefig(content, format="png")
        return base64.b64encode(content.getvalue()).decode()

    def with_baselines(table: pd.DataFrame) -> pd.DataFrame:
        model_scores = table.xs("model", level="forecaster")
        baseline_maes = table["mae"].unstack("forecaster").drop(columns="model")
        joined = model_scores.join(baseline_maes)
        return joined.assign(skill=1 - joined["mae"] / joined["weekly_profile"])

    leads = with_baselines(scores.by_lead)
    names = segments.set_index("segment_id")["name"].dropna()
    source = Path(__file__).with_name("report.html").read_text("utf-8")
    template: jinja2.Template = jinja2.Template(source, autoescape=True)
    return template.render(
        title=title,
        facts=facts,
        slices=with_baselines(scores.by_slice).to_dict("index"),
        leads=leads.iloc[:: math.ceil(len(leads) / 24)].to_dict("index"),
        worst=scores.by_segment.nlargest(WORST_SHOWN, "mae").to_dict("index"),
        least_skill=scores.by_segment.nsmallest(WORST_SHOWN, "skill").to_dict("index"),
        names=names.to_dict(),
        pictures={name: picture(figure) for name, figure in plots.items()},
    )
