"""Trace and span ids. They derive from keys that stay the same when a log is copied, migrated or read again."""

from hashlib import blake2b

from cvp_exporter.turns.state import ModelCall


def _derive(size: int, text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=size).digest()) or 1


def trace_id(turn_key: str) -> int:
    return _derive(16, turn_key)


def turn_span_id(trace: int) -> int:
    return _derive(8, f"{trace:x}")


def step_span_id(trace: int, step_key: str) -> int:
    return _derive(8, f"{trace:x}/{step_key}")


def chat_span_id(trace: int, step_key: str, call: ModelCall) -> int:
    return _derive(8, f"{trace:x}/{step_key}/{call.key}" if call.compaction_id is None else f"{trace:x}/{call.key}")


def tool_span_id(trace: int, step_key: str, call_key: str) -> int:
    return _derive(8, f"{trace:x}/{step_key}/tool/{call_key}")
