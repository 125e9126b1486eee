"""What holds for every rollout, however it is split, saved or damaged."""

import codecs
import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from cvp_exporter.events import Detail, TurnStarted
from cvp_exporter.sources import codex
from cvp_exporter.turns.state import Turn
from tests.support.logs import Folded, log_file, simulated, write
from tests.support.rollouts import ROLLOUTS, content, decoder, folded, rows_of, totals, with_words

PATHS = sorted(ROLLOUTS.glob("*/*.zst"))
LINES = {path: content(path).splitlines(keepends=True) for path in PATHS}
TEXTS = ("text", "thinking", "output", "arguments", "label")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "secs"]), inner),
    max_leaves=3,
)
each_capture = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.parent.name)


@each_capture
def test_events_do_not_depend_on_the_appends(path):
    stepwise = decoder()
    events = [event for line in LINES[path] for event in stepwise.decode(line)]
    assert events == decoder().decode(content(path))
    assert [event.time_ms for event in events] == sorted(event.time_ms for event in events)


@given(st.sampled_from(PATHS), st.lists(st.floats(0, 1), max_size=12))
def test_any_split_into_appends_gives_the_same_spans(tmp_path_factory, source, shares):
    (path := tmp_path_factory.getbasetemp() / "codex-appends").write_bytes(b"")
    whole, followed = content(source), Folded(path, agent="codex")
    for start, end in pairwise(round(share * len(whole)) for share in (0, *sorted(shares), 1)):
        write([(0, path, whole[start:end])])
        followed.read()
    assert (followed.close().spans(), followed.problems) == (folded(source).spans(), [])


@each_capture
def test_a_log_can_be_taken_up_wherever_it_gives_a_memory(path):
    lines, stepwise, given_so_far, places = LINES[path], decoder(), 0, 0
    whole = decoder().decode(content(path))

    def from_next_turn(events):
        return events[next((at for at, event in enumerate(events) if type(event) is TurnStarted), len(events)) :]

    for at, line in enumerate(lines, 1):
        given_so_far += len(stepwise.decode(line))
        if (memory := stepwise.memory()) is not None:
            (resumed := decoder()).decode(lines[0])
            resumed.recall(memory)
            assert from_next_turn(resumed.decode(b"".join(lines[at:]))) == from_next_turn(whole[given_so_far:])
            places += 1
    assert places


@each_capture
def test_detail_changes_only_text(path):
    def facts(detail):
        events = decoder(detail).decode(content(path))
        return [{k: v for k, v in structs.asdict(event).items() if k not in TEXTS} for event in events]

    assert facts(Detail.FACTS) == facts(Detail.WORDS) == facts(Detail.CONTENT)


@each_capture
def test_the_tail_never_hides_a_running_turn(tmp_path, path):
    (growing := tmp_path / "log.jsonl").write_bytes(LINES[path][0])
    reading, log_file_at_start, idle = Folded(growing), log_file(growing), 0
    for line in LINES[path][1:]:
        with growing.open("ab") as file:
            file.write(line)
        log = structs.replace(log_file_at_start, size=growing.stat().st_size)
        if codex.SOURCE.tail(log).between_turns:
            assert reading.read().fold is None or reading.fold.turn is None
            idle += 1
    assert idle or "v0.98" in path.parent.name


@each_capture
def test_a_log_that_an_editor_saved_under_another_name_reads_the_same(tmp_path, path):
    lines = [json.dumps(row, sort_keys=True, separators=(" , ", " : ")) for row in rows_of(path)]
    (saved := tmp_path / "notes.txt").write_bytes(codecs.BOM_UTF8 + "\r\n\r\n".join(lines).encode())
    assert log_file(saved).agent == "codex"
    assert folded(saved).spans() == folded(path).spans()


@each_capture
def test_no_text_reaches_a_span_or_a_memory(tmp_path, path):
    (changed := tmp_path / "log.jsonl").write_text(with_words(path, "MARKER"))
    result = folded(changed)
    assert b"MARKER" not in b"".join(span.SerializeToString() for span in result.spans())
    assert b"MARKER" not in (result.reader.decoder.memory() or b"")
    assert b"MARKER" in b"".join(span.SerializeToString() for span in folded(changed, capture=True).spans())


def check(path):
    result = folded(path, capture=True)
    assert all(span.start_time_unix_nano <= span.end_time_unix_nano for span in result.spans())
    codex.SOURCE.tail(log_file(path, "codex"))
    lines, stepwise = path.read_bytes().splitlines(keepends=True), decoder(report=id)
    if b"\r" not in path.read_bytes():
        assert [event for line in lines for event in stepwise.decode(line)] == decoder(report=id).decode(
            b"".join(lines)
        )


@given(st.sampled_from(PATHS), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 40), st.binary(max_size=9))))
def test_fuzz_damaged_bytes(tmp_path_factory, source, edits):
    data = bytearray(re.sub(rb"\.{20,}", b".", content(source)))
    for place, length, new in edits:
        data[(at := int(place * len(data))) : at + length] = new
    (path := tmp_path_factory.getbasetemp() / "codex-bytes").write_bytes(data)
    check(path)


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        if key not in ("state", "tools", "metadata", "thread_settings", "rate_limits"):
            yield from slots(node[key])


@settings(max_examples=settings.default.max_examples * 2)
@given(st.sampled_from(PATHS), st.randoms(use_true_random=True), st.lists(VALUES, max_size=30), st.integers(0, 6))
def test_fuzz_wrong_values_and_wrong_order(tmp_path_factory, source, random, values, moves):
    rows = rows_of(source)
    for (node, key), value in zip(random.sample(list(slots(rows)), len(values)), values, strict=True):
        node[key] = value
    for _ in range(moves):
        rows.insert(random.randrange(1, len(rows)), rows[random.randrange(len(rows))])
    (path := tmp_path_factory.getbasetemp() / "codex-values").write_text("\n".join(map(json.dumps, rows)))
    check(path)


@pytest.mark.parametrize("path", [path for path in PATHS if "v0.98" not in path.parent.name])
def test_a_lost_row_costs_at_most_its_own_tokens(tmp_path, path):
    """0.98 has no turn rows, so there a lost prompt or answer leaves in doubt whose the tokens are."""
    whole, lines = totals(folded(path))["input_tokens"], LINES[path]
    for at, line in enumerate(lines):
        if at and b"total_token_usage" not in line and (b"ordinal" in line[:60] or b"task_started" not in line):
            (damaged := tmp_path / "log.jsonl").write_bytes(b"".join(lines[:at] + lines[at + 1 :]))
            is_record = b'"type":"token_usage_record"' in line
            assert is_record or totals(folded(damaged))["input_tokens"] == whole, at


def test_a_simulated_session_is_read_whole(tmp_path):
    write(flushes := simulated(tmp_path, turns=25, agent="codex", subagents=True))
    foldings = [Folded(path) for path in {path for _, path, _ in flushes}]
    rows = [json.loads(line) for _, _, data in flushes for line in data.splitlines()]
    written = sum(row["payload"]["usage"]["input_tokens"] for row in rows if row["type"] == "token_usage_record")
    assert totals(*foldings)["input_tokens"] == written
    assert {turn.origin for each in foldings for turn in each.of(Turn)} == {"person", "subagent", "automatic"}
