import json
import logging
import shlex
import threading
import time
from logging.handlers import BufferingHandler

import pytest

from cvp_exporter.errors import UserError
from cvp_exporter.notify import announcer
from cvp_exporter.notify.announcer import announcing
from cvp_exporter.notify.settings import NotifySettings
from cvp_exporter.notify.targets import Command, send_test
from cvp_exporter.views.transitions import Feed, Kind, Transition
from cvp_exporter.views.wording import News
from tests.support.logs import T0, Log
from tests.support.programs import free_port, until
from tests.support.rollouts import Rollout
from tests.support.sink import Local

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it


class Inbox(Local):
    """Takes what Apprise sends to a json:// URL."""

    def __init__(self, status=200, gate=None):
        self.received = []

        def answer(path, headers, body):
            self.received.append(json.loads(body))
            if gate is not None:
                gate.wait(10)
            return status, {}, b"echo: " + path.encode()

        super().__init__(answer)
        self.apprise = self.url.replace("http://", "json://user:SECRET@") + "/SECRET"

    @property
    def titles(self):
        return [each["title"] for each in self.received]


@pytest.fixture
def logged():
    """What reaches the root logger, and so the user. `caplog` would also listen to loggers that are kept from it."""
    handler = BufferingHandler(1000)
    logging.getLogger().addHandler(handler)
    yield lambda: [record.getMessage() for record in handler.buffer]
    logging.getLogger().removeHandler(handler)


def transition(kind="ended", **changes):
    plain = {"session": "s", "agent": "dsh", "workspace": "shop", "turn": 1, "time_ms": T0, "elapsed_s": 95}
    return Transition(kind=Kind(kind), **plain | {"outcome": "completed" if kind == "ended" else None} | changes)


@pytest.mark.parametrize(
    ("change", "wanted"),
    [
        (transition(), True),
        (transition(elapsed_s=29), False),
        (transition(elapsed_s=1, outcome="error"), True),
        (transition(goes_on=True), False),
        (transition(parent_id="p"), False),
        (transition("started"), False),
        (transition("waiting", parent_id="p", waiting_for="approval"), True),
        (transition("waiting", waiting_for="subagent"), False),
    ],
)
def test_what_is_news_by_default(change, wanted):
    assert NotifySettings().wants(change) is wanted


def test_each_kind_arrives_once_across_restarts(rig):
    def restart():
        listening.__exit__(None, None, None)
        return listen(rig.stop().start())

    def listen(rig):
        (entered := announcing(rig.board.feed, NotifySettings([inbox.apprise]))).__enter__()
        return entered

    def now():
        return rig.now_ms - T0

    with Inbox() as inbox:
        log = Rollout(rig.home).start(0, "PROMPT").finish(50_000)  # history
        listening = listen(rig.start(T0 + 60_000))
        log.start(now(), "PROMPT")
        for _ in range(6):
            log.call(now(), cmd="make test").output(now() + 900).count(now() + 900)
            rig.wait(1)
        log.call(now(), cmd="make test")
        rig.wait(70)
        listening = restart()
        rig.wait(15 * 60)
        listening = restart()
        log.output(now()).count(now()).call(now(), "request_user_input")
        rig.wait(3)
        listening = restart()
        log.output(now()).count(now()).finish(now())
        rig.wait(5)
        listening = restart()
        rig.wait(5)
        listening.__exit__(None, None, None)
    assert inbox.titles == [
        "shop: looping on exec_command",
        "shop: exec_command is overdue",
        "shop: stalled",
        "shop: needs your answer",
        "shop: completed",
    ]
    assert inbox.received[-1]["message"].startswith("codex · turn 2 · took 16m")
    assert "PROMPT" not in json.dumps(inbox.received)


