"""Who needs a person, and what finishes next."""

from dashboards.panels import CLOCK, DOLLARS, NO_EXPORTER, NO_TURN, Figure, Label, bars, board, lines, listing, number
from dashboards.queries import TURN, live, live_turns, or_zero

WAITING = 'phase="waiting"'


def _count(title: str, about: str, query: str, warn: bool = True) -> object:
    return number(title, about, "none", NO_EXPORTER, or_zero(f"count({query})"), warn=warn)


def _figure(heading: str, gauge: str, unit: str = CLOCK) -> Figure:
    return Figure(heading, f"max by ({TURN}) {live(gauge)}", unit)


def dashboard() -> object:
    columns = [
        Label("workspace"),
        Label("phase", 90),
        _figure("Left", "cvp_turn_remaining_seconds"),
        _figure("At least", "cvp_turn_remaining_lower_seconds"),
        _figure("At most", "cvp_turn_remaining_upper_seconds"),
        Label("confidence", 110),
        _figure("Elapsed", "cvp_turn_elapsed_seconds"),
        _figure("Silent", "cvp_turn_silence_seconds"),
        _figure("Steps", "cvp_turn_steps", "none"),
        _figure("Cost", "cvp_turn_cost_usd", DOLLARS),
        *map(Label, ("agent", "model", "origin", "session", "instance", "job")),
    ]
    panels = [
        _count("Running", "Turns that are open now, or whose subagents still work.", live_turns(), warn=False),
        _count("Waiting for a person", "Turns held by an approval or a question.", live_turns(WAITING)),
        _count("Overdue", "A call has run far longer than like calls did.", f"{live('cvp_turn_overdue')} == 1"),
        _count("Stalled", "Turns that have been silent for too long.", live_turns('phase="stalled"')),
        _count("Looping", "Five identical tool calls in a row.", f"{live('cvp_turn_repeated_calls')} >= 5"),
        number("Cost so far", "Of these turns, where priced.", DOLLARS, "–", f"sum{live('cvp_turn_cost_usd')}"),
        listing(
            "Time left",
            "The median, and the interval that holds 80% of the time. Waiting and stalled turns have no forecast.",
            NO_TURN,
            columns,
            labels_from=f"max by ({TURN}, agent, phase, confidence, model, origin) {live_turns()}",
            sort_by="Left",
            height=10,
        ),
        bars(
            "Who waits for you",
            "How long each has waited.",
            CLOCK,
            "Nobody waits",
            live("cvp_turn_silence_seconds", WAITING),
        ),
        bars(
            "Progress",
            "Share done. It never falls within a turn.",
            "percentunit",
            NO_TURN,
            live("cvp_turn_progress_ratio"),
        ),
        lines(
            "Time left, by turn",
            "Each turn's median.",
            "s",
            NO_TURN,
            {"{{workspace}} {{session}}": live("cvp_turn_remaining_seconds")},
            width=12,
        ),
        lines(
            "Phases",
            "Open turns by what they do.",
            "none",
            NO_TURN,
            {"{{phase}}": f"count by (phase) {live_turns()}"},
            width=12,
        ),
    ]
    return board("live-turns", "Live turns", panels)
