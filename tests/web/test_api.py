import http.client
from contextlib import closing
from datetime import date

import pytest

from tests.support.logs import T0, Log
from tests.support.programs import fetch
from tests.support.rig import Rig
from tests.support.served import Served

DAY_MS = 86_400_000
TWIN = "019b7e41-0a11-7000-8000-00000000000"
API_PATHS = ["sessions", "sessions/s1", "sessions/s1/turns", "sessions/s1/turns/1", "turns", "report", "overview"]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """Five turns of s1 on five days and a sixth that runs, and one turn each of two sessions with like ids."""
    rig = Rig(tmp_path_factory.mktemp("api"))
    session = Log(rig.home, "s1")
    for day in range(5):
        session.now_ms = T0 + day * DAY_MS
        session.whole_turn()
    for number in 1, 2:
        Log(rig.home, f"{TWIN}{number}", session.now_ms - 60_000 * number, cwd="/x/blog").whole_turn()
    yield rig.start(session.start().reply().call().now_ms, sends=False).wait(2)
    rig.stop()


@pytest.fixture(scope="module")
def served(running):
    with Served(running) as served:
        yield served


def numbers(page):
    return [turn["turn"] for turn in page["turns"]]


def day_of(index):
    return date.fromtimestamp((T0 + 10_000 + index * DAY_MS) / 1000).isoformat()


def headers_of(served, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", served.port)) as connection:
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.headers


def test_before_it_is_ready_no_previous_turn_is_served_as_the_present(running, served, monkeypatch):
    monkeypatch.setattr(running.board, "ready", False)
    for path in "/readyz", "/api/sessions", "/api/sessions/s1", "/api/sessions/s1/turns", "/api/overview":
        status, headers = headers_of(served, path)
        assert (status, headers["Retry-After"]) == (503, "1"), path


def test_every_response_names_the_instance(served):
    asked = [("/healthz", {}), ("/", {}), ("/nothing", {}), ("/api/events", {}), ("/metrics", {"Host": "example.org"})]
    answers = [headers_of(served, path, **headers) for path, headers in asked]
    assert [status for status, _ in answers] == [200, 200, 404, 200, 403]
    assert {headers["X-Cvp-Instance"] for _, headers in answers} == {"the-instance"}
    assert all("default-src 'self'" in headers["Content-Security-Policy"] for _, headers in answers)


def test_a_token_guards_all_data_and_nothing_else(running):
    with Served(running, token="s3cret") as served:
        guarded = ["/metrics", "/api/events", *(f"/api/{path}" for path in API_PATHS)]
        assert {headers_of(served, path, Authorization="Bearer wrong")[0] for path in guarded} == {401}
        assert {headers_of(served, path, Authorization="Bearer s3cret")[0] for path in guarded} == {200}
        assert {served.get(path)[0] for path in ("/", "/page.js", "/phrases/zh.json", "/healthz", "/readyz")} == {200}
        assert fetch(f"{served.url}/api/sessions", {"Authorization": "Bearer s3cret"}, "POST")[0] == 405


def test_any_unique_part_of_an_id_names_its_session(running, served, monkeypatch):
    for shown in running.board.sessions, list:  # on the board, and in the history alone
        monkeypatch.setattr(running.board, "sessions", shown)
        assert served.json("/api/sessions/0002")["id"] == f"{TWIN}2"
        assert served.json("/api/sessions/s1")["id"] == "s1"
        assert numbers(served.json("/api/sessions/0002/turns")) == [1]
        assert served.json("/api/sessions/019b7e41", 409)["matches"] == [f"{TWIN}1", f"{TWIN}2"]
        assert served.json("/api/sessions/%25/turns", 404) == {"error": "no such session"}


def test_the_ids_that_are_shown_work(served):
    for row in served.json("/api/overview")["rows"]:
        assert served.json(f"/api/sessions/{row['short_id']}")["id"] == row["session"]["id"]


def test_turns_come_in_pages(served):
    pages, cursor = [], ""
    while cursor is not None:
        page = served.json(f"/api/sessions/s1/turns?limit=2&cursor={cursor}")
        pages.append(numbers(page))
        cursor = page["next"]
    assert pages == [[5, 4], [3, 2], [1]]


def test_turns_and_reports_are_narrowed_alike(served):
    period = f"since={day_of(1)}&until={day_of(2)}"
    assert numbers(served.json(f"/api/sessions/s1/turns?{period}")) == [3, 2]
    report = served.json(f"/api/report?{period}&by=day,agent")
    assert [(row["day"], row["agent"], row["turns"]) for row in report["rows"]] == [
        (day_of(1), "dsh", 1),
        (day_of(2), "dsh", 1),
    ]
    assert report["total"]["input_tokens"] == 600
    for query, count in ("", 7), ("workspace=blog", 2), ("agent=codex", 0), ("session=0001", 1), ("since=1h", 3):
        assert len(served.json(f"/api/turns?{query}")["turns"]) == count
        assert served.json(f"/api/report?{query}")["total"]["turns"] == count


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("turns?limit=0", "limit"),
        ("turns?limit=1001", "limit"),
        ("turns?limit=-1", "limit"),
        ("turns?limit=%C2%B2", "limit"),
        ("turns?cursor=zz", "cursor"),
        ("turns?since=soon", "'soon'"),
        ("turns?agent=dhs", "agent"),
        ("report?by=colour", "by must"),
        ("overview?lang=../en", "lang"),
        ("events?last_event_id=x", "Last-Event-ID"),
        ("sessions/s1/turns/last", "turn"),
        (f"sessions/s1/turns/1?started_ms={'9' * 30}", "started_ms"),
    ],
)
def test_a_bad_parameter_is_named(served, path, cause):
    assert cause in served.json(f"/api/{path}", 400)["error"]


def test_the_overview_is_worded_in_the_language_asked_for(served):
    first = [served.json(f"/api/overview?lang={language}")["rows"][0] for language in ("en", "zh")]
    assert [(row["section"], row["doing"]) for row in first] == [
        ("running", "calling bash"),
        ("running", "正在调用 bash"),
    ]
