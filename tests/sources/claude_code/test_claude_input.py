"""Properties that hold for any transcript, and for any damage to one."""

import codecs
import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cvp_exporter.events import Detail, TurnStarted
from cvp_exporter.sources.claude_code import SOURCE
from cvp_exporter.sources.protocol import LogFile
from cvp_exporter.turns.state import Step
from tests.support.checks import call
from tests.support.claude_code import Read, Transcript, eventful, usage
from tests.support.logs import T0, log_file, logs_in, simulated, write

MARKER = "ZQXMARKER"
ODD = [None, True, -1, 1e300, 1 << 70, "", "x", "\ud800", [], [None], {}, {"type": 1}, "9999-12-31T23:59:59Z"]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return eventful(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory, sample):
    return tmp_path_factory.mktemp("scratch") / sample.path.name


def read(path, data):
    path.write_bytes(data)
    return Read(LogFile("claude-code", str(path), str(path), len(data), 0))


def test_the_sample_reads_as_it_was_meant(sample):
    whole = sample.read().close()
    reasons = ["completed", "completed", "aborted", "error", "completed", "interrupted"]
    assert ([reason for reason, _ in whole.endings], whole.tokens, whole.problems) == (reasons, (2100, 117), [])


@given(data=st.data())
def test_any_split_into_appends_gives_the_same_spans(sample, scratch, data):
    whole = sample.path.read_bytes()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=12)))
    followed = read(scratch, b"")
    for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True):
        write([(0, scratch, whole[start:end])])
        followed.read()
    assert (followed.close().spans(), followed.problems) == (sample.read().close().spans(), [])


def test_a_reading_can_be_taken_up_after_any_row(sample):
    log, lines = log_file(sample.path), sample.path.read_bytes().splitlines(keepends=True)
    whole, taken = SOURCE.decoder(log, pytest.fail, Detail.WORDS), 0
    events, memories = zip(*((whole.decode(line), whole.memory()) for line in lines), strict=True)

    def from_next_turn(batches):
        flat = [event for batch in batches for event in batch]
        return flat[next((at for at, event in enumerate(flat) if type(event) is TurnStarted), len(flat)) :]

    for at, memory in enumerate(memories, 1):
        if memory is not None:
            again = SOURCE.decoder(log, pytest.fail, Detail.WORDS)
            again.decode(b"".join(lines[:4]))
            again.recall(memory)
            assert from_next_turn([again.decode(b"".join(lines[at:]))]) == from_next_turn(events[at:])
            taken += 1
    assert taken > 0.8 * len(lines)


def test_the_tail_never_hides_an_open_turn(sample, scratch):
    data, between = b"", []
    for line in sample.path.read_bytes().splitlines(keepends=True):
        fold = read(scratch, data := data + line).fold
        between.append(SOURCE.tail(log_file(scratch)).between_turns)
        assert not (between[-1] and fold and fold.turn)
    assert sum(between) >= 6


def test_the_tail_looks_past_long_rows(tmp_path):
    log = Transcript(tmp_path).say().answer("word " * 5000).row("attachment", 3, attachment={"text": "x" * 90_000})
    tail = SOURCE.tail(log_file(log.append({"type": "cost-state"}).path))
    assert (tail.last_ms, tail.between_turns) == (T0 + 5000, True)


@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
        lambda data: b"\n".join(json.dumps(json.loads(row), sort_keys=True).encode() for row in data.splitlines()),
    ],
)
def test_a_transcript_that_was_saved_again_reads_the_same(sample, scratch, save):
    saved = read(scratch, save(sample.path.read_bytes()))
    assert (saved.close().spans(), saved.problems) == (sample.read().close().spans(), [])


def test_utf_16_is_refused_with_its_cause(sample, scratch):
    refused = read(scratch, sample.path.read_text().encode("utf-16"))
    assert (refused.reader.session, ["UTF-8" in problem.cause for problem in refused.problems]) == (None, [True])


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (b'{"type":"user","mess', "bad_line"),
        (b"\0" * 99, "bad_line"),
        (b"[]", "bad_line"),
        (b'{"a":' * 9999, "too_deep"),
    ],
)
def test_a_bad_line_costs_only_itself(sample, scratch, line, kind):
    damaged = read(scratch, line + b"\n" + sample.path.read_bytes().replace(b"\n", b"\n" + line + b"\n", 9))
    assert (damaged.close().spans(), damaged.kinds) == (sample.read().close().spans(), {kind})


