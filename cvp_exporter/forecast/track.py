"""The forecasts of one running turn: the one that stands, and those that stood."""

from array import array
from enum import IntEnum
from math import expm1, log1p, nan
from struct import Struct as Layout
from typing import Protocol

import numpy as np
from msgspec import DecodeError, Struct, msgpack
from numpy.typing import NDArray

from cvp_exporter.events import PlanChanged
from cvp_exporter.forecast.calibration import AdaptiveConformal, Group
from cvp_exporter.forecast.chances import chance_within
from cvp_exporter.forecast.estimate import SizeEstimate
from cvp_exporter.forecast.features import ELAPSED, FEATURES, Phrases, TurnFeatures
from cvp_exporter.forecast.features.pace import Pace
from cvp_exporter.forecast.forecast import BAND_NAMES, HORIZONS_S, MAX_TURN_S, TICK_S, Confidence, Forecast, Triple
from cvp_exporter.forecast.history import SessionHistory, Summary, UserHistory
from cvp_exporter.forecast.memory import Recollection
from cvp_exporter.forecast.personal import PersonalCorrection
from cvp_exporter.forecast.progress import MIN_PROGRESS, damp, progress
from cvp_exporter.forecast.ticks import Array, bands_of
from cvp_exporter.forecast.words import WordScorer
from cvp_exporter.turns.state import Step, Turn

SAMPLE_DENSITY = 12  # ticks kept as training rows each time a turn's length grows by a factor of e
MAX_BATCH = 2048
_CONFIDENCES = list(Confidence)
_as_floats = Layout(f"{len(FEATURES)}f").pack  # twice as fast as NumPy or `array` at taking a list


class Tick(IntEnum):
    """Columns of a turn's recorded ticks. Forecasts are log1p of seconds."""

    ELAPSED = 0
    MODEL = 1  # three columns
    CALIBRATED = 4  # three columns
    SERVED = 7
    ESTIMATE = 8
    DONE = 9  # two columns: the chances of ending within HORIZONS_S
    PROGRESS = 11
    CONFIDENCE = 12  # its place in `Confidence`
    COLUMNS = 13


