"""What the agents cost, and where."""

from dashboards.panels import DOLLARS, NO_DATA, Figure, Label, board, lines, listing, number
from dashboards.queries import WHOSE, per_minute, rate, series, total

PRICES = "At list prices, or those of the exporter's price file. Calls without a price are left out."
NO_PRICE = "No priced call"
COST, UNPRICED = series("cvp_cost_usd_total", WHOSE), series("cvp_unpriced_tokens_total", WHOSE)
KINDS = {"Uncached input": "input", "Cache reads": "cache_read", "Cache writes": "cache_write", "Output": "output"}


def _tokens(kinds: str = ".*") -> str:
    return series("cvp_tokens_total", WHOSE, f'type=~"{kinds}"')


def _unpriced(by: str = "") -> str:
    return f"round({total(UNPRICED, by)} or 0 * {total(_tokens(), by)})"


def _breakdown(title: str, *labels: str) -> object:
    by = ", ".join(labels)
    used = f"{total(_tokens(), by)} > 0"

    def figure(heading: str, query: str, unit: str = "short", empty: str = "–") -> Figure:
        return Figure(heading, f"{query} and ({used})", unit, empty, width=140)

    columns = [
        *map(Label, labels),
        figure("Cost", total(COST, by), DOLLARS, "unpriced"),
        *(figure(heading, f"round({total(_tokens(kind), by)})") for heading, kind in KINDS.items()),
        figure("Unpriced tokens", _unpriced(by)),
    ]
    about = f"In the time range. {PRICES}"
    return listing(title, about, NO_DATA, columns, labels_from=used, sort_by="Cost", descending=True)


def _hourly(by: str) -> object:
    return lines(f"Cost per hour, by {by}", PRICES, DOLLARS, NO_PRICE, {f"{{{{{by}}}}}": f"3600 * {rate(COST, by)}"})


def dashboard() -> object:
    turns = total(series("cvp_agent_turns_total", WHOSE))
    cached = f"{total(_tokens('cache_read'))} / ({total(_tokens('input|cache_read|cache_write'))} > 0)"
    panels = [
        number("Cost", f"In the time range. {PRICES}", DOLLARS, NO_PRICE, total(COST)),
        number("Turns", "That ended in the time range, subagents' included.", "short", NO_DATA, f"round({turns})"),
        number("Cost per turn", "The cost over those turns.", DOLLARS, "–", f"{total(COST)} / ({turns} > 0)"),
        number("Tokens", "Of all kinds, in the time range.", "short", NO_DATA, f"round({total(_tokens())})"),
        number("Read from cache", "As a share of all input.", "percentunit", NO_DATA, cached),
        number("Unpriced tokens", "The cost leaves them out; see --prices.", "short", NO_DATA, _unpriced(), warn=True),
        _hourly("agent"),
        _hourly("model"),
        lines("Tokens by kind", "Per minute.", "short", NO_DATA, {"{{type}}": per_minute(_tokens(), "type")}),
        _breakdown("By workspace", "workspace"),
        _breakdown("By agent and model", "agent", "model"),
        _breakdown("By exporter", "job", "instance"),
    ]
    return board("cost", "Cost", panels, since="now-24h", refresh="1m")
