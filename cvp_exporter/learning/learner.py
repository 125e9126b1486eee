"""The loop around a forecaster: it is taught each ended turn, its errors are watched, and its model is replaced."""

from collections import deque
from collections.abc import Iterable

from msgspec import Struct, msgpack

from cvp_exporter.events import Origin
from cvp_exporter.forecast.features import FEATURE_SET
from cvp_exporter.forecast.model import Model
from cvp_exporter.forecast.track import Forecaster, Tick
from cvp_exporter.learning.adaptation import adapt, carry_over
from cvp_exporter.learning.drift import DriftMonitor, Signals, signals_of
from cvp_exporter.learning.outcome import Example, Outcome
from cvp_exporter.learning.policy import RebuildPolicy
from cvp_exporter.learning.scoring import Score, Stage, score

WINDOW_TURNS = 30
KEPT_EXAMPLES = 500
STATE_LAYOUT = 1  # raise it with any change to _State or to what its numbers mean
CACHE_KEY = f"{FEATURE_SET}.{STATE_LAYOUT}"


class Judged(Struct, frozen=True, gc=False, array_like=True):
    score: Score
    live: bool  # as opposed to recomputed from history


class _Header(Struct, frozen=True):
    model_id: str


class _State(_Header, frozen=True):
    forecaster: bytes
    signals: list[Signals]
    windows: dict[Stage, list[Judged]]
    policy: RebuildPolicy


def model_id_of(state: bytes) -> str:
    """The model that was in use when this state was saved."""
    return msgpack.decode(state, type=_Header).model_id


class Learner:
    def __init__(self, model: Model, forecaster: Forecaster) -> None:
        self.model, self.forecaster = model, forecaster
        self.drift = DriftMonitor()
        self.windows: dict[Stage, deque[Judged]] = {stage: deque(maxlen=WINDOW_TURNS) for stage in Stage}
        self.examples: deque[Example] = deque(maxlen=KEPT_EXAMPLES)
        self.policy = RebuildPolicy()

    def teaches(self, outcome: Outcome) -> bool:
        """A model's errors on turns that it was fitted on are too small to calibrate it with."""
        example = outcome.example
        return example is not None and not self.model.was_fitted_on(example.session, example.turn)

    def learn(self, outcome: Outcome) -> bool:
        """True if this turn revealed drift."""
        self.forecaster.flush()
        if (summary := outcome.summary) is None:
            return False
        self.forecaster.history.add(summary)
        if outcome.example is None:
            return False
        began_under_this_model = outcome.model_id == self.model.id
        if self.teaches(outcome):
            adapt(self.forecaster, outcome)
            self.examples.append(outcome.example)
            self.policy.turns += 1
            live = bool(outcome.ticks[-1, Tick.SERVED])
            for stage in Stage if began_under_this_model else [Stage.CALIBRATED]:
                self.windows[stage].append(Judged(score(outcome, stage), live))
        # Subagents come in bursts, at a pace of their own.
        if not began_under_this_model or summary.origin is Origin.SUBAGENT:
            return False
        if (turns_ago := self.drift.update(signals_of(outcome, summary, self.forecaster.carried))) is not None:
            self.policy.drifted(turns_ago)
        return turns_ago is not None

    def caught_up(self, first: bool) -> None:
        """Call once the history on disk has been learned."""
        self.policy.caught_up(first)

    def adopt(self, model: Model) -> None:
        carry_over(self.forecaster, model, list(self.examples))
        self.model = model
        self.windows[Stage.MODEL].clear()
        self.policy.adopted()

    def state(self) -> bytes:
        """All but the examples, which are stored one by one."""
        windows = {stage: list(window) for stage, window in self.windows.items()}
        state = _State(self.model.id, self.forecaster.state(), list(self.drift.signals), windows, self.policy)
        return msgpack.encode(state)

    def restore(self, state: bytes, examples: Iterable[Example]) -> None:
        """Raises msgspec.DecodeError if the state is damaged."""
        saved = msgpack.decode(state, type=_State)
        self.forecaster.restore(saved.forecaster)
        self.examples.extend(examples)
        self.policy = saved.policy
        self.windows[Stage.CALIBRATED].extend(saved.windows.get(Stage.CALIBRATED, ()))
        if saved.model_id == self.model.id:
            self.drift = DriftMonitor(saved.signals)
            self.windows[Stage.MODEL].extend(saved.windows.get(Stage.MODEL, ()))
