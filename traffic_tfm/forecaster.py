"""Frames in, frames out: no project folder, no store and no MLflow."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

import pandas as pd

from traffic_tfm.display import Parts, Result
from traffic_tfm.errors import DamagedModelError, InputError, NoModelError, some, without_settings
from traffic_tfm.evaluation import validation
from traffic_tfm.evaluation.backtest import Backtest, Split, backtest
from traffic_tfm.evaluation.origins import Origins
from traffic_tfm.forecasting.bundle import load_bundle, save_bundle
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.outlook import Outlook
from traffic_tfm.ingest import from_frames
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats.tables import cell_text
from traffic_tfm.ingest.from_frames import Choices
from traffic_tfm.ingest.origin_lists import OriginList, wanted_origins
from traffic_tfm.instants import Time, optional_time
from traffic_tfm.learning import fit_with_progress, without_later_segments
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.frames import FrameHistory
from traffic_tfm.panel.spans import cut_spans
from traffic_tfm.progress import say
from traffic_tfm.saving import writing
from traffic_tfm.task import EVERYWHERE, parse_duration
from traffic_tfm.training.fitted import Lineage
from traffic_tfm.training.options import FitOptions, ModelSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
CARD = "forecaster.json"
MAX_SPLITS = 100


@dataclass(frozen=True)
class _Learnt:
    choices: Choices  # with nothing left open
    options: FitOptions
    history: FrameHistory
    model: Model
    reason: str  # why this model forecasts


class Forecaster(Result):
    """Forecasts one measure from a long frame with the columns `segment_id`, `time` and that measure.

    Durations are text such as `15min`. Times without an offset are local to `timezone`. `step` and `measure` are by
    default the frame's, and the horizon is 1d at hourly steps and 1h at shorter ones. `country`, such as `DE-BE`,
    brings the holidays. `unit` is that of the readings, such as `km/h`. With `use_temperature`, the weather's
    temperature is an input too.
    """

    def __init__(
        self,
        horizon: str | None = None,
        *,
        timezone: str | None = None,
        country: str | None = None,
        step: str | None = None,
        measure: str | None = None,
        unit: str | None = None,
        use_temperature: bool = False,
    ) -> None:
        self._choices = Choices(
            horizon, timezone and str(timezone), country, step, measure, unit, use_temperature=use_temperature
        )
        self._learnt: _Learnt | None = None

    def fit(
        self,
        readings: pd.DataFrame,
        segments: pd.DataFrame | None = None,
        *,
        links: pd.DataFrame | None = None,
        weather: pd.DataFrame | None = None,
        events: pd.DataFrame | None = None,
        inputs: pd.DataFrame | None = None,
        calendars: pd.DataFrame | None = None,
        max_time: str | None = None,
        max_steps: int | None = None,
        train_end: Time = None,
        validation_end: Time = None,
        seed: int = 0,
        **settings: Unpack[ModelSettings],
    ) -> Self:
        """Trains as `Project.train` does, and by default keeps the last tenth of the readings for `backtest`.

        If the model does not beat the baselines on the validation span, the better baseline forecasts in its place.
        """
        max_time_s = None if max_time is None else parse_duration(max_time)
        options = FitOptions(max_time_s, max_steps, seed).with_settings(settings)
        with _reading_frames() as findings:
            choices = self._choices.decided_by(readings, segments)
            config = choices.config()
            context = from_frames.read_context(config, segments, links, calendars, findings)
            context = from_frames.with_weather_and_events(context, weather, events, findings)
            context = replace(from_frames.with_inputs(context, inputs, findings), has_events=events is not None)
            history = FrameHistory.of(config, from_frames.read_readings(readings, config, findings), context)
            roads = pd.Index(context.segments["segment_id"])
            from_frames.note_unknown_ids(
                "ids of readings are not among the segments", history.segment_ids, roads, findings
            )
            _note_places_without_readings(history, findings)
        model, reason = _learn(
            history,
            options,
            optional_time(train_end, config.timezone, "train end"),
            optional_time(validation_end, config.timezone, "validation end"),
        )
        self._learnt = _Learnt(choices, options, history, model, reason)
        return self

    def predict(
        self,
        readings: pd.DataFrame | None = None,
        origin: Time = None,
        *,
        weather: pd.DataFrame | None = None,
        events: pd.DataFrame | None = None,
        inputs: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Forecast rows from `origin`, by default from the end of the readings. Only readings before it are used.

        With `readings`, it forecasts the segments that they name, and those from `fit` supply the weeks before.
        `weather`, `events` and `inputs` add to those from `fit`. None of them is kept for later calls.
        """
        return self._outlook(readings, origin, weather, events, inputs).rows()

    def plot(self, segment: object, readings: pd.DataFrame | None = None, origin: Time = None) -> "Figure":
        """One segment's forecast among its readings. A notebook shows the figure; elsewhere, call its `savefig`."""
        from traffic_tfm.evaluation.plots import forecast_figure  # matplotlib is slow to import

        return forecast_figure(self._outlook(readings, origin), cell_text(segment))

    def backtest(
        self,
        *,
        start: Time = None,
        end: Time = None,
        every: str | None = None,
        origins: OriginList = None,
        splits: int = 1,
    ) -> Backtest:
        """Scores forecasts from origins in [start, end), by default over the test span.

        With several `splits`, the origins are cut into that many consecutive parts. Each part gets a model of its own,
        trained as in `fit` on the readings before it, so `start` may then lie within what `fit` trained on.
        """
        history, model = self._fitted().history, self._fitted().model
        found = wanted_origins(history.config.timezone, start, end, every, origins).find(history, model)
        most_splits = min(found.times.nunique(), MAX_SPLITS)
        if splits not in range(1, most_splits + 1):
            raise InputError(f"`splits` must be a whole number from 1 to {most_splits}.")
        if splits == 1:
            return backtest(history, [(model, found)])[0]
        found.check(history)
        return backtest(history, [self._split(part) for part in found.in_parts(int(splits))])[0]

    def save(self, folder: str | Path) -> None:
        """Writes the model with the frames that `fit` was given. It replaces only a folder that `save` wrote."""
        learnt, folder = self._fitted(), Path(folder).expanduser()
        context = learnt.history.whole_context
        frames = {
            "readings": learnt.history.readings,
            "weather": context.weather,
            "events": context.events,
            "inputs": context.inputs,
        }
        card = {
            "format": FORMAT,
            "choices": asdict(learnt.choices),
            "options": asdict(learnt.options),
            "reason": learnt.reason,
        }
        aside = folder / ".unfinished"  # so that a full disk leaves an earlier forecaster whole
        with writing(folder):
            if set(folder.glob("*")) - {aside} and not (folder / CARD).exists():
                raise InputError(f"{folder} holds other files. Save the forecaster in a new or empty folder.")
            try:
                save_bundle(aside, learnt.model, context)
                for name, frame in frames.items():
                    frame.to_parquet(aside / f"{name}.parquet")
                (aside / CARD).write_text(json.dumps(card, indent=1))
                for file in aside.iterdir():
                    file.replace(folder / file.name)
            finally:
                shutil.rmtree(aside, ignore_errors=True)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        folder = Path(folder).expanduser()
        if not (folder / CARD).is_file():
            raise InputError(f"{folder} has no {CARD}, so `Forecaster.save` did not write it.")
        try:
            card = json.loads((folder / CARD).read_text())
            if card["format"] > FORMAT:
                raise InputError(
                    f"{folder} has format {card['format']}, and this release reads {FORMAT}. Upgrade traffic-tfm."
                )
            model, context = load_bundle(folder)
            frames = {
                name: pd.read_parquet(folder / f"{name}.parquet")
                for name in ("readings", "weather", "events", "inputs")
            }
            choices, options = Choices(**card["choices"]), FitOptions(**card["options"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedModelError(f"The forecaster in {folder} is damaged ({error}). Save it again.") from None
        context = replace(context.with_weather(frames["weather"]), events=frames["events"], inputs=frames["inputs"])
        history = FrameHistory.of(choices.config(), frames["readings"], context)
        forecaster = cls()
        forecaster._choices = choices
        forecaster._learnt = _Learnt(choices, options, history, model, card["reason"])
        return forecaster

    def parts(self) -> Parts:
        if not self._learnt:
            return ["A forecaster that is not fitted yet."]
        choices, history = self._learnt.choices, self._learnt.history
        return [
            f"A forecaster of {choices.measure} on {len(history.segment_ids):,} segments, every {choices.step} and "
            f"{choices.horizon} ahead, in {choices.timezone}.",
            self._learnt.reason,
        ]

    def _fitted(self) -> _Learnt:
        if not self._learnt:
            raise NoModelError("This forecaster has no model yet. Call `fit`, or `Forecaster.load`.")
        return self._learnt

    def _outlook(
        self,
        readings: pd.DataFrame | None,
        origin: Time,
        weather: pd.DataFrame | None = None,
        events: pd.DataFrame | None = None,
        inputs: pd.DataFrame | None = None,
    ) -> Outlook:
        history, model = self._fitted().history, self._fitted().model
        with _reading_frames() as findings:
            context = from_frames.with_weather_and_events(history.whole_context, weather, events, findings)
            history = replace(history, whole_context=from_frames.with_inputs(context, inputs, findings))
            if readings is not None:
                fitted_ids = history.segment_ids
                history = history.continued_by(from_frames.read_readings(readings, history.config, findings))
                from_frames.note_unknown_ids("segments are new", history.segment_ids, fitted_ids, findings)
            elif events is not None or inputs is not None:
                _note_places_without_readings(history, findings)
            _note_untrained(history, model, findings)
            if weather is not None and not model.uses_future_weather:
                findings.note(
                    "Weather ahead has no effect, since the weather for `fit` did not reach past its readings."
                )
        return Outlook.load(model, history, optional_time(origin, history.config.timezone, "origin"))

    def _split(self, origins: Origins) -> Split:
        learnt = self._fitted()
        if origins.first == pd.Timestamp(learnt.model.lineage.validation_end):
            return learnt.model, origins
        return _learn(learnt.history, learnt.options, None, origins.first)[0], origins


def _learn(
    history: FrameHistory, options: FitOptions, train_end: datetime | None, validation_end: datetime | None
) -> tuple[Model, str]:
    """Returns the model that is to forecast, and a sentence on why it is that one."""
    panel = load_panel(history)
    spans = cut_spans(panel, train_end, validation_end)
    history, panel = without_later_segments(history, panel, spans)
    fitted = fit_with_progress(panel, spans, options)
    unit = history.config.unit(history.task.measure)
    model, windows = validation.calibrated_model(fitted, Lineage.of(panel, spans, history.sequence), unit, panel)
    verdict = validation.contest(model, None, history, windows)
    reason = f"The Transformer forecasts: {verdict.reason}."
    if not verdict.promoted:
        scores = validation.validation_scores(model.as_baseline("persistence"), windows)  # they include both baselines
        model = validation.best_baseline(model, scores, windows)
        reason = f"The baseline {model.version} stands in for the Transformer: {verdict.reason}."
    say(reason)
    return model, reason


def _note_untrained(history: FrameHistory, model: Model, findings: Findings) -> None:
    context = history.whole_context
    names = {*context.events["kind"].dropna().unique(), *context.inputs["name"].unique()}
    if model.network and (untrained := sorted(names - set(model.own_inputs))):
        findings.note(f"Training never showed these events and inputs, so they have no effect: {some(untrained)}.")


def _note_places_without_readings(history: FrameHistory, findings: Findings) -> None:
    for kind, rows in (("events", history.whole_context.events), ("inputs", history.whole_context.inputs)):
        ids = pd.Index(rows["segment_id"].dropna().unique()).drop(EVERYWHERE, errors="ignore")
        from_frames.note_unknown_ids(f"segments with {kind} have no readings", ids, history.segment_ids, findings)


@contextmanager
def _reading_frames() -> Iterator[Findings]:
    """Afterwards, it says which rows were rejected or repeated."""
    findings = Findings()
    with without_settings():
        yield findings
    if described := from_frames.describe_findings(findings):
        say(described)
