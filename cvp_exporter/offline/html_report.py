"""An evaluation as one HTML page that needs no network and runs no script."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from math import log1p

from cvp_exporter.forecast.forecast import QUANTILES
from cvp_exporter.learning.scoring import Stage
from cvp_exporter.learning.tables import LEGEND, Table, caveat, headline, tables
from cvp_exporter.offline.evaluation import FORECASTERS, ROLLING_TURNS, Report, SampleTurn

WIDTH, HEIGHT, LEFT, BOTTOM, MARGIN = 420, 240, 48, 26, 14
STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 1100px; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100%; margin: 1rem 0; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .5rem; text-align: right; border-bottom: 1px solid #8884; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
.scroll { overflow-x: auto }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 1rem }
figure { margin: 0 } figcaption { font-size: 13px; overflow-wrap: anywhere }
svg text { font-size: 11px; fill: currentColor }
.caveat { border-left: 4px solid #d97706; padding-left: .7rem }
polyline { fill: none; stroke: currentColor; stroke-width: 2 } .grid { stroke: #8883; stroke-width: 1 }
.a { color: #2878d0 } .b { color: #d97706 } .c { color: #9a60c8 } .aim { color: #888; stroke-dasharray: 5 4 }
polygon { fill: #2878d033 }
"""

Points = Iterable[tuple[float, float]]
Axis = dict[float, str]  # positions and their labels; the outermost set the range


def _plot(caption: str, x_axis: Axis, y_axis: Axis, lines: Sequence[tuple[str, str, Points]], area: Points = ()) -> str:
    def scale(axis: Axis, start: float, end: float) -> Callable[[float], float]:
        low, high = min(axis), max(axis)
        return lambda value: round(start + (end - start) * (min(max(value, low), high) - low) / (high - low or 1), 1)

    x, y = scale(x_axis, LEFT, WIDTH - 3 * MARGIN), scale(y_axis, HEIGHT - BOTTOM, MARGIN)

    def path(points: Points) -> str:
        return " ".join(f"{x(across)},{y(up)}" for across, up in points)

    parts = [
        f'<polyline class="grid" points="{path([(min(x_axis), at), (max(x_axis), at)])}"/>'
        f'<text x="{LEFT - 6}" y="{y(at) + 4}" text-anchor="end">{label}</text>'
        for at, label in y_axis.items()
    ]
    parts += [f'<text x="{x(at)}" y="{HEIGHT - 8}" text-anchor="middle">{label}</text>' for at, label in x_axis.items()]
    parts.append(f'<polygon points="{path(area)}"/>')
    parts += [f'<polyline class="{style}" points="{path(points)}"/>' for style, _, points in lines]
    key = " ".join(f'<span class="{style}">━&nbsp;{name}</span>' for style, name, _ in lines)
    return (
        f'<figure><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(caption)}">{"".join(parts)}</svg>'
        f"<figcaption><b>{escape(caption)}</b><br>{key}</figcaption></figure>"
    )


def _percent(*levels: float) -> Axis:
    return {level: f"{level:.0%}" for level in levels}


def _summary_plots(report: Report) -> list[str]:
    turns, stages = report.scored_turns, [("b", Stage.MODEL), ("a", Stage.CALIBRATED)]
    bands = list(report.by_elapsed.values())
    errors = [[getattr(group, name).log_error for group in bands] for name in FORECASTERS]
    top = max(map(max, errors))
    return [
        _plot(
            f"Coverage over time, each point over {ROLLING_TURNS} turns",
            {1: "turn 1", turns: str(turns)},
            _percent(0.4, 0.6, 0.8, 1),
            [("aim", "target", [(1, 0.8), (turns, 0.8)]), *((s, at, report.rolling_coverage[at]) for s, at in stages)],
        ),
        _plot(
            "Calibration: how often the truth was under each quantile",
            _percent(0, *QUANTILES, 1),
            _percent(0, *QUANTILES, 1),
            [
                ("aim", "target", [(0, 0), (1, 1)]),
                *((style, at, zip(QUANTILES, report.share_below[at], strict=True)) for style, at in stages),
            ],
        ),
        _plot(
            "Log error by elapsed time; lower is better",
            dict(enumerate(report.by_elapsed)),
            {top * part / 4: f"{top * part / 4:.1f}" for part in range(5)},
            [(s, n.replace("_", " "), enumerate(e)) for s, n, e in zip("abc", FORECASTERS, errors, strict=True)],
        ),
    ]


def _sample_plot(sample: SampleTurn) -> str:
    lower, median, upper, truth = (
        [(at, log1p(value)) for at, value in zip(sample.elapsed_s, values, strict=True)]
        for values in (*sample.quantiles_s, sample.left_s)
    )
    return _plot(
        f"{sample.session}, turn {sample.turn}: time left, with the 80% interval",
        {0: "0", sample.elapsed_s[-1]: f"{sample.elapsed_s[-1]:.0f} s"},
        {
            log1p(seconds): label
            for seconds, label in ((0, "0"), (10, "10 s"), (60, "1 min"), (600, "10 min"), (3600, "1 h"))
        },
        [("aim", "truth", truth), ("a", "median", median)],
        area=[*lower, *reversed(upper)],
    )


def _table(table: Table) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in table.headings)
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in table.rows)
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>'


def render(report: Report) -> str:
    overall, *splits = map(_table, tables(report))
    warning = caveat(report)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>Forecast evaluation</title><style>{STYLE}</style><h1>Forecast evaluation</h1>"
        f"<p>{escape(headline(report))}</p>"
        + (f'<p class="caveat">{escape(warning)}</p>' if warning else "")
        + f'{overall}<div class="plots">{"".join(_summary_plots(report))}</div>'
        f"<h2>In detail</h2>{''.join(splits)}<p>{escape(LEGEND)}</p>"
        f'<h2>Sample turns</h2><div class="plots">{"".join(map(_sample_plot, report.samples))}</div></html>\n'
    )
