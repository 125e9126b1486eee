"""Read a growing file of JSON lines, plain or compressed, in blocks of whole lines."""

import codecs
from collections.abc import Iterator

from msgspec import Raw, json

from cvp_exporter.sources.frames import WINDOW_BYTES, BlockReader
from cvp_exporter.sources.lenient import BAD_JSON, mend_surrogates
from cvp_exporter.sources.problems import MAX_LINE_BYTES, Problem, ProblemKind, Report

_any_object = json.Decoder(dict[str, Raw]).decode


class LineReader:
    def __init__(self, path: str, report: Report, window_bytes: int = WINDOW_BYTES) -> None:
        self.blocks = BlockReader(path, report, window_bytes)
        self._path, self._report = path, report
        self._carry: list[bytes] = []
        self._carry_bytes = 0
        self._at_start = True

    def read(self) -> bytes | None:
        """The next lines, which may be none, or None once all that is complete has been read."""
        block = self.blocks.read()
        lines = self._last_line() if block is None else self._whole_lines(block)
        if lines and self._at_start:
            self._at_start, lines = False, lines.removeprefix(codecs.BOM_UTF8)
        return lines

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, None)

    def position(self) -> tuple[int, bytes] | None:
        """None in the middle of a line or a frame."""
        return None if self._carry_bytes else self.blocks.bookmark()

    def seek(self, offset: int, anchor: bytes) -> None:
        """The next read raises FileRewrittenError unless the file is still the one that gave this position."""
        self.blocks.seek(offset, anchor)
        self._carry, self._carry_bytes, self._at_start = [], 0, False

    def _whole_lines(self, block: bytes) -> bytes:
        first, last = block.find(b"\n"), block.rfind(b"\n")
        self._carry_bytes += first if first >= 0 else len(block)
        if too_long := self._carry_bytes > MAX_LINE_BYTES:
            self._carry.clear()
            cause = f"a line is over the limit of {MAX_LINE_BYTES >> 20} MiB"
            self._report(Problem(self._path, ProblemKind.LINE_TOO_LONG, cause))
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
            _any_object(mend_surrogates(line.removeprefix(codecs.BOM_UTF8)))
        except BAD_JSON:
            return None
        self._carry, self._carry_bytes = [], 0
        return line
