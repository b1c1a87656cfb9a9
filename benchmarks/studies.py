"""What each input adds, how the model copes with live conditions, a week ahead, and fine-tuning.

Run it after `benchmarks.compare`, whose models it uses. Each study's table is kept in .bench/.
"""

import argparse
import math
import pickle
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from benchmarks.data_sets import RESULTS, SPAN_STRIDE, DataSet
from benchmarks.entrants import PRODUCT
from benchmarks.markdown import markdown
from benchmarks.tables import errors
from traffic_tfm.evaluation.evaluate import evaluate
from traffic_tfm.forecasting.model import Model, load_network
from traffic_tfm.forecasting.predict import Request, predict
from traffic_tfm.panel.day_flags import DAY_FLAGS
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.windows import Windows
from traffic_tfm.task import MEDIAN
from traffic_tfm.training.fit import fit
from traffic_tfm.training.fitted import Lineage
from traffic_tfm.training.options import FitOptions

ABLATION_STEPS, ABLATION_ROWS = 1500, 100_000
CONDITION_ORIGINS = 60
Table = Iterator[dict[str, str]]


def without_holidays(panel: Panel) -> Panel:
    flags = torch.zeros_like(panel.day_flags)
    flags[:, DAY_FLAGS.index("rest_day")] = panel.weekday >= 5
    return replace(panel, day_flags=flags, day_kind=(panel.weekday - 4).clamp_min(0))


def without_weather(panel: Panel) -> Panel:
    return replace(panel, weather=replace(panel.weather, keys=panel.weather.keys[:0]))


def showing(data: DataSet, shown: Panel) -> Windows:
    """The model's windows come from `shown`, and the slices from the true panel."""
    windows = Windows(data.panel, data.level)
    windows.cut = Windows(shown, data.level).cut
    return windows


def ablation(data: DataSet) -> Table:
    """Each variant is trained anew, for the same steps from the same seed."""
    variants: dict[str, Callable[[Panel], Panel]] = {"everything": lambda panel: panel}
    if data.panel.weather_ahead != "none":
        variants |= {"no holidays": without_holidays, "no weather": without_weather}
    spans, lineage = data.spans, Lineage.of(data.panel, data.spans, 0)

    def scored(name: str, model: Model, shown: Panel) -> dict[str, str]:
        windows = showing(data, shown)
        validation, test = (
            evaluate(model, windows, Request.everything(shown, torch.arange(start, stop), ABLATION_ROWS), stop)
            for start, stop in ((spans.train_end, spans.validation_end), (spans.validation_end, spans.end))
        )
        parts = [part for part in ("holidays", "rain") if (part, "model") in test.by_slice.index]
        row = {"": f"{data.name}, {name}", "Validation": f"{validation.mae():#.4g}", "Test": f"{test.mae():#.4g}"}
        return row | {f"Test, {part}": f"{test.mae(part=part):#.4g}" for part in parts}

    for name, change in variants.items():
        panel = change(data.panel)
        fitted = fit(panel, spans, FitOptions(max_steps=ABLATION_STEPS))
        model = Model(name, lineage, data.level, None, network := load_network(fitted.config, fitted.weights))
        yield scored(name, model, panel)
        if name == "everything":
            network.forward = network.step_by_step
            yield scored("decoded step by step", model, panel)


def conditions(data: DataSet) -> Table:
    """On the segments that are affected: the MAE of the model and of the weekly profile, which sees the same."""
    panel, entrant = data.panel, pickle.loads((data.results / f"{PRODUCT}.pickle").read_bytes())
    model = replace(data.project().workspace.serving(panel.task).copies.load(entrant.copy), calibration=None)
    everyone, day = torch.arange(len(panel.segment_ids)), panel.task.steps_per_day
    late = {minutes: math.ceil(60 * minutes / panel.task.step_s) for minutes in (15, 60)}
    cases = {  # the steps around the origin that are missing, and on which segments
        "on time": (0, 0, everyone),
        **{f"{minutes} min late": (-steps, 0, everyone) for minutes, steps in late.items()},
        "a third dead for a day": (-day, 0, everyone[::3]),
        "one day of history": (-len(panel.values), -day, everyone[::10]),
    } | ({} if panel.weather_ahead == "none" else {"no weather": (0, 0, everyone)})
    last = data.spans.end - panel.task.horizon
    origins = torch.randint(
        data.spans.validation_end, last, (CONDITION_ORIGINS, 1), generator=torch.Generator().manual_seed(0)
    )
    row = {"": data.name}
    for name, (first, stop, affected) in cases.items():
        misses = []
        for origin in origins:
            shown = replace(without_weather(panel) if name == "no weather" else panel, values=panel.values.clone())
            shown.values[max(int(origin) + first, 0) : int(origin) + stop, affected] = math.nan
            windows = Windows(shown, model.level)
            for batch in predict(model, windows, Request.everything(shown, origin)):
                actual = batch.rows(windows.targets(batch.request.origins, batch.request.tiles, windows.steps))
                both = torch.stack([batch.quantiles[..., MEDIAN], batch.rows(batch.window.weekly_profile())])
                misses.append((both - actual)[:, torch.isin(batch.segment, affected)].flatten(1))
        row[name] = " / ".join(f"{mae:#.3g}".rstrip(".") for mae in torch.cat(misses, 1).abs().nanmean(1))
    yield row


