from cvp_exporter import events as ev
from cvp_exporter.turns.fold import Context, SessionFold
from cvp_exporter.turns.state import Step
from cvp_exporter.usage.time_spent import TimeSpent, time_spent


def spent(*events, sleeps=()):
    finished = []
    fold = SessionFold(ev.SessionInfo("s", 0), finished.append, Context(sleeps=sleeps))
    for event in ev.TurnStarted(0, 1), ev.StepStarted(0, 1, 1), *events:
        fold.apply(event)
    fold.abandon()
    (step,) = [each for each in finished if isinstance(each, Step)]
    return time_spent(step)


def call(time_ms, name, kind=ev.ToolKind.SHELL, **more):
    return ev.ToolStarted(time_ms, name, "tool", kind, **more)


def test_parallel_and_nested_calls_count_once_and_gaps_not_at_all():
    assert spent(
        ev.Replied(2000),
        call(2000, "a"),
        call(2000, "b"),
        call(3000, "inner", parent_id="b"),
        ev.ToolEnded(4000, "inner"),
        ev.ToolEnded(5000, "a"),
        ev.ToolEnded(7000, "b"),
        call(8000, "c"),
        ev.ToolEnded(9000, "c"),
    ) == TimeSpent([2000], 6000, 0)


def test_approvals_and_questions_are_no_tool_time():
    assert spent(
        ev.Replied(2000),
        call(2000, "a"),
        ev.ApprovalAsked(2500, "p", "a"),
        ev.ApprovalDecided(60_000, "p", "allowed"),
        ev.ToolEnded(61_000, "a"),
        call(61_000, "q", ev.ToolKind.ASK),
        ev.ToolEnded(90_000, "q"),
    ) == TimeSpent([2000], 1500, 0)


def test_a_tool_that_starts_while_the_answer_streams_gets_only_the_time_after_it():
    events = ev.Replied(2000, id="m"), call(2000, "a"), ev.Replied(5000, id="m"), ev.ToolEnded(6000, "a")
    assert spent(*events) == TimeSpent([5000], 1000, 0)


def test_model_calls_inside_a_subagents_call_are_that_calls_time():
    aside = ev.AskedAside(6000, "x", None, "", "small", began_ms=3000)
    events = ev.Replied(2000), call(2000, "a", ev.ToolKind.DELEGATE), aside, ev.ToolEnded(9000, "a")
    assert spent(*events) == TimeSpent([2000, 0], 7000, 7000)


def test_the_pause_before_a_retry_and_sleep_are_no_model_time():
    retried = ev.RequestFailed(1000, "429"), ev.RetryScheduled(1000, 1, 3000, "429"), ev.RetryStarted(4000)
    assert spent(*retried, ev.Replied(6000)) == TimeSpent([1000, 2000], 0, 0)
    assert spent(ev.Replied(3_603_000), sleeps=[(1000, 3_601_000)]) == TimeSpent([3000], 0, 0)
