"""Translate the rows of model requests: answers, streams, failures, retries and compactions."""

from msgspec import Raw

from cvp_exporter import events as ev
from cvp_exporter.sources.dsh import rows, vocabulary
from cvp_exporter.sources.dsh.translation import Row, Translation, error_type_of, reads
from cvp_exporter.sources.dsh.vocabulary import clean_provider
from cvp_exporter.sources.names import clean

_NO_USAGE = ev.Usage()


class Requests(Translation):
    def __init__(self, detail: ev.Detail) -> None:
        super().__init__(detail)
        self._asking = self._answered = False
        self._first_chunk_ms: int | None = None  # v0 and v1 log a stream as rows of its own
        self._finish: str | None = None
        self._tokens: rows.Tokens | None = None

    @reads(rows.Route, "request/context")
    def _route(self, row: Row) -> ev.Event:
        return ev.ModelSelected(row.time, clean_provider(row.data.provider), clean(row.data.model))

    @reads(Raw, "text-chunks", "reasoning-chunks", "tool-call-chunks", packed=True)
    def _packed_chunks(self, row: Row) -> None:
        if self._first_chunk_ms is None:
            self._first_chunk_ms = row.time

    @reads(rows.ChunkData, "assistant/chunk")
    def _chunk_row(self, row: Row) -> ev.Event | None:
        chunk: rows.Chunk = row.data.chunk
        if chunk.reason is not None:
            if chunk.reason.kind == "error":
                return self._failed(row.time, error_type_of(chunk.reason.failure))
            self._finish = chunk.reason.kind
        elif chunk.usage is not None:
            self._tokens = chunk.usage
        elif self._first_chunk_ms is None and chunk.type.endswith("-delta"):
            self._first_chunk_ms = row.time
        return None

    def _read_stream(self, answer: rows.Answer) -> rows.Reason | None:
        stream = answer.stream
        for entry in stream:
            if entry.chunk is None or entry.chunk.type.endswith("-delta"):
                self._first_chunk_ms = entry.time0 or entry.time
                break
        if answer.usage is not None:
            self._tokens = answer.usage
        else:
            self._tokens = next((e.chunk.usage for e in reversed(stream) if e.chunk and e.chunk.usage), self._tokens)
        return stream[-1].chunk.reason if stream and stream[-1].chunk else None

    def _failed(self, time_ms: int, error_type: str | None) -> ev.Event:
        usage = _usage(self._tokens)
        event = ev.RequestFailed(time_ms, error_type, self._first_chunk_ms, None if usage == _NO_USAGE else usage)
        self._first_chunk_ms, self._tokens, self._asking = None, None, False
        return event

    @reads(rows.Answer, "assistant/attempt")
    def _attempt(self, row: Row) -> ev.Event:
        reason = self._read_stream(row.data)
        return self._failed(row.time, error_type_of(reason.failure) if reason and reason.kind == "error" else None)

    @reads(rows.Answer, "assistant/message")
    def _reply(self, row: Row) -> ev.Event | None:
        if type(row.surface_op) is dict:  # an old answer, logged again by compaction
            return None
        answer: rows.Answer = row.data
        message = answer.message or rows.Message("", answer.content or [], answer.provenance)
        reason = self._read_stream(answer)
        finish = "aborted" if answer.interrupted else reason.kind if reason else self._finish
        text, thinking, calls = "", "", 0
        for block in message.content:
            if (kind := block.type) == "tool-call":
                calls += 1
            elif kind == "text":
                text += block.text
            elif kind == "reasoning" and not thinking:
                thinking = block.text[: self._excerpt_chars]
        source = message.source or rows.Source()
        state = source.replay_state
        served = (state.response or state).response_model if type(state) is rows.ReplayState else None
        event = ev.Replied(
            row.time,
            vocabulary.FINISH_REASONS.get(finish or ""),
            _usage(self._tokens),
            self._first_chunk_ms,
            clean_provider(source.provider),
            clean(source.model),
            text[: self._text_chars],
            len(text),
            calls,
            clean(served) if served else "",
            thinking,
        )
        self._first_chunk_ms = self._tokens = None
        self._asking, self._answered = False, True
        return event

    @reads(rows.Retry, "llm/retry")
    def _retry(self, row: Row) -> ev.Event:
        self._asking = False
        return ev.RetryScheduled(row.time, row.data.retry, row.data.delay_ms, error_type_of(row.data.failure))

    @reads(Raw, "llm/retry-started")
    def _retry_started(self, row: Row) -> ev.Event:
        self._asking = True
        return ev.RetryStarted(row.time)

    @reads(rows.Compaction, "compaction/start", "compact/start")
    def _compaction_start(self, row: Row) -> ev.Event:
        return ev.CompactionStarted(row.time, clean(row.data.compaction_id))

    @reads(rows.Compaction, "compaction/summary", "compact/summary")
    def _compaction_summary(self, row: Row) -> ev.Event:
        data: rows.Compaction = row.data
        return ev.CompactionAnswered(
            row.time, clean(data.compaction_id), _usage(data.usage), clean_provider(data.provider), clean(data.model)
        )

    @reads(rows.Compaction, "compaction/end", "compact/end")
    def _compaction_end(self, row: Row) -> ev.Event:
        failed = row.data.error != rows.NOTHING
        self._first_chunk_ms, self._asking = None, self._asking or not (failed or self._answered)
        return ev.CompactionEnded(row.time, clean(row.data.compaction_id), failed)


def _usage(tokens: rows.Tokens | None) -> ev.Usage | None:
    if tokens is None:
        return None
    read, written = tokens.cache_read_tokens or 0, tokens.cache_write_tokens or 0
    whole_prompt = (tokens.input_tokens or 0) + read + written
    return ev.Usage(whole_prompt, tokens.output_tokens or 0, read, written, tokens.reasoning_tokens or 0)
