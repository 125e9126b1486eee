"""Translate the rows of tool calls: their results, jobs, plans and approvals."""

import re
from collections.abc import Sequence
from zlib import crc32

from msgspec import json

from cvp_exporter import events as ev
from cvp_exporter.events import EXCERPT_CHARS
from cvp_exporter.sources import names
from cvp_exporter.sources.dsh import rows, vocabulary
from cvp_exporter.sources.dsh.translation import Row, Translation, error_type_of, reads
from cvp_exporter.sources.dsh.vocabulary import TOOL_KINDS
from cvp_exporter.sources.lenient import lenient
from cvp_exporter.sources.names import clean, error_code

_SHELL, _DELEGATE, _OTHER = ev.ToolKind.SHELL, ev.ToolKind.DELEGATE, ev.ToolKind.OTHER  # an enum's members are slow
_STARTED_CHILD = re.compile(r"started subagent ([\w.~-]{1,128})")
_arguments = lenient(rows.Arguments, rows.Arguments())


class Tools(Translation):
    def __init__(self, detail: ev.Detail) -> None:
        super().__init__(detail)
        self.offered: set[int] = set()  # checksums of the names of tools that plugins added
        self._delegations: set[str] = set()

    @reads(rows.RequestHeader, "request/header")
    def _request_header(self, row: Row) -> None:
        if (header := row.data.header) is not None:
            self.offered = {crc32(tool.name.encode()) for tool in header.tools if tool.name not in TOOL_KINDS}

    @reads(rows.Call, "tool/call")
    def _call(self, row: Row) -> ev.Event:
        call: rows.Call = row.data
        return self._started(row.time, call.call_id, call.name, call.arguments, None)

    @reads(rows.NestedCall, "tool/ptc-dispatch-start", "tool/code-dispatch-start")
    def _nested_call(self, row: Row) -> ev.Event:
        call: rows.NestedCall = row.data
        arguments = json.encode(call.arguments, order="sorted").decode()
        return self._started(row.time, call.sub_call_id, call.name, arguments, names.call_id(call.parent_call_id))

    def _started(self, time_ms: int, call_id: str, name: str, arguments: str, parent_id: str | None) -> ev.Event:
        kind = TOOL_KINDS.get(name)
        subject = label = ""
        if kind is _SHELL:
            given = _arguments(arguments)
            subject, label = given.command, given.description[: self._excerpt_chars]
        elif kind is _DELEGATE:
            subject = _arguments(arguments).description
            label = subject[: self._excerpt_chars]
            self._delegations.add(call_id)
        return ev.ToolStarted(
            time_ms,
            names.call_id(call_id),
            name if kind else clean(name),
            kind or _OTHER,
            # A model words the description of one command differently each time.
            hash((name, subject if subject and kind is _SHELL else arguments)),
            len(arguments),
            subject[:EXCERPT_CHARS],
            parent_id,
            arguments[: self._argument_chars],
            kind is not None or crc32(name.encode()) in self.offered,
            label,
        )

    @reads(rows.Result, "tool/result")
    def _result(self, row: Row) -> ev.Event | None:
        if type(row.surface_op) is dict:  # an old result, logged again by compaction
            return None
        message: rows.ResultMessage = row.data.message or row.data
        call_id = (message.source and message.source.call_id) or message.tool_call_id or row.data.call_id
        failed = message.is_error or (bool(message.content) and message.content[0].is_error)
        return self._ended(row, call_id, failed, message.content)

    @reads(rows.NestedResult, "tool/ptc-dispatch", "tool/code-dispatch")
    def _nested_result(self, row: Row) -> ev.Event:
        return self._ended(row, row.data.sub_call_id, row.data.is_error, row.data.content)

    def _ended(self, row: Row, call_id: str, failed: bool, content: Sequence[rows.ResultBlock]) -> ev.Event:
        error_type = error_type_of(row.data.error) if failed else None
        output = ""
        for block in content:
            output += block.text
            for nested in block.content:
                output += nested.text
        started = _STARTED_CHILD.match(output) if call_id in self._delegations else None
        return ev.ToolEnded(
            row.time,
            names.call_id(call_id),
            error_type,
            started[1] if started else None,
            output[: self._text_chars],
            len(output),
            error_type not in vocabulary.ERRORS_OF_ANY_NAME,
        )

    @reads(rows.Job, "job/registered")
    def _job_registered(self, row: Row) -> ev.Event | None:
        return ev.JobChanged(row.time, names.call_id(row.data.tool_call.call_id), True) if row.data.tool_call else None

    @reads(rows.Job, "job/settled")
    def _job_settled(self, row: Row) -> ev.Event | None:
        return ev.JobChanged(row.time, names.call_id(row.data.tool_call.call_id), False) if row.data.tool_call else None

    @reads(rows.Plan, "todo/write")
    def _plan(self, row: Row) -> ev.Event:
        states = [todo.status for todo in row.data.todos]
        return ev.PlanChanged(row.time, len(states), states.count("completed"))

    @reads(rows.Approval, "approval/asked")
    def _approval_asked(self, row: Row) -> ev.Event:
        return ev.ApprovalAsked(row.time, row.data.id, row.data.call_id and names.call_id(row.data.call_id))

    @reads(rows.Approval, "approval/decided")
    def _approval_decided(self, row: Row) -> ev.Event:
        return ev.ApprovalDecided(row.time, row.data.id, error_code(row.data.outcome))
