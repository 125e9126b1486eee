"""Decode a log's lines: its header, then the rows that are the session's own."""

from contextlib import suppress

from msgspec import Raw, msgpack

from cvp_exporter import events as ev
from cvp_exporter.sources.dsh import rows
from cvp_exporter.sources.dsh.translation import TRANSLATIONS, Row
from cvp_exporter.sources.dsh.translator import ROW_TYPES, SkippedRow, Translator, row_decoder
from cvp_exporter.sources.dsh.vocabulary import AGENT, NEWEST_VERSION
from cvp_exporter.sources.frames import FileRewrittenError
from cvp_exporter.sources.lenient import BAD_JSON, lenient, mend_surrogates, salvage
from cvp_exporter.sources.lines import LineReader
from cvp_exporter.sources.names import clean, folder_name
from cvp_exporter.sources.parsing import parse_each, trouble_with
from cvp_exporter.sources.problems import Problem, ProblemKind, Report

ACTIVITY_MS = 5000  # rows that mean nothing else give a sign of life at most this often

# These hold tokens or calls, so one with an impossible stamp takes the last row's.
_COUNTED = {"assistant/message", "assistant/attempt", "tool/call", "tool/result", "compaction/summary"}
_SETTINGS = (ev.ModelSelected, ev.Labelled)
_gaps = lenient(rows.Gaps, rows.Gaps())


def parse_header(line: bytes) -> rows.Header | None:
    with suppress(*BAD_JSON):
        header: rows.Header = salvage(mend_surrogates(line), rows.Header)
        if header.type == "session":
            return header
    return None


class DshDecoder:
    def __init__(self, path: str, report: Report, detail: ev.Detail) -> None:
        self.session: ev.SessionInfo | None = None
        self.version = ""
        self.last_ms = 0  # of the last row of any type, which is where dsh's own repair would end an open turn
        self.refused = False
        self._path, self._report = path, report
        self._translator = Translator(detail)
        self._header: rows.Header | None = None
        self._inheriting = False
        self._first_own_seq: int | None = None
        self._last_row: Row | None = None  # without its data, which can keep a whole block in memory
        self._irregular = False  # some row needed a closer look
        self._signalled_ms = 0

    def decode(self, lines: bytes) -> list[ev.Event]:
        if self._header is None:
            lines = self._read_header(lines)
        if not (parsed := self._parse(lines)):
            return []
        translator, signalled_ms, translations = self._translator, self._signalled_ms, TRANSLATIONS
        events: list[ev.Event] = []
        for row in parsed:
            if translator.unanswered is not None:
                explained = translator.explain(row)
                events += () if self._inheriting else explained
            if (event := translations[type(row)](translator, row)) is None:
                if 0 <= row.time - signalled_ms < ACTIVITY_MS:
                    continue
                event = ev.Activity(row.time)
            signalled_ms = row.time
            if not (self._inheriting and self._is_inherited(row.seq, event)):
                events.append(event)
        last, self._signalled_ms = parsed[-1], signalled_ms
        self._last_row, self.last_ms = SkippedRow(last.time, None, last.seq), last.time
        if isinstance(last.data, Raw):  # a packed row stands for several events
            self.last_ms += sum(_gaps(last.data).dt)
        return events

    def memory(self) -> bytes | None:
        """Past a fork's copied rows, only the tools on offer carry over from one turn to the next."""
        return None if self._header is None or self._inheriting else msgpack.encode(sorted(self._translator.offered))

    def recall(self, memory: bytes) -> None:
        self._inheriting, self._last_row = False, None
        self._translator.offered = msgpack.decode(memory, type=set[int])

    def _read_header(self, lines: bytes) -> bytes:
        """Gives the lines that follow it."""
        line, _, rest = lines.lstrip().partition(b"\n")
        if not line or self.refused:
            return b""
        if (header := parse_header(line)) is None:
            self.refused = True
            self._problem(ProblemKind.BAD_HEADER, "the first line is not a dsh session header in UTF-8")
            return b""
        self._header, self.version = header, f"v{header.version}"
        self._inheriting = header.is_seeded or header.seed_length > 0
        self.session = ev.SessionInfo(
            id=clean(header.id),
            created_ms=header.created_at,
            workspace=clean(folder_name(header.cwd or "")),
            parent_id=header.parent_session and clean(header.parent_session),
            subagent=header.origin == "subagent",
            agent=AGENT,
        )
        if header.version > NEWEST_VERSION:
            cause = f"format v{header.version} is newer than this release knows; reading it as v{NEWEST_VERSION}"
            self._problem(ProblemKind.NEWER_VERSION, cause)
        return rest

    def _is_inherited(self, seq: int, event: ev.Event) -> bool:
        """A fork's own events begin with its first own turn.

        In a copy that is still under way the last marker may be yet to come, so a turn that began between a marker and
        the fork is inherited. One that began before its marker shows only that the clock was set back.
        """
        header = self._header
        if header is None or not isinstance(event, ev.TurnStarted):
            return not isinstance(event, _SETTINGS)
        if not header.is_seeded:
            self._inheriting = seq < header.seed_length
        elif (end_ms := self._translator.seed_end_ms) is not None and not end_ms <= event.time_ms < header.created_at:
            if self._first_own_seq is None:
                self._first_own_seq = self._find_seed_end(header)
            self._inheriting = seq < self._first_own_seq
        return self._inheriting

    def _find_seed_end(self, header: rows.Header) -> int:
        """A fork of a fork has several markers, and only the last one counts. All others are older than the fork."""
        scout, seq, time_ms = DshDecoder(self._path, lambda _: None, ev.Detail.FACTS), 0, -1
        with suppress(FileRewrittenError, OSError):
            for lines in LineReader(self._path, lambda _: None):
                for row in scout._parse(lines) if b"end-seed" in lines else ():
                    if isinstance(row.data, rows.SeedEnd) and row.data.inherited:
                        seq, time_ms = row.seq, row.time
                if time_ms >= header.created_at:
                    break
        return seq

    def _parse(self, lines: bytes) -> list[Row]:
        if not self._irregular:
            try:
                return row_decoder.decode_lines(lines)
            except BAD_JSON:
                self._irregular = True
        return parse_each(lines, row_decoder, self._look_closer)

    def _look_closer(self, line: bytes, earlier: list[Row]) -> list[Row]:
        """At a row that is of an unknown type, has an odd value, or is broken."""
        previous = earlier[-1] if earlier else self._last_row
        which = f"a row after seq {previous.seq}" if previous else "a row near the start"
        try:
            envelope: rows.AnyRow = salvage(line, rows.AnyRow)
            if (kind := ROW_TYPES.get(envelope.type)) is None:
                return [] if envelope.time is None else [SkippedRow(envelope.time, None, envelope.seq)]
            stand_ins = {"time": previous.time} if previous and envelope.type in _COUNTED else {}
            row = salvage(line, kind, **stand_ins)
            self._problem(ProblemKind.BAD_LINE, f"{which} has a value of the wrong kind, which is left out")
            return [row]
        except BAD_JSON as error:
            self._problem(*trouble_with(which, error))
            return []

    def _problem(self, kind: ProblemKind, cause: str) -> None:
        self._report(Problem(self._path, kind, cause))
