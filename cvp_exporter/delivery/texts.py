"""Captured text is never stored, so spans that waited across a restart get theirs from the logs again."""

from collections.abc import Callable, Iterator

from opentelemetry.proto.trace.v1 import trace_pb2 as pb

from cvp_exporter.sources.folding import FoldedLog
from cvp_exporter.telemetry import attributes as a
from cvp_exporter.telemetry.encoding import Span
from cvp_exporter.telemetry.spans import SpanBuilder
from cvp_exporter.turns.state import Finished

_TEXTS = {a.INPUT_MESSAGES, a.OUTPUT_MESSAGES, a.TOOL_ARGUMENTS, a.TOOL_RESULT}


class StoredSpans:
    """One whose log is gone stays as it is."""

    def __init__(self, spans: list[Span], capture: Callable[[str], bool]) -> None:
        self.spans, self._capture = spans, capture
        self._textless = {(span.trace_id, span.span_id): at for at, span in enumerate(spans)}

    def sessions(self) -> set[tuple[str, str]]:
        """The agents and ids of those whose text is wanted."""
        found = ({each.key: each.value.string_value for each in span.decoded().attributes} for span in self.spans)
        return {(each[a.AGENT_NAME], each[a.CONVERSATION]) for each in found if self._capture(each[a.AGENT_NAME])}

    def add_text(self, log: FoldedLog) -> Iterator[None]:
        """Yields after each block."""
        for records in iter(log.read, None):
            self._take_from(records)
            yield
        self._take_from(log.closing())

    def _take_from(self, records: list[Finished]) -> None:
        builder = SpanBuilder(self._capture)
        for whole in (span for record in records for span in builder.build(record)):
            if (at := self._textless.pop((whole.trace_id, whole.span_id), None)) is not None:
                texts = pb.Span(attributes=[each for each in whole.decoded().attributes if each.key in _TEXTS])
                self.spans[at] = Span(whole.trace_id, whole.span_id, self.spans[at].encoded + texts.SerializeToString())
