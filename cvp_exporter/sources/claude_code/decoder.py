"""Decode a transcript's lines: find whose it is, then pass on the rows that are its own."""

import codecs
import io
import os
from collections import deque
from contextlib import suppress

from msgspec import Struct, msgpack

from cvp_exporter import events as ev
from cvp_exporter.sources.claude_code import rows
from cvp_exporter.sources.claude_code.conversation import Conversation
from cvp_exporter.sources.claude_code.copies import Copied, find_copied
from cvp_exporter.sources.claude_code.cursor import Place
from cvp_exporter.sources.claude_code.head import Head, HeadFinder
from cvp_exporter.sources.claude_code.vocabulary import AGENT, safe_id
from cvp_exporter.sources.lenient import BAD_JSON, salvage
from cvp_exporter.sources.names import clean, folder_name
from cvp_exporter.sources.parsing import parse_each, trouble_with
from cvp_exporter.sources.problems import Problem, ProblemKind, Report

MAX_META_BYTES = 1 << 20
MAX_EARLY_ROWS = 1000


class _Meta(Struct, rename="camel"):
    """The file beside a subagent's log."""

    tool_use_id: str = ""
    description: str = ""
    parent_agent_id: str = ""


_meta = rows.tolerant(_Meta)


class ClaudeCodeDecoder:
    last_ms = 0  # rows that give no event may be stamped at a resume

    def __init__(self, path: str, report: Report, detail: ev.Detail) -> None:
        self.session: ev.SessionInfo | None = None
        self.version = ""
        self.refused = False
        self._path, self._report = path, report
        self._finder = HeadFinder(path)
        self._head: Head | None = None
        self._copied: Copied | None = None
        self._early: deque[rows.Row] = deque(maxlen=MAX_EARLY_ROWS)  # those above the head
        self._own_logs: dict[str, bool] = {}  # by subagent
        self._conversation = Conversation(detail, self._has_own_log)

    def decode(self, lines: bytes) -> list[ev.Event]:
        if self._head is None:
            lines = self._from_head(lines)
        if self._head is None:
            return []
        parsed = self._parse(lines)
        if self._copied is None:
            self._copied = find_copied(self._head, parsed)
            parsed[:0] = self._early
            self._early.clear()
        return self._conversation.read(self._copied.leave_out(parsed))

    def memory(self) -> bytes | None:
        if self._head is None or self._conversation.tools.has_open_plan_call():
            return None
        return msgpack.encode(self._conversation.cursor.hand_on())

    def recall(self, memory: bytes) -> None:
        self._conversation.cursor.take_up(msgpack.decode(memory, type=Place))

    def _from_head(self, lines: bytes) -> bytes:
        """The lines from the head's on, if it is among them."""
        for line in (stream := io.BytesIO(lines)):
            if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                self.refused = True
                self._problem(ProblemKind.BAD_HEADER, "this is not a Claude Code transcript in UTF-8")
            if self.refused:
                break
            if (head := self._finder.look_at(line)) is not None:
                self._introduce(head, self._finder.row)
                return line + stream.read()
            self._early += self._parse(line)
        return b""

    def _introduce(self, head: Head, row: rows.Identity) -> None:
        meta = _Meta() if head.parent_id is None else self._read_meta(head)
        self._head, self.version = head, clean(row.version)
        self.session = ev.SessionInfo(
            id=clean(head.id),
            created_ms=head.time_ms,
            workspace=clean(folder_name(row.cwd)),
            parent_id=head.parent_id and clean(meta.parent_agent_id or head.parent_id),
            subagent=head.parent_id is not None,
            agent=AGENT,
            started_by=safe_id(meta.tool_use_id) if meta.tool_use_id else None,
        )
        self._conversation.cursor.place.now_ms = head.time_ms
        if meta.description:
            self._conversation.cursor.emit(ev.Labelled(head.time_ms, meta.description[: ev.EXCERPT_CHARS]))

    def _read_meta(self, head: Head) -> _Meta:
        path = os.path.join(os.path.dirname(self._path), os.path.basename(f"agent-{head.id}.meta.json"))
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                return _meta(file.read(MAX_META_BYTES).removeprefix(codecs.BOM_UTF8)) or _Meta()
        return _Meta()

    def _has_own_log(self, agent_id: str) -> bool:
        """A subagent writes its prompt before its model answers, so the first look holds for good."""
        if agent_id not in self._own_logs:
            folder, name = os.path.dirname(self._path), os.path.basename(f"agent-{agent_id}.jsonl")
            sessions = os.path.join(folder, os.path.basename(self._finder.row.session_id), "subagents")
            places = (folder, sessions, os.path.join(self._path.removesuffix(".jsonl"), "subagents"))
            self._own_logs[agent_id] = any(os.path.isfile(os.path.join(place, name)) for place in places)
        return self._own_logs[agent_id]

    def _parse(self, lines: bytes) -> list[rows.Row]:
        try:
            return rows.decoder.decode_lines(lines)
        except BAD_JSON:
            return parse_each(lines, rows.decoder, self._look_closer)

    def _look_closer(self, line: bytes, _: list[rows.Row]) -> list[rows.Row]:
        try:
            return [salvage(rows.mended(line), rows.Row)]
        except BAD_JSON as error:
            self._problem(*trouble_with("a row", error))
            return []

    def _problem(self, kind: ProblemKind, cause: str) -> None:
        self._report(Problem(self._path, kind, cause))
