"""What an ended turn leaves behind to be scored and learned from."""

from enum import StrEnum

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cvp_exporter.events import EndReason
from cvp_exporter.forecast.features import ELAPSED, FEATURES, Phrases
from cvp_exporter.forecast.forecast import MAX_TURN_S
from cvp_exporter.forecast.history import SessionHistory, Summary
from cvp_exporter.forecast.model import session_digest
from cvp_exporter.forecast.ticks import Array, tick_weights
from cvp_exporter.forecast.track import Tick, Track
from cvp_exporter.turns.state import STALL_MS


class Unscored(StrEnum):
    INCOMPLETE = "incomplete"  # its length is only a lower bound
    TOO_LONG = "too_long"
    LONG_SILENCE = "long_silence"  # most often a laptop that slept
    IRREGULAR = "irregular"  # a damaged log, or a clock that stepped back
    TOO_SHORT = "too_short"  # over before its first tick


class Example(Struct, frozen=True):
    """One turn as training rows. It holds numbers only."""

    session: str  # a digest
    turn: int
    seconds: float
    samples: bytes  # float32 rows of FEATURES, each followed by the number of ticks that it stands for
    published: bytes  # float32: for each row, the three log quantiles that stood

    def table(self) -> NDArray[np.float32]:
        return np.frombuffer(self.samples, dtype=np.float32).reshape(-1, len(FEATURES) + 1)


class Rows(Struct, frozen=True):
    """Examples side by side."""

    features: NDArray[np.float32]
    target: Array  # log1p of the seconds left
    weight: Array
    example: NDArray[np.intp]
    published: Array

    @classmethod
    def of(cls, examples: list[Example]) -> "Rows":
        tables = [example.table() for example in examples]
        table = np.concatenate(tables)
        example = np.repeat(np.arange(len(tables)), [len(rows) for rows in tables])
        elapsed = table[:, ELAPSED].astype(np.float64)
        left = np.array([each.seconds for each in examples])[example] - elapsed
        published = np.frombuffer(b"".join([each.published for each in examples]), dtype=np.float32)
        return cls(
            features=table[:, :-1].copy(),
            target=np.log1p(left.clip(0)),
            weight=tick_weights(elapsed) * table[:, -1],
            example=example,
            published=published.reshape(-1, 3).astype(np.float64),
        )

    @property
    def elapsed(self) -> Array:
        return self.features[:, ELAPSED].astype(np.float64)

    def where(self, mask: NDArray[np.bool_]) -> "Rows":
        return Rows(self.features[mask], self.target[mask], self.weight[mask], self.example[mask], self.published[mask])


class Outcome(Struct, frozen=True):
    uid: str  # the turn's
    agent: str
    time_scale: float
    session_key: str
    turn: int
    end_ms: int
    model_id: str
    unscored: Unscored | None
    summary: Summary | None  # None where the turn's length says nothing
    ticks: Array  # columns as in Tick; empty if unscored
    example: Example | None
    phrases: list[Phrases]  # for each of the example's rows
    own_medians: Array  # likewise: the log median as the personal correction left it

    @property
    def left_s(self) -> Array:
        """The truth at each tick."""
        return ((self.summary.seconds if self.summary else 0) - self.ticks[:, Tick.ELAPSED]).clip(0)


def flaw_of(track: Track) -> Unscored | None:
    """Why an ended turn's length is no example of how long turns take."""
    turn = track.turn
    if turn.reason is not EndReason.COMPLETED:
        return Unscored.INCOMPLETE
    if turn.irregular:
        return Unscored.IRREGULAR
    if turn.longest_silence_ms > STALL_MS:
        return Unscored.LONG_SILENCE
    if turn.work_event_ms * track.pace.per_ms > MAX_TURN_S:
        return Unscored.TOO_LONG
    return None if turn.steps else Unscored.TOO_SHORT


def add_to_session(track: Track, session: SessionHistory) -> None:
    """For every ended turn, whether or not it was forecast."""
    seconds = None if flaw_of(track) else track.turn.work_event_ms * track.pace.per_ms
    session.add(track.features.ending(), seconds, track.turn.steps)


def conclude(track: Track) -> Outcome:
    """Flush the forecaster first."""
    turn, flaw = track.turn, flaw_of(track)
    summary = None if flaw else track.features.summary()
    unscored = flaw or (None if track.ticks else Unscored.TOO_SHORT)
    ticks, example = np.empty((0, Tick.COLUMNS)), None
    if unscored is None and summary is not None:
        ticks = np.array(track.ticks, dtype=np.float64).reshape(-1, Tick.COLUMNS)
        example = Example(
            session=session_digest(turn.session),
            turn=turn.number,
            seconds=summary.seconds,
            samples=track.samples.tobytes(),
            published=track.sample_published.tobytes(),
        )
    return Outcome(
        uid=turn.uid,
        agent=turn.session.agent,
        time_scale=track.pace.per_ms * 1000,
        session_key=turn.session.key,
        turn=turn.number,
        end_ms=turn.last_ms,
        model_id=track.model_id,
        unscored=unscored,
        summary=summary,
        ticks=ticks,
        example=example,
        phrases=track.sample_phrases,
        own_medians=np.array(track.sample_medians, dtype=np.float64),
    )