def test_an_odd_value_costs_only_itself(tmp_path):
    log = Transcript(tmp_path).say("Half \ud83d", isMeta=None, origin="x")
    log.call(tokens=usage(cache_read_input_tokens="many"), requestId=7, timestamp="yesterday")
    log.say([7, {"type": "tool_result", "tool_use_id": log.call_id}], 1, permissionDecision=[])
    log.block({"type": "text", "text": 5}, stop="end_turn")
    log.path.write_bytes(log.path.read_bytes().replace(b"Half", b"H\xe4lf"))
    whole = log.read()
    assert (whole.endings, whole.tokens, whole.tools[0].error_type) == ([("completed", 5)], (200, 20), None)


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(inner)


@settings(max_examples=max(settings().max_examples, 300))
@given(seed=st.integers())
def test_fuzzed_rows_give_a_sound_tree(sample, scratch, seed):
    random, rows = Random(seed), json.loads(json.dumps(sample.rows))
    for holder, key in random.choices(list(places(rows)), k=random.randint(1, 12)):
        holder[key] = random.choice(ODD)
    for _ in range(random.randint(0, 4)):
        rows.insert(random.randrange(len(rows)), rows.pop(random.randrange(len(rows))))
    data = bytearray("".join(json.dumps(row) + "\n" for row in rows).encode())
    for _ in range(random.randint(0, 3)):
        data[random.randrange(len(data))] = random.randrange(256)
    whole = read(scratch, bytes(data)).close()
    SOURCE.tail(log_file(scratch))
    spans = whole.spans()
    assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)
    assert len({(span.trace_id, span.span_id) for span in spans}) == len(spans)
    assert sum(turn.steps for turn in whole.turns) == len(whole.of(Step))


@pytest.mark.parametrize("capture", [False, True])
def test_words_leave_only_with_content_capture(tmp_path, capture):
    spans = eventful(tmp_path, MARKER).read(capture=capture).close().spans()
    assert any(MARKER.encode() in span.SerializeToString() for span in spans) == capture


def test_no_word_is_served_stored_or_sent(rig, caplog):
    rig.start(homes=[rig.home])
    log = eventful(rig.home, MARKER)
    with log.path.open("a") as file:
        file.write(f'{{"{MARKER}": {MARKER}\n')
    rig.at(log.now_ms).wait(3)
    served = rig.scrape().text + repr(rig.board.sessions()) + repr(rig.transitions())
    assert rig.view(log.id).agent == "claude-code"
    rig.stop()
    stored = b"".join(path.read_bytes() for path in rig.state_dir.rglob("*") if path.is_file())
    sent = b"".join(span.SerializeToString() for span in rig.backend.spans)
    assert (bool(sent), "cannot be decoded" in caplog.text) == (True, True)
    assert MARKER.encode() not in served.encode() + stored + sent + caplog.text.encode()


def test_other_files_of_a_home_are_no_logs(tmp_path):
    log = Transcript(tmp_path).whole_turn()
    child = Transcript(tmp_path, agent="a1").whole_turn()
    (tmp_path / "history.jsonl").write_text(f'{{"display":"Hi","timestamp":1,"sessionId":"{log.id}"}}\n')
    child.path.with_name("journal.jsonl").write_text('{"type":"started","agentId":"a1"}\n')
    Transcript(tmp_path, 2).append({"type": "summary", "summary": "Hi", "leafUuid": "x"})
    assert len(logs_in(tmp_path)) == 3
    assert json.loads(call("report", tmp_path, "--json").stdout)["total"]["turns"] == 2


def test_simulated_sessions_read_back(tmp_path):
    write(simulated(tmp_path, turns=30, agent="claude-code", subagents=True))
    reads = [Read(log) for log in logs_in(tmp_path)]
    turns = [turn for each in reads for turn in each.turns]
    assert {str(turn.origin) for turn in turns} == {"person", "subagent", "automatic"}
    assert {str(turn.reason) for turn in turns} <= {"completed", "aborted"}
    assert not any(each.problems or each.fold.turn for each in reads)
    assert not any(turn.irregular for turn in turns)
