"""Follow one log file and give each of its session's own events once."""

import codecs
import io
import re
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from operator import attrgetter

import msgspec
from msgspec import Raw, json

from cvp_exporter import events as ev
from cvp_exporter.sources.dsh import rows
from cvp_exporter.sources.dsh.decoder import KNOWN_TYPES, TRANSLATIONS, Decoder, Row, SkippedRow, decode_row
from cvp_exporter.sources.dsh.homes import NEWEST_VERSION
from cvp_exporter.sources.dsh.names import clean, folder_name
from cvp_exporter.sources.frames import WINDOW_BYTES, BlockReader, FileRewrittenError
from cvp_exporter.sources.lenient import BAD_JSON, mend_surrogates
from cvp_exporter.sources.problems import MAX_LINE_BYTES, Problem, ProblemKind, Report

HEADER_WINDOW_BYTES = 512
ACTIVITY_MS = 5000  # rows that mean nothing else give a sign of life at most this often

_BLANK = re.compile(rb"\s*")
_ENDINGS = (ev.ToolEnded, ev.StepEnded, ev.TurnEnded)
_SETTINGS = (ev.ModelSelected, ev.Labelled)
_time_of = attrgetter("time")
_any_row = json.Decoder(rows.AnyRow).decode


class Position:
    """How far a session has been read, in whichever file. Copies and generations of a log share one."""

    __slots__ = ("__weakref__", "owner", "seq", "time_ms", "version")

    def __init__(self) -> None:
        self.owner: object = None
        self.version = 0
        self.seq = -1
        self.time_ms = -1


