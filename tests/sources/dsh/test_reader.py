import codecs
import json

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from cvp_exporter.sources import frames, lines
from cvp_exporter.sources.frames import frame_ends
from cvp_exporter.turns.state import Step, Turn
from tests.support.logs import CAPTURES, Folded, Log, capture, unpacked

LOGS = sorted(CAPTURES.glob("*/sessions/*/*/session*"))


@given(st.sampled_from(LOGS), st.booleans(), st.lists(st.floats(0, 1), max_size=25))
def test_any_split_into_appends_gives_the_same_spans(tmp_path_factory, source, plain, cuts):
    data = unpacked(source) if plain else source.read_bytes()
    path = tmp_path_factory.mktemp("split") / "log"
    folded = Folded(path)
    for cut in [*sorted(cuts), 1]:
        with path.open("ab") as file:
            file.write(data[file.tell() : round(cut * len(data))])
        folded.read()
    assert folded.close().essence() == Folded(source).close().essence() != []
    assert not folded.problems


@pytest.mark.parametrize("source", [capture("fork", "session-fork-b"), capture("v0_fork", "session-fork-b")])
def test_a_fork_of_a_fork_that_arrives_line_by_line_gives_only_its_own_turn(tmp_path, source):
    folded = Folded(path := tmp_path / "log")
    for line in unpacked(source).splitlines(keepends=True):
        with path.open("ab") as file:
            file.write(line)
        folded.read()
    assert [turn.number for turn in folded.of(Turn)] == [3]


def test_a_fork_keeps_its_own_turn_if_the_clock_is_set_back_after_it_was_made(tmp_path):
    rows = [json.loads(line) for line in unpacked(capture("fork", "session-fork-b")).splitlines()]
    marker = max(
        at for at, row in enumerate(rows) if row["type"] == "session/end-seed" and row["data"].get("inherited")
    )
    for row in rows[marker + 1 :]:
        row["time"] -= 3_600_000
    (path := tmp_path / "log").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert [turn.number for turn in Folded(path).of(Turn)] == [3]


def reserialised(data, **options):
    return b"".join(json.dumps(json.loads(line), **options).encode() + b"\n" for line in data.splitlines())


def in_frames(data, size):
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0\0\0\0\0"  # as pzstd writes
    return b"".join(skippable + zstandard.compress(data[at : at + size]) for at in range(0, len(data), size))


SAVED_AS = {
    "unpacked": lambda data: data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n\r\n"),
    "no last newline": lambda data: data.rstrip(),
    "spaces and sorted keys": lambda data: reserialised(data, sort_keys=True, separators=(" , ", " : ")),
    "escaped slashes": lambda data: data.replace(b"/", b"\\/"),
    "one frame": zstandard.compress,
    "one frame of a Windows file": lambda data: zstandard.compress(
        codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n").strip()
    ),
    "frames that split lines": lambda data: in_frames(data, 999),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("source", [capture("code_mode"), capture("v0_retry"), capture("fork", "session-fork-b")])
def test_a_log_as_people_save_it_reads_the_same(tmp_path, source, form):
    (path := tmp_path / "我的 log.txt").write_bytes(SAVED_AS[form](unpacked(source)))
    folded = Folded(path)
    assert folded.essence() == Folded(source).essence() != []
    assert not folded.problems


def test_a_frame_larger_than_a_block_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_BYTES", 4096)
    (path := tmp_path / "log").write_bytes(zstandard.compress(unpacked(capture("todo"))))
    assert Folded(path).essence() == Folded(capture("todo")).essence()


@pytest.mark.parametrize("name", ["torn_tail", "kill_resume", "kill_streaming", "v0_kill_resume", "v0_kill_streaming"])
def test_closing_a_dead_turn_gives_the_spans_of_dshs_own_repair(name):
    closed = Folded(capture(f"{name}/before")).close()
    assert closed.of(Turn)[-1].reason == "interrupted"
    assert closed.spans() == Folded(capture(name)).spans()[: len(closed.spans())]
    assert not closed.problems


def test_half_a_surrogate_pair_does_not_cost_the_event(tmp_path):
    log = Log(tmp_path).row("turn/start", turn=1).row("step/start", turn=1, step=1)
    row = {"type": "user/message", "seq": 9, "time": log.now_ms}
    row["data"] = {"content": [{"type": "text", "text": "😀 \\ud83d \ud83d"}], "source": {"kind": "user"}}
    call = row | {"type": "tool/call", "data": {"callId": "c1", "name": "read", "arguments": "\udc00"}}
    log.append(zstandard.compress(f"{json.dumps(row)}\n{json.dumps(call)}\n".encode()))
    folded = Folded(log.path)
    assert folded.fold.turn.prompt.text == "😀 \\ud83d \ufffd"
    assert folded.fold.turn.tool_calls == 1
    assert not folded.problems


def test_unknown_rows_and_fields_are_skipped_and_a_newer_version_is_read(tmp_path):
    log = Log(tmp_path, version=7).start().row("plugin/new-thing", turn="x").reply(novel={"a": [1]}).end()
    folded = Folded(log.path)
    assert [turn.reason for turn in folded.of(Turn)] == ["completed"]
    assert [problem.kind for problem in folded.problems] == ["newer_version"]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (b'{"type": "step/start", "SECRET', "bad_line"),
        (b'{"type":"step/start","seq":9,"time":1,"data":{"turn":"SECRET"}}', "bad_line"),
        (b'{"type":"step/start","seq":9,"time":99999999999999999999,"data":{"turn":1}}', "bad_line"),
        (b'{"type":"tool/call","seq":9,"time":1,"data":{"callId":"\xff","name":"x"}}', "bad_line"),
        (b"\0" * 500, "bad_line"),
        (b'{"type":"x","data":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "too_deep"),
        (b"x" * 300_000, "line_too_long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_costs_only_itself(tmp_path, monkeypatch, line, kind):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 250_000)
    rows = unpacked(capture("todo")).splitlines()
    (path := tmp_path / "log").write_bytes(b"\n".join([*rows[:20], line, *rows[20:]]))
    folded = Folded(path)
    assert folded.essence() == Folded(capture("todo")).essence()
    assert folded.kinds == {kind}
    assert "SECRET" not in str(folded.problems[0])


@pytest.mark.parametrize("where", [0, 4, 7, 8, 30, -1], ids="magic descriptor length length2 body checksum".split())
def test_a_corrupt_frame_costs_only_itself(tmp_path, where):
    log = Log(tmp_path).whole_turn().whole_turn().whole_turn()
    data = bytearray(log.path.read_bytes())
    ends = frame_ends(bytes(data))
    data[(ends[4] if where >= 0 else ends[5]) + where] ^= 0x1F
    log.path.write_bytes(data)
    folded = Folded(log.path)
    assert folded.kinds == {"corrupt_frame"}
    assert [turn.reason for turn in folded.of(Turn)] == ["completed"] * 3
    assert len(folded.of(Step)) == 9


@pytest.mark.parametrize("content", [b"hello\n", b'{"type":"turn/start"}\n', "{}\n".encode("utf-16")])
def test_a_file_that_is_no_log_is_named(tmp_path, content):
    (path := tmp_path / "notes.txt").write_bytes(content)
    assert [str(problem).split("/")[-1] for problem in Folded(path).problems] == [
        "notes.txt': the first line is not a dsh session header in UTF-8"
    ]


def test_an_unreadable_file_is_reported(tmp_path):
    assert Folded(tmp_path).kinds == {"unreadable"}
