"""Count each answer's tokens once, from its own record or, in older logs, from the session's running totals."""

from msgspec import Struct

from cvp_exporter.events import Usage
from cvp_exporter.sources.codex.rows import Counters, Tokens


class Meter(Struct, array_like=True):
    totals: tuple[int, int] | None = (0, 0)  # None while a total that comes from another file is unknown
    recorded: bool = False  # a record has counted what the totals will show next

    def record(self, tokens: Tokens, tier: str) -> Usage:
        self.recorded = True
        return _usage(tokens, tier)

    def count(self, counters: Counters, tier: str) -> Usage | None:
        """Totals are repeated, inherited and turned back, so a change says only that the last usage is new."""
        total, last = counters.total_token_usage, counters.last_token_usage
        if total is None or (totals := (total.input_tokens, total.output_tokens)) == self.totals:
            return None
        before, recorded = self.totals, self.recorded
        self.totals, self.recorded = totals, False
        if recorded or before is None:
            return None
        if last is None:
            last = Tokens(max(totals[0] - before[0], 0), max(totals[1] - before[1], 0))
        return _usage(last, tier) if last.input_tokens or last.output_tokens else None


def _usage(tokens: Tokens, tier: str) -> Usage:
    read, written = tokens.cached_input_tokens, tokens.cache_write_input_tokens
    whole = tokens.input_tokens if tokens.input_tokens >= read + written else read + written
    return Usage(whole, tokens.output_tokens, read, written, tokens.reasoning_output_tokens, tier=tier)