class LogReader:
    """Readers that share `positions` never repeat each other's events."""

    def __init__(
        self,
        path: str,
        report: Report,
        positions: MutableMapping[str, Position] | None = None,
        capture: bool = False,
        header_only: bool = False,
    ) -> None:
        self.path = path
        self.session: ev.SessionInfo | None = None
        self.version = 0
        self.failed = False  # the last read met an unreadable file
        self._report = report
        self._positions = {} if positions is None else positions
        self._capture = capture
        self._header_only = header_only
        self._position = Position()
        self._restart()

    def _restart(self) -> None:
        self._blocks = BlockReader(self.path, self._report, HEADER_WINDOW_BYTES if self._header_only else WINDOW_BYTES)
        self._decoder = Decoder(self._capture)
        self._header: rows.Header | None = None
        self._refused = False
        self._carry: list[bytes] = []
        self._carry_bytes = 0
        self._inheriting = False
        self._first_own_seq = 0
        self._last_row: Row | None = None
        self._signalled_ms = 0

    @property
    def last_ms(self) -> int:
        """The time of the last row of any type, which is where dsh's own repair would end an open turn."""
        row = self._last_row
        if row is None:
            return 0
        if isinstance(row.data, Raw):
            with suppress(*BAD_JSON):  # a packed row stands for several events
                return row.time + sum(json.decode(row.data, type=rows.Gaps).dt)
        return row.time

    def read(self) -> list[ev.Event] | None:
        """The events of the next block, which may be none, or None once all that is complete has been read."""
        self.failed = False
        try:
            block = self._blocks.read()
            if self._refused:
                return None
            lines = self._last_line() if block is None else self._whole_lines(block)
            if lines is None:
                return None
            return self._tell(self._parse(lines if self._header else self._read_header(lines)))
        except FileRewrittenError:
            self._restart()
            return []
        except OSError as error:
            self.failed = True
            if not isinstance(error, FileNotFoundError):
                self._problem(ProblemKind.UNREADABLE, f"cannot be read ({error.strerror})")
            return None

    def __iter__(self) -> Iterator[ev.Event]:
        while (batch := self.read()) is not None:
            yield from batch

    def _whole_lines(self, block: bytes) -> bytes:
        first, last = block.find(b"\n"), block.rfind(b"\n")
        self._carry_bytes += first if first >= 0 else len(block)
        if too_long := self._carry_bytes > MAX_LINE_BYTES:
            self._carry.clear()
            self._problem(ProblemKind.LINE_TOO_LONG, f"a line is over the limit of {MAX_LINE_BYTES >> 20} MiB")
            self._refused = self._header is None
        lines, rest = b"", block[last + 1 :]
        if first >= 0:
            lines = b"".join([*self._carry, block[first + 1 if too_long else 0 : last + 1]])
            self._carry, self._carry_bytes = [], len(rest)
        if rest and self._carry_bytes <= MAX_LINE_BYTES:
            self._carry.append(rest)
        return lines

    def _last_line(self) -> bytes | None:
        """A last line needs no newline if it is whole, since no JSON object is the start of another."""
        if not (line := b"".join(self._carry)):
            return None
        try:
            _any_row(mend_surrogates(line.removeprefix(codecs.BOM_UTF8)))
        except BAD_JSON:
            return None
        self._carry, self._carry_bytes = [], 0
        return line

    def _read_header(self, lines: bytes) -> bytes:
        line, _, rest = lines.removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")
        with suppress(*BAD_JSON):
            header = json.decode(mend_surrogates(line), type=rows.Header)
            if header.type == "session":
                self._open(header)
                return b"" if self._header_only else rest
        if line:
            self._refused = True
            self._problem(ProblemKind.BAD_HEADER, "the first line is not a dsh session header in UTF-8")
        return b""

    def _open(self, header: rows.Header) -> None:
        self._first_own_seq = (
            self._find_seed_end() if header.is_seeded and not self._header_only else header.seed_length
        )
        self._inheriting = header.is_seeded or header.seed_length > 0
        self._header, self.version = header, header.version
        self.session = ev.SessionInfo(
            clean(header.id),
            header.created_at,
            clean(folder_name(header.cwd or "")),
            header.parent_session and clean(header.parent_session),
            header.origin == "subagent",
        )
        self._position = self._positions.setdefault(self.session.key, Position())
        if header.version > NEWEST_VERSION:
            cause = f"format v{header.version} is newer than this release knows; reading it as v{NEWEST_VERSION}"
            self._problem(ProblemKind.NEWER_VERSION, cause)

    def _find_seed_end(self) -> int:
        """A fork of a fork has several markers, and only the last one counts."""
        scout = LogReader(self.path, lambda _: None)
        seq = 0
        with suppress(FileRewrittenError):
            while (block := scout._blocks.read()) is not None:
                if b"end-seed" in (lines := scout._whole_lines(block)):
                    for row in scout._parse(lines):
                        if isinstance(row.data, rows.SeedEnd) and row.data.inherited:
                            seq = row.seq
        return seq

    def _tell(self, parsed: list[Row]) -> list[ev.Event]:
        position, decoder, signalled_ms = self._position, self._decoder, self._signalled_ms
        if not parsed or self.version < position.version:
            return []
        events: list[ev.Event] = []
        repeating = position.owner is not decoder
        for row in parsed:
            if (event := TRANSLATIONS[type(row)](decoder, row)) is None:
                if 0 <= row.time - signalled_ms < ACTIVITY_MS:
                    continue
                event = ev.Activity(row.time)
            signalled_ms = row.time
            if self._inheriting and self._is_inherited(row.seq, event):
                continue
            # Crash repair bears the time of the last row. Ending something twice does no harm.
            if not (repeating and (repeating := self._was_read(row))) or (
                row.time == position.time_ms and isinstance(event, _ENDINGS)
            ):
                events.append(event)
        self._last_row, self._signalled_ms = parsed[-1], signalled_ms
        if not (repeating and self._was_read(parsed[-1])):
            position.owner, position.version, position.seq = decoder, self.version, parsed[-1].seq
            position.time_ms = max(position.time_ms, max(map(_time_of, parsed)))
        return events

    def _was_read(self, row: Row) -> bool:
        """Migration renumbers rows, so across generations only time can tell."""
        position = self._position
        return row.time <= position.time_ms and (row.seq <= position.seq or self.version != position.version)

    def _is_inherited(self, seq: int, event: ev.Event) -> bool:
        """A fork's own events begin with its first own turn. The time test covers a copy that is still under way."""
        header = self._header
        if header and isinstance(event, ev.TurnStarted) and seq >= self._first_own_seq:
            self._inheriting = header.is_seeded and not (
                self._decoder.seed_ended and event.time_ms >= header.created_at
            )
        return self._inheriting and not isinstance(event, _SETTINGS)

    def _parse(self, lines: bytes) -> list[Row]:
        parsed: list[Row] = []
        stream = io.BytesIO(lines)
        while True:
            try:
                parsed.extend(map(decode_row, stream))  # what it has taken stays when it fails
                return parsed
            except BAD_JSON:
                end = stream.tell()
                if line := lines[lines.rfind(b"\n", 0, end - 1) + 1 : end].strip():
                    parsed += self._look_closer(line, parsed[-1] if parsed else self._last_row)
                stream.seek(blank.end() if (blank := _BLANK.match(lines, end)) else end)

    def _look_closer(self, line: bytes, previous: Row | None) -> list[Row]:
        """At a row that is of an unknown type, cut in mid-character, or broken."""
        line, where = mend_surrogates(line), f"after seq {previous.seq}" if previous else "near the start"
        try:
            envelope = _any_row(line)
            if envelope.type in KNOWN_TYPES:
                return [decode_row(line)]
            return [] if envelope.time is None else [SkippedRow(envelope.time, None, envelope.seq)]
        except RecursionError:
            self._problem(ProblemKind.TOO_DEEP, f"a row {where} is nested past the limit of about 900 levels")
        except UnicodeDecodeError:
            self._problem(ProblemKind.BAD_LINE, f"a row {where} is not UTF-8")
        except msgspec.DecodeError as error:
            self._problem(ProblemKind.BAD_LINE, f"a row {where} cannot be decoded ({error})")
        return []

    def _problem(self, kind: ProblemKind, cause: str) -> None:
        self._report(Problem(self.path, kind, cause))