def weather(data: DataSet) -> Table:
    """The fully trained model, with the weather shown and hidden."""
    entrant = pickle.loads((data.results / f"{PRODUCT}.pickle").read_bytes())
    model = replace(data.project().workspace.serving(data.panel.task).copies.load(entrant.copy), calibration=None)
    request = Request.everything(data.panel, torch.arange(data.spans.validation_end, data.spans.end, 5))
    for name, shown in (("shown", data.panel), ("hidden", without_weather(data.panel))):
        scores = evaluate(model, showing(data, shown), request, data.spans.end)
        yield {"Weather": name, "MAE": f"{scores.mae():#.4g}", "In wet hours": f"{scores.mae(part='rain'):#.4g}"}


def week_ahead(data: DataSet) -> Table:
    project = data.project("week ahead", horizon="7d")
    project.train(max_time="3min", **data.split)
    [result] = project.backtest(every="13h")
    leads = result.scores.by_lead
    day = (leads.index.get_level_values("lead") - 1) // data.panel.task.steps_per_day + 1
    key = [leads.index.get_level_values("forecaster"), day]
    by_day = (leads["mae"] * leads["scored"]).groupby(key).sum() / leads["scored"].groupby(key).sum()
    for name in ("model", "weekly_profile"):
        yield {"": name} | {f"Day {number}": f"{mae:.1f}" for number, mae in by_day[name].items()}


def fine_tuning(data: DataSet, source: DataSet) -> Table:
    """The two weeks before the test span are all the history there is. The week after them is scored."""
    end, week = pd.Timestamp(data.split["validation_end"]), pd.Timedelta(days=7)
    file = data.results / "three weeks.parquet"
    rows = pd.read_parquet(data.folder / "observations.parquet")
    rows[rows["time"].between(end - 2 * week, end + week)].to_parquet(file)
    project, row = data.project("two weeks", observations=file), {"": f"{source.name} to {data.name}"}
    for name, options in {
        "From nothing, 25 s": {"max_time": "25s"},
        "Fine-tuned, 25 s": {"init_from": source.project().folder},
    }.items():
        project.train(validation_end=end, **options)
        [result] = project.backtest(every=f"{7 * data.panel.task.step_s}s")
        row[name] = f"{result.scores.mae():#.4g}"
    yield row | {"Weekly profile": f"{result.scores.mae('weekly_profile'):#.4g}"}


def refresh(data: DataSet) -> Table:
    """The whole command, start-up and registration included."""
    with TemporaryDirectory() as scratch:
        folder = shutil.copytree(data.project().folder, Path(scratch, "project"))
        command = [Path(sys.executable).with_name("traffic-tfm"), "train", "-p", folder, "--init-from", "champion"]
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        yield {"": data.name, "train --init-from champion, s": f"{time.perf_counter() - began:.0f}"}


def time_to_match(data: DataSet) -> Table:
    """Whole `train` calls with ever more time, until the MAE is that of the best trained peer."""
    rows = data.span()
    saved = {path.stem: torch.load(path) for path in data.results.glob("*.scores") if path.stem != PRODUCT}
    mae, name = min((float(errors(data, rows, r["span"]).abs().nanmean()), n) for n, r in saved.items() if r["final_s"])
    project, row = (
        data.project("short runs"),
        {"": data.name, "Best peer": f"{name}, {mae:#.4g} after {saved[name]['final_s']:.0f} s"},
    )
    for seconds in (20, 60, 150):
        began = time.perf_counter()
        project.train(max_time=f"{seconds}s", **data.split)
        took = time.perf_counter() - began
        [result] = project.backtest(every=f"{SPAN_STRIDE * data.panel.task.step_s}s")
        row["traffic-tfm"] = f"{result.scores.mae():#.4g} after {took:.0f} s"
        if result.scores.mae() <= mae:
            break
    yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with pems08, berlin, bay26 and aarhus")
    parser.add_argument("--only", nargs="+", help="names of studies")
    given = parser.parse_args()
    pems08, berlin, bay26, aarhus = (DataSet(given.folder / name) for name in ("pems08", "berlin", "bay26", "aarhus"))
    studies = {
        "time-to-match": [time_to_match(data) for data in (pems08, berlin, bay26, aarhus)],
        "ablation": [ablation(data) for data in (berlin, bay26)],
        "conditions": [conditions(data) for data in (pems08, berlin, bay26, aarhus)],
        "weather": [weather(berlin)],
        "week-ahead": [week_ahead(berlin)],
        "fine-tuning": [fine_tuning(bay26, aarhus), fine_tuning(aarhus, bay26), fine_tuning(berlin, pems08)],
        "refresh": [refresh(berlin)],
    }
    for name in given.only or studies:
        if not (path := RESULTS / f"{name}.md").exists():
            path.write_text(markdown([row for table in studies[name] for row in table]))
        print(f"**{name}**\n\n{path.read_text()}", flush=True)


if __name__ == "__main__":
    main()