class Predictor(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def lexicon(self) -> WordScorer: ...
    def predict(self, rows: NDArray[np.float32]) -> Array: ...
    def confidence(self, log_width: float) -> Confidence: ...


class _Learned(Struct, frozen=True):
    history: list[Summary]
    recollections: list[Recollection]
    personal: bytes
    calibration: dict[str, Group]
    carried: bytes


class Track:
    """`forecast` and `forecast_at_s` are in the log's own seconds."""

    def __init__(self, turn: Turn, session: SessionHistory, per_ms: float, model: Predictor) -> None:
        self.turn = turn
        self.pace = Pace(per_ms)
        self.features = TurnFeatures(turn, self.pace, session, model.lexicon)
        self.model_id = model.id  # at the turn's start
        self.estimate: SizeEstimate | None = None
        self.forecast: Forecast | None = None
        self.forecast_at_s = 0.0  # the elapsed time that it was made for
        self._progress = self._least_progress = MIN_PROGRESS
        self._progress_at_s = 0.0
        self.ticks = array("f")
        self.samples = array("f")  # rows of FEATURES, each followed by the number of ticks that it stands for
        self.sample_phrases: list[Phrases] = []
        self.sample_published = array("f")  # the three log quantiles that stood
        self.sample_medians = array("f")  # as the personal correction left them
        self.damped: Triple | None = None
        self.damped_event_ms = -1

    @property
    def progress(self) -> float:
        """Set it to what was last shown before a restart, and it will not be less."""
        return max(self._progress, self._least_progress)

    @progress.setter
    def progress(self, shown: float) -> None:
        self._least_progress = shown

    def advance(self, elapsed_s: float, remaining_s: float, plan: PlanChanged | None) -> None:
        passed_s, self._progress_at_s = max(elapsed_s - self._progress_at_s, 0), elapsed_s
        self._progress = progress(self._progress, passed_s, elapsed_s, remaining_s, plan)

    def step_ended(self, step: Step) -> None:
        self.pace.add(step)

    def plan_changed(self) -> None:
        self.features.plan_changed()

    def sample_stride(self, tick: int) -> int:
        """Zero if this tick is not kept. The turn's start varies the choice, so that all instants get sampled."""
        stride = max(1, tick // SAMPLE_DENSITY)
        return 0 if (tick + self.turn.start_ms) % stride else stride


class Reading:
    """A forecast that was asked for. `forecast` and `progress` are set once the forecaster has flushed."""

    def __init__(
        self, track: Track, time_ms: int, history: UserHistory, remember: bool, tick: int, served: bool
    ) -> None:
        turn, self.served = track.turn, served
        self.track, self.time_ms, self.remember, self.tick = track, time_ms, remember, tick
        self.row, self.phrases = track.features.at(time_ms, history)
        self.packed_row = _as_floats(*self.row)
        self.elapsed_s, self.origin = self.row[ELAPSED], turn.origin
        self.event_ms = turn.work_event_ms
        self.plan: PlanChanged | None = turn.plan
        self.estimate = nan if track.estimate is None else track.estimate.log_remaining(self.elapsed_s, turn.steps)
        self.forecast: Forecast
        self.progress: float


class Forecaster:
    """Takes features at once but runs the model in batches, which is five times as fast.

    A forecast is the trees' quantiles, moved by the personal correction, damped, and calibrated. Flush before any of
    those changes. `time_scale` is how many seconds of a real turn one second of
    the log stands for; it is 1 except in the demo. Features and ticks are in real seconds.
    """

    def __init__(
        self,
        model: Predictor,
        time_scale: float = 1,
        estimate_weight: float = 0,
    ) -> None:
        self.model = model
        self.history = UserHistory()
        self.personal = PersonalCorrection()
        self.calibrator = AdaptiveConformal()
        self.carried = np.zeros((len(BAND_NAMES), 3))  # what keeps the level from moving when the model changes
        self.time_scale = time_scale
        self.tick_ms = TICK_S * 1000 / time_scale
        self._horizons = [log1p(seconds * time_scale) for seconds in HORIZONS_S]
        self._estimate_weight = estimate_weight
        self._pending: list[Reading] = []

    def state(self) -> bytes:
        """All that has been learned. It can be restored under the same FEATURE_SET."""
        learned = _Learned(
            history=[turn for turns in self.history.turns.values() for turn in turns],
            recollections=list(self.history.memory.known.values()),
            personal=self.personal.memory.tobytes(),
            calibration=self.calibrator.groups,
            carried=self.carried.tobytes(),
        )
        return msgpack.encode(learned)

    def restore(self, state: bytes) -> None:
        """Raises DecodeError, and changes nothing, if the state is damaged."""
        learned = msgpack.decode(state, type=_Learned)
        try:
            weights = np.frombuffer(learned.personal, dtype=np.float32).reshape(self.personal.memory.shape)
            carried = np.frombuffer(learned.carried).reshape(self.carried.shape)
        except ValueError as error:
            raise DecodeError(str(error)) from error
        self.history = UserHistory(learned.history, learned.recollections)
        self.personal.restore(weights)
        self.calibrator.restore(learned.calibration)
        self.carried = carried.copy()

    def track(self, turn: Turn, session: SessionHistory) -> Track:
        return Track(turn, session, self.time_scale / 1000, self.model)

    def ask(self, track: Track, time_ms: int, remember: bool = False, tick: int = 0, served: bool = True) -> Reading:
        """Only a reading that is to be remembered moves the damping and the progress. Only a tick is scored."""
        self._pending.append(reading := Reading(track, time_ms, self.history, remember, tick, served))
        if len(self._pending) >= MAX_BATCH:
            self.flush()
        return reading

    def flush(self) -> None:
        if not (pending := self._pending):
            return
        self._pending = []
        rows = np.frombuffer(b"".join([each.packed_row for each in pending]), np.float32).reshape(len(pending), -1)
        predicted = self.model.predict(rows)
        personal = predicted + self.carried[bands_of(rows[:, ELAPSED])]
        personal += self.personal.predict_many(rows, [reading.phrases for reading in pending])
        for reading, raw, corrected in zip(pending, predicted.tolist(), personal.tolist(), strict=True):
            self._publish(reading, raw, corrected)

    def _publish(self, reading: Reading, raw: Triple, corrected: Triple) -> None:
        track, elapsed, scale = reading.track, reading.elapsed_s, self.time_scale
        blended = damped = corrected
        if track.damped is not None and reading.event_ms == track.damped_event_ms:
            blended = damped = damp(track.damped, corrected)
        if self._estimate_weight and reading.estimate == reading.estimate:
            pull = self._estimate_weight * (reading.estimate - damped[1])
            blended = damped[0] + pull, damped[1] + pull, damped[2] + pull
        confidence = self.model.confidence(damped[2] - damped[0])
        groups = reading.origin, track.turn.session.agent, confidence
        quantiles = self.calibrator.predict_one({"elapsed": elapsed, "quantiles": blended, "groups": groups})
        lower_s, median_s, upper_s = map(expm1, quantiles)
        soon, later = chance_within(self._horizons[0], quantiles), chance_within(self._horizons[1], quantiles)
        track.forecast = Forecast(median_s / scale, lower_s / scale, upper_s / scale, confidence, soon, later)
        track.forecast_at_s = elapsed / scale
        if reading.remember:
            track.damped, track.damped_event_ms = damped, reading.event_ms
            track.advance(elapsed, median_s, reading.plan)
        reading.forecast, reading.progress = track.forecast, track.progress
        if reading.tick and elapsed <= MAX_TURN_S:
            track.ticks.fromlist([elapsed, *raw, *quantiles, reading.served, reading.estimate])
            track.ticks.fromlist([soon, later, reading.progress, _CONFIDENCES.index(confidence)])
            if stride := track.sample_stride(reading.tick):
                track.samples.frombytes(reading.packed_row)
                track.samples.append(stride)
                track.sample_phrases.append(reading.phrases)
                track.sample_published.extend(quantiles)
                track.sample_medians.append(corrected[1])