def test_work_that_goes_on_in_a_subagent_is_announced_at_its_end(rig):
    with Inbox() as inbox, announcing(rig.start().board.feed, NotifySettings([inbox.apprise], after_s=0)):
        parent = Log(rig.home, "parent", rig.now_ms).start()
        child = Log(rig.home, "child", rig.now_ms, parentSession="parent", origin="subagent").start()
        parent.reply().end()
        rig.wait(40)
        time.sleep(0.05)
        assert not inbox.received
        child.reply().end()
        rig.wait(5)
    assert len(inbox.received) == 1


def test_a_slow_or_failing_target_holds_up_nothing_and_keeps_its_secret(logged, monkeypatch):
    monkeypatch.setattr(announcer, "FAREWELL_S", 0.3)
    feed, gate = Feed(T0), threading.Event()
    with Inbox(gate=gate) as slow, Inbox(500) as failing, Inbox() as good:
        urls = [slow.apprise, failing.apprise, f"json://127.0.0.1:{free_port()}/SECRET", good.apprise]
        with announcing(feed, NotifySettings(urls, "exit 7 # SECRET")):
            feed.publish(transition(cost_usd=1.5))
            feed.publish(transition("stalled"))
            until(lambda: len(good.received) == 2 == len(failing.received) and len(logged()) == 6, 5)
        assert len(slow.received) == 1
        gate.set()
        until(lambda: "notify" not in [thread.name for thread in threading.enumerate()])
        assert len(slow.received) == 1  # after the stop, nothing more is begun
    assert [(each["type"], each["message"]) for each in good.received] == [
        ("success", "dsh · turn 1 · took 1m 35s · $1.50"),
        ("warning", "dsh · turn 1"),
    ]
    assert {
        "A notification to --notify URL number 2 (JSON) failed: it answered with status 500.",
        "A notification to --notify URL number 3 (JSON) failed: no answer came.",
        "A notification to --notify-command failed: it exited with status 7.",
        "Stopping before --notify URL number 1 (JSON) has taken all its notifications.",
    } == set(logged())


def test_a_name_or_a_prompt_pings_nobody_and_links_nowhere():
    feed = Feed(T0)
    with Inbox() as inbox, announcing(feed, NotifySettings([inbox.apprise])):
        feed.publish(transition(workspace="@everyone", title="<!channel> [a](b) (c)\x1b", cost_usd=0.001))
    assert [(each["title"], each["message"]) for each in inbox.received] == [
        ("＠everyone: completed", "＜!channel＞ [a]（b) (c)\ufffd · dsh · turn 1 · took 1m 35s · <$0.01")
    ]


def test_a_command_gets_names_as_data(tmp_path):
    name, feed = f"$(touch {tmp_path}/ran)'; touch {tmp_path}/ran #", Feed(T0)
    with announcing(feed, NotifySettings(command=f"cat >> {shlex.quote(str(tmp_path / 'got'))}")):
        feed.publish(transition(workspace=name))
        feed.publish(transition("waiting", waiting_for="question"))
    first, second = map(json.loads, (tmp_path / "got").read_text().splitlines())
    assert (first["workspace"], first["outcome"], second["news"]["title"]) == (
        name,
        "completed",
        "shop: needs your answer",
    )
    assert not (tmp_path / "ran").exists()


def test_a_command_that_hangs_is_stopped_with_its_children(tmp_path):
    command = Command(f"(sleep 0.4; touch {tmp_path}/late) & wait", limit_s=0.1)
    assert command.send(News("a", "b"), None) == "it was stopped after 0.1 s"
    time.sleep(0.5)
    assert not (tmp_path / "late").exists()


def test_a_test_tells_how_each_target_did():
    with Inbox() as inbox:
        results = send_test(NotifySettings([inbox.apprise], "false"))
    assert results == {"--notify URL number 1 (JSON)": None, "--notify-command": "it exited with status 1"}
    assert inbox.titles == ["cvp-exporter: test"]


def test_a_bad_url_is_refused_without_being_shown(logged):
    with pytest.raises(UserError, match="URL number 1 cannot be used") as refusal:
        send_test(NotifySettings(["slak://SECRET"]))
    assert "SECRET" not in str(refusal.value) + str(logged())
