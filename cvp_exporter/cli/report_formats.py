"""A report as a table, JSON or CSV."""

import csv
import io
from collections.abc import Sequence

from msgspec import json

from cvp_exporter.cli.output import as_text, plain
from cvp_exporter.usage.sums import FIGURES, Grouping, Report, Row

HEADINGS = "Turns", "Steps", "Calls", "Input", "Cached", "Output", "Cost", "In model", "In tools", "Waiting"
MAX_NAMED_MODELS = 5


def as_json(report: Report, _keys: Sequence[Grouping]) -> str:
    return json.format(json.encode(report)).decode() + "\n"


def as_csv(report: Report, keys: Sequence[Grouping]) -> str:
    """Without the total, which a spreadsheet would add to the rows."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow([*keys, *FIGURES])
    for row in report.rows:
        names = (as_text(plain(getattr(row, key))) for key in keys)
        writer.writerow([*names, *(getattr(row, figure) for figure in FIGURES)])
    return text.getvalue()


def as_table(report: Report, keys: Sequence[Grouping]) -> str:
    from rich.cells import cell_len  # a `rich.table` takes a millisecond a row

    if not report.rows:
        return "There are no turns to report.\n"
    lines = [
        [*(key.title() for key in keys), *HEADINGS],
        *([*(plain(getattr(row, key)) or "-" for key in keys), *_figures(row)] for row in report.rows),
        ["Total", *[""] * (len(keys) - 1), *_figures(report.total)],
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(-1, ["-" * width for width in widths])

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < len(keys) else gap + cell

    return "".join("  ".join(padded(*each) for each in enumerate(line)) + "\n" for line in lines)


def unpriced_note(report: Report) -> str:
    start = f"The cost leaves out {report.total.unpriced_tokens:,} tokens"
    if not (models := [plain(model) or "unnamed" for model in report.unpriced_models]):
        return f"{start} that an earlier release stored without their kinds."
    named = ", ".join(models[:MAX_NAMED_MODELS]) + (" and others" if len(models) > MAX_NAMED_MODELS else "")
    return f"{start} that have no price ({named}). --prices can give them one."


def _figures(row: Row) -> list[str]:
    return [
        *(f"{count:,}" for count in (row.turns, row.steps, row.tool_calls)),
        _tokens(row.input_tokens),
        f"{row.cache_read_tokens / row.input_tokens:.0%}" if row.input_tokens else "-",
        _tokens(row.output_tokens),
        _cost(row),
        *map(_duration, (row.model_s, row.tool_s, row.waiting_s)),
    ]


def _tokens(count: int) -> str:
    for unit, size in ("B", 10**9), ("M", 10**6):
        if count >= size:
            return f"{count / size:.2f}{unit}"
    return f"{count:,}"


def _cost(row: Row) -> str:
    if row.cost_usd is None:
        return "unpriced"
    if 0 < row.cost_usd < 0.005 and not row.unpriced_tokens:
        return "<$0.01"
    return f"{'>' if row.unpriced_tokens else ''}${row.cost_usd:,.2f}"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60:,}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
