import http.client
import json
import socket
from contextlib import ExitStack

import pytest

from cvp_exporter.web import events, server
from tests.support.logs import T0, Log
from tests.support.programs import until
from tests.support.served import Served


class Stream:
    def __init__(self, served, query="", **headers):
        self.connection = http.client.HTTPConnection("127.0.0.1", served.port, timeout=20)
        self.connection.request("GET", f"/api/events?{query}", headers=headers)
        self.response = self.connection.getresponse()
        self.opening = self.block() if self.response.status == 200 else None

    def block(self):
        lines = iter(lambda: self.response.readline().decode().rstrip("\n"), "")
        return dict(line.split(": ", 1) for line in lines)

    def take(self, count):
        return [(int(block["id"]), json.loads(block["data"])) for block in (self.block() for _ in range(count))]

    def kinds(self, count):
        return [transition["kind"] for _, transition in self.take(count)]

    def close(self):
        self.response.close()
        self.connection.close()


@pytest.fixture
def served(rig):
    with Served(rig.start(sends=False)) as served:
        yield served


@pytest.fixture
def listen(served):
    with ExitStack() as stack:

        def open_stream(*query, **headers):
            stack.callback((stream := Stream(served, *query, **headers)).close)
            return stream

        yield open_stream


def test_a_stream_begins_now_and_resumes_from_any_id(rig, listen):
    early = listen()
    session = Log(rig.home).start()
    rig.wait(1)
    late = listen()
    rig.at(session.reply().end("aborted").now_ms)
    (first_id, started), (last_id, ended) = early.take(2)
    assert early.response.headers["Content-Type"] == "text/event-stream"
    assert (int(early.opening["id"]), last_id) == (first_id - 1, first_id + 1)
    assert {
        "kind": "started",
        "session": "s1",
        "agent": "dsh",
        "workspace": "shop",
        "turn": 1,
    }.items() <= started.items()
    assert (ended["kind"], ended["outcome"], ended["time_ms"]) == ("ended", "aborted", T0 + 2000)
    assert late.kinds(1) == ["ended"]
    assert listen(f"last_event_id={first_id}").kinds(1) == ["ended"]
    assert listen(f"last_event_id={first_id}", **{"Last-Event-ID": first_id - 1}).kinds(2) == ["started", "ended"]
    assert listen(**{"Last-Event-ID": "7"}).kinds(2) == ["started", "ended"]  # from before a restart


def test_a_language_adds_words_to_what_is_news(rig, listen):
    stream = listen("lang=zh")
    session = Log(rig.home).start()
    rig.wait(1).at(session.reply().end("max-tokens").now_ms)
    assert [each["news"] and each["news"]["title"] for _, each in stream.take(2)] == [None, "shop：达到输出上限"]


def test_a_quiet_stream_is_kept_alive(listen, monkeypatch):
    monkeypatch.setattr(events, "KEEP_ALIVE_S", 0.01)
    assert listen().block() == {"": "keep-alive"}


def test_a_stream_outlasts_idle_connections(rig, served, listen, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 4)
    stream = listen()
    with ExitStack() as stack:
        idle = []
        for _ in range(8):
            idle.append(stack.enter_context(socket.create_connection(("127.0.0.1", served.port), timeout=20)))
            assert served.get("/healthz")[0] == 200
        assert idle[0].recv(1) == b""
    Log(rig.home).start()
    rig.wait(1)
    assert stream.kinds(1) == ["started"]


def test_streams_are_limited_and_one_that_leaves_frees_its_place(listen, monkeypatch):
    monkeypatch.setattr(events, "MAX_STREAMS", 1)
    first, refused = listen(), listen().response
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    first.close()
    assert until(lambda: listen().opening, timeout=10)


def test_at_shutdown_a_stream_ends_cleanly_with_all_that_was_published(rig, served, listen):
    stream = listen()
    Log(rig.home).start()
    rig.wait(1)
    served.stop()
    assert stream.kinds(1) == ["started"]
    assert stream.response.read() == b""  # a stream that was cut off would raise
