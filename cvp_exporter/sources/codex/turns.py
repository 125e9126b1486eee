"""Make turns of a session's rows. Not every task is a turn, and not every answer is a step."""

from enum import IntEnum

from msgspec import Struct

from cvp_exporter import events as ev
from cvp_exporter.sources.codex.settings import Settings
from cvp_exporter.sources.codex.steps import Steps
from cvp_exporter.sources.codex.tokens import Meter

UUID_CHARS = 36


class Stage(IntEnum):
    BETWEEN = 0
    ANNOUNCED = 1  # a task has started, which may yet prove to be no turn: a manual compaction, or a user's command
    TASK = 2
    UNTASKED = 3  # a turn that no row announced, as in 0.98


BETWEEN, ANNOUNCED, TASK, UNTASKED = Stage  # an enum's members are slow to look up


class Memory(Struct, array_like=True):
    """All that carries over from one turn to the next."""

    meter: Meter
    settings: Settings
    turns: int = 0
    stage: Stage = BETWEEN


class _Unshown(Struct, frozen=True):
    """The tokens of an answer that the user was not shown. The next row tells whether it was a summary."""

    usage: ev.Usage
    time_ms: int
    model: str


class Turns:
    def __init__(self, session: ev.SessionInfo, detail: ev.Detail, memory: Memory) -> None:
        self.events: list[ev.Event] = []
        self.session, self.detail = session, detail
        self.meter, self.settings, self.stage = memory.meter, memory.settings, memory.stage
        self.steps = Steps(self.events, detail, memory.settings, memory.turns)
        self.task_id = ""
        self.prompted = False  # the turn has had its first message
        self.shown = False  # the user has seen the answer that is under way
        self.woken = False  # the next mail from another agent is a task
        self.error_type: str | None = None  # of the turn's last error
        self.responses: set[str] = set()  # whose tokens the turn has counted
        self.unshown: _Unshown | None = None
        self._task_ms = 0
        self._held: list[ev.Event] = []  # a compaction, until it is known whether its task is a turn

    def memory(self) -> Memory | None:
        """None where the next rows cannot be understood without the last ones."""
        if self.unshown is not None or self.stage not in (BETWEEN, TASK):
            return None
        return Memory(self.meter, self.settings, self.steps.turn, self.stage)

    def announce(self, task_id: str, time_ms: int) -> None:
        """A resume repairs nothing, so this is also what ends a turn that was killed."""
        self.settle()
        self.end(self.steps.last_ms, ev.EndReason.INTERRUPTED)
        self.task_id, self._task_ms, self.stage, self.shown = task_id, time_ms, ANNOUNCED, False

    def context_logged(self, time_ms: int) -> None:
        """A turn logs its context at its start. A manual compaction does so too, but only when it is over."""
        if self.stage >= TASK:
            self.events.append(self.settings.selected(time_ms))
        elif self.stage is ANNOUNCED and not self._held:
            self.begin(time_ms)

    def begin(self, time_ms: int) -> None:
        """Make sure that a turn is open."""
        if self.stage is ANNOUNCED:
            turn_id, time_ms, self.stage = self.task_id, self._task_ms, TASK
        elif self.stage is BETWEEN:
            turn_id, self.stage = "", UNTASKED
        else:
            return
        if len(turn_id) != UUID_CHARS:  # as a server, Codex takes the number of the client's request
            turn_id = f"{self.session.id}@{time_ms}"
        number = self.steps.turn + 1
        self.events += [ev.TurnStarted(time_ms, number, turn_id), self.settings.selected(time_ms), *self._held]
        self.steps.begin_turn(number, self.events[-1].time_ms)
        self._held, self.responses = [], set()
        self.prompted, self.error_type = False, None

    def ask(self, message: ev.Prompted | ev.Notified) -> None:
        self.settle()
        self.begin(message.time_ms)
        self.events.append(message)
        self.prompted, self.steps.last_ms = True, message.time_ms
        if self.steps.step is None:
            self.steps.request(message.time_ms)

    def work(self, time_ms: int) -> Steps:
        """For a part of an answer. After an ending it continues that turn, and without a prompt it is automatic."""
        if self.unshown is not None:
            self.settle()
        if self.stage is BETWEEN and self.steps.turn:
            self.stage, self.steps.last_ms = UNTASKED, time_ms
        elif self.stage is not TASK or not self.prompted:
            self.begin(time_ms)
            if not self.prompted:
                self.prompted = True
                self.events.append(ev.Notified(self.steps.last_ms))
        return self.steps

    def bill(self, usage: ev.Usage, time_ms: int, model: str = "") -> None:
        step, shown, self.shown = self.steps.step, self.shown, False
        if not shown and (step is None or step.billed or not step.calls):
            self.settle()
            self.unshown = _Unshown(usage, time_ms, model)
            return
        self.work(time_ms).bill(usage, time_ms, model)
        if self.stage is UNTASKED and (final := self.steps.final) is not None:
            if final.phase == "final_answer":
                self.end(time_ms, ev.EndReason.COMPLETED)
            else:
                self.events.append(ev.Rested(time_ms))
                self.stage = BETWEEN

    def settle(self) -> None:
        """No compaction has claimed the answer that was not shown, so it was a step's."""
        unshown, self.unshown = self.unshown, None
        if unshown is not None:
            self.work(unshown.time_ms).bill(unshown.usage, unshown.time_ms, unshown.model)

    def compacted(self, time_ms: int) -> None:
        summary, self.unshown, key = self.unshown, None, str(time_ms)
        usage, model = (summary.usage, summary.model) if summary else (None, "")
        if self.stage >= TASK:
            began_ms: int | None = self.steps.summarised(time_ms)
        else:
            began_ms = self._task_ms if self.stage is ANNOUNCED else None
        (self._held if self.stage is ANNOUNCED else self.events).extend(
            [
                ev.CompactionStarted(time_ms, key, began_ms),
                ev.CompactionAnswered(time_ms, key, usage, self.settings.provider, model or self.settings.model),
                ev.CompactionEnded(time_ms, key, False),
            ]
        )

    def end(self, time_ms: int, reason: ev.EndReason, error_type: str | None = None) -> None:
        if self.stage is ANNOUNCED:
            self.events += self._held
        elif self.stage is not BETWEEN:
            if reason is not ev.EndReason.INTERRUPTED:
                self.steps.close(time_ms, error_type)
            self.events.append(ev.TurnEnded(time_ms, self.steps.turn, reason, error_type))
        self.stage, self.steps.step, self._held = BETWEEN, None, []
