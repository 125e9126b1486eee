"""Block until agents' work is over, for scripts."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from cvp_exporter.cli import options
from cvp_exporter.cli.awaited import Awaited, Exit, Scope
from cvp_exporter.cli.client import AbsentError, StartingError, UnavailableError, only_one
from cvp_exporter.cli.output import plain
from cvp_exporter.cli.watching import Watch, watching
from cvp_exporter.errors import UserError
from cvp_exporter.views.sessions import SessionView, Snapshot
from cvp_exporter.views.transitions import Transition
from cvp_exporter.views.wording import Wording

POLL_S, MAX_POLL_S = 0.1, 1.0
CPU_SHARE = 0.02  # of a core, for looking at many logs without an exporter
APPEARS_S = 3.0  # that a session which was just started is given to show up
RESTART_S = 3.0  # that a stopped exporter is given to come back, before the logs are read without it
CATCH_UP_S = 0.5  # between looks at an exporter that does not know an awaited turn
INTERRUPTED = 130


class _Waiter:
    def __init__(self, watch: Watch, timeout_s: float) -> None:
        self._watch = watch
        self._deadline_s = time.monotonic() + timeout_s

    def wait(self, part: str | None, workspaces: Sequence[str]) -> Awaited:
        snapshot, named = self._first_look(part, workspaces)
        shown = [view for view in snapshot.sessions if named is None or view.id != named.id]
        awaited = Awaited(Scope(named.id if named else None, workspaces), [*filter(None, [named]), *shown])
        while awaited.exit is None and not self._is_late():
            # An ending that an exporter finds as it catches up gives no transition.
            until_s = time.monotonic() + CATCH_UP_S if awaited.missing_from(snapshot.sessions) else math.inf
            for transition in self._transitions(snapshot, min(until_s, self._deadline_s)):
                if self._watch.shows(transition.agent):
                    awaited.apply(transition)
                if awaited.exit is not None:
                    return awaited
            snapshot = self._next_look(awaited) or snapshot
        return awaited

    def _is_late(self) -> bool:
        return time.monotonic() >= self._deadline_s

    def _first_look(self, part: str | None, workspaces: Sequence[str]) -> tuple[Snapshot, SessionView | None]:
        snapshot, since_s = self._watch.snapshot(self._deadline_s - time.monotonic()), time.monotonic()
        while part is not None:
            views = {
                each.id: each for each in reversed(snapshot.sessions) if not workspaces or each.workspace in workspaces
            }
            if (found := only_one(part, list(views))) is not None:
                return snapshot, views[found]
            with suppress(AbsentError):
                stored = self._watch.exporter.find(part) if self._watch.exporter else None
                if stored and self._watch.shows(stored.agent) and (not workspaces or stored.workspace in workspaces):
                    return snapshot, stored
            if time.monotonic() - since_s > APPEARS_S or self._is_late():
                raise UserError(f"No session's id holds {part!r} ({self._watch.origin}). `cvp-exporter top` lists ids.")
            time.sleep(POLL_S)
            snapshot = self._watch.snapshot()
        return snapshot, None

    def _transitions(self, snapshot: Snapshot, until_s: float) -> Iterator[Transition]:
        """Those after the snapshot, for as long as its source lasts."""
        watch = self._watch
        if watch.exporter is not None:
            yield from watch.exporter.transitions(snapshot.last_event_id, until_s)
            return
        last_id, pause_s = int(snapshot.last_event_id), POLL_S
        while time.monotonic() < until_s and not self._has_exporter():
            time.sleep(pause_s)
            began_s = time.process_time()
            watch.from_logs()
            pause_s = min(max((time.process_time() - began_s) / CPU_SHARE, POLL_S), MAX_POLL_S)
            for number, transition in watch.own_feed.after(last_id):
                last_id = number
                yield transition

    def _has_exporter(self) -> bool:
        with suppress(UnavailableError):
            return self._watch.from_exporter() is not None
        return False

    def _next_look(self, awaited: Awaited) -> Snapshot | None:
        """After a gap, which the feed does not fill. None at the deadline."""
        watch, since_s = self._watch, time.monotonic()
        while not self._is_late():
            time.sleep(POLL_S)
            with suppress(AbsentError, StartingError, UnavailableError):
                if (snapshot := watch.from_exporter()) is not None and watch.exporter is not None:
                    awaited.look(snapshot.sessions, watch.exporter.turns)
                    return snapshot
                # The exporter may have read other homes than ours. If so, only its return helps.
                own = watch.from_logs() if time.monotonic() - since_s > RESTART_S else None
                if own is not None and not awaited.missing_from(own.sessions):
                    awaited.look(own.sessions, lambda session_id: ())
                    return own
        return None


def _workspaces_here() -> list[str]:
    """Sessions are known by their folder's name alone: that of this one, or of the repository that holds it."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if os.path.exists(folder / ".git")), here)
    return [here.name, root.name, Path(os.environ.get("PWD", here)).name]


class _Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        """A status of 1 would read as a turn's ending."""
        try:
            return super().invoke(ctx)
        except (UserError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(Exit.TIMED_OUT if isinstance(error, StartingError) else Exit.ERROR)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.command("wait", cls=_Command)
@click.argument("session", required=False)
@options.option("--here", is_flag=True, help="Only sessions in this folder, or in its repository's top folder.")
@options.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Give up after this long.")
@click.option(
    "--home",
    "homes",
    multiple=True,
    type=options.PATH,
    envvar="CVP_HOMES",
    metavar="HOME",
    help="Read this home's logs, and ask no exporter.",
)
@watching
def command(watch: Watch, session: str | None, here: bool, timeout: float | None) -> None:
    """Wait for a session's work, or for all, subagents included.

    SESSION is any unique part of an id. Exits 0 if the work completed, 1 on any other ending, 2 on an error,
    3 when a person is needed and 124 at the time-out.
    """
    if session == "":
        raise click.UsageError("SESSION is empty. Leave it out to wait for all sessions.")
    if timeout is not None and math.isnan(timeout):
        raise click.UsageError("--timeout is not a number.")
    awaited = _Waiter(watch, math.inf if timeout is None else timeout).wait(session, _workspaces_here() if here else ())
    wording = Wording()
    for transition in [*awaited.endings, *filter(None, [awaited.need])]:
        news = wording.news(transition)
        click.echo(plain(f"{news.title} · {news.body}"))
    if awaited.exit is None:
        click.echo(f"Still at work after {timeout:g} s.", err=True)
    elif not awaited.endings and awaited.need is None:
        click.echo(f"Nothing is running ({watch.origin}).", err=True)
    click.get_current_context().exit(Exit.TIMED_OUT if awaited.exit is None else awaited.exit)
