"""Decode a rollout's lines: its header, then the rows that are the session's own."""

from msgspec import msgpack

from cvp_exporter import events as ev
from cvp_exporter.sources.codex.copies import CopiedHistory
from cvp_exporter.sources.codex.parsing import parse_header, parse_rows
from cvp_exporter.sources.codex.rows import MAX_TIME_MS, Row, Session, time_of
from cvp_exporter.sources.codex.settings import Settings
from cvp_exporter.sources.codex.tokens import Meter
from cvp_exporter.sources.codex.translations import TRANSLATIONS, inherit
from cvp_exporter.sources.codex.turns import Memory, Turns
from cvp_exporter.sources.names import clean, folder_name
from cvp_exporter.sources.problems import Problem, ProblemKind, Report

AGENT = "codex"
LEGACY = " (legacy history)"  # ends the version of a log in the older format, whose writer may hold no lock


class CodexDecoder:
    def __init__(self, path: str, report: Report, detail: ev.Detail) -> None:
        self.session: ev.SessionInfo | None = None
        self.version = ""
        self.refused = False
        self._path, self._report, self._detail = path, report, detail
        self._turns: Turns | None = None
        self._copied: CopiedHistory | None = None
        self._row_ms = 0

    @property
    def last_ms(self) -> int:
        """Of the last row that was part of a turn. A resume writes others long after a crash."""
        return self._turns.steps.last_ms if self._turns else 0

    def decode(self, lines: bytes) -> list[ev.Event]:
        if self._turns is None:
            lines = self._read_header(lines)
        if (turns := self._turns) is None:
            return []
        rows = parse_rows(lines, self._problem)
        if self._copied is not None:
            rows = self._after_copy(rows, self._copied, turns)
        translation, time_ms = TRANSLATIONS.get, self._row_ms
        for row in rows:
            if (translate := translation(row.payload.type or row.type)) is not None:
                # This is `time_of`, spelled out for speed.
                if (stamp := row.timestamp) and 0 <= (stamp_ms := int(stamp.timestamp() * 1000 + 0.5)) <= MAX_TIME_MS:
                    time_ms = stamp_ms
                translate(turns, row, time_ms)
        self._row_ms = time_ms
        events = turns.events[:]
        turns.events.clear()
        return events

    def memory(self) -> bytes | None:
        memory = self._turns.memory() if self._turns and self._copied is None else None
        return None if memory is None else msgpack.encode(memory)

    def recall(self, memory: bytes) -> None:
        assert self.session is not None
        self._turns = Turns(self.session, self._detail, msgpack.decode(memory, type=Memory))
        self._copied = None

    def _read_header(self, lines: bytes) -> bytes:
        """Gives the lines that follow it."""
        line, _, rest = lines.lstrip().partition(b"\n")
        if not line or self.refused:
            return b""
        if (header := parse_header(line)) is None or (meta := header.payload) is None:
            self.refused = True
            self._problem(ProblemKind.BAD_HEADER, "the first line is not the session_meta row of a Codex rollout")
            return b""
        self._row_ms = time_of(header.timestamp, time_of(meta.timestamp, 0))
        self.session = session = _session(meta, time_of(meta.timestamp, self._row_ms))
        self.version = clean(meta.cli_version) + ("" if meta.history_mode == "paginated" else LEGACY)
        meter = Meter() if meta.history_base is None else Meter(totals=None)
        memory = Memory(meter, Settings(provider=clean(meta.model_provider or "openai")))
        self._turns = Turns(session, self._detail, memory)
        self._copied = CopiedHistory(meta, session.created_ms, self._row_ms)
        if meta.agent_path:
            label = folder_name(meta.agent_path)[: ev.EXCERPT_CHARS]
            self._turns.events.append(ev.Labelled(self._row_ms, label))
        return rest

    def _after_copy(self, rows: list[Row], copied: CopiedHistory, turns: Turns) -> list[Row]:
        for at, row in enumerate(rows):
            self._row_ms = time_of(row.timestamp, self._row_ms)
            if own := copied.own_rows(row, self._row_ms):
                self._copied = None
                return own + rows[at + 1 :]
            inherit(turns, row)
        return []

    def _problem(self, kind: ProblemKind, cause: str) -> None:
        self._report(Problem(self._path, kind, cause))


def _session(meta: Session, created_ms: int) -> ev.SessionInfo:
    """A revert starts a second file with the same id. Its own time of creation gives it a key of its own."""
    origin = _inside(meta.source, "subagent")
    parent_id = meta.parent_thread_id or _inside(_inside(origin, "thread_spawn"), "parent_thread_id")
    subagent = origin is not None or parent_id is not None
    parent_id = parent_id if isinstance(parent_id, str) else meta.forked_from_id
    return ev.SessionInfo(
        id=clean(meta.id),
        created_ms=created_ms,
        workspace=clean(folder_name(meta.cwd)),
        parent_id=parent_id and clean(parent_id),
        subagent=subagent,
        agent=AGENT,
    )


def _inside(value: object, key: str) -> object:
    return value.get(key) if isinstance(value, dict) else None
