"""Whatever bytes or values a log holds, reading ends, raises nothing, and gives spans that can be sent."""

import json
import math

from hypothesis import given
from hypothesis import strategies as st

from cvp_exporter.offline.replay import Replay
from cvp_exporter.sources import dsh
from cvp_exporter.sources.problems import ProblemKind
from cvp_exporter.sources.selection import Selection
from tests.support.logs import Folded, capture, log_file, unpacked

NAMES = "code_mode compaction approval retry subagent todo v0_retry v0_code_mode v3_cancel terminal_error".split()
SOURCES = [*map(capture, NAMES), capture("fork", "session-fork-mid")]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["kind", "text", "code"]), inner),
    max_leaves=3,
)


def check(path):
    folded = Folded(path, capture=True).close()
    spans = folded.spans()
    assert all(span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)
    dsh.SOURCE.tail(log_file(path))


@given(
    st.sampled_from(SOURCES),
    st.booleans(),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 40), st.binary(max_size=9))),
)
def test_damaged_bytes(tmp_path_factory, source, plain, edits):
    data = bytearray(unpacked(source) if plain else source.read_bytes())
    for place, length, new in edits:
        data[(at := int(place * len(data))) : at + length] = new
    (path := tmp_path_factory.getbasetemp() / "bytes").write_bytes(data)
    check(path)


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        if key not in ("header", "replayState"):
            yield from slots(node[key])


@given(st.sampled_from(SOURCES), st.randoms(use_true_random=True), st.lists(VALUES, max_size=30), st.integers(0, 4))
def test_wrong_values_and_wrong_order(tmp_path_factory, model, source, random, values, moves):
    rows = [json.loads(line) for line in unpacked(source).splitlines()]
    for (node, key), value in zip(random.sample(list(slots(rows[1:])), len(values)), values, strict=True):
        node[key] = value
    for _ in range(moves):
        rows.insert(random.randrange(1, len(rows)), rows[random.randrange(len(rows))])
    (path := tmp_path_factory.getbasetemp() / "values").write_text("\n".join(map(json.dumps, rows)))
    check(path)

    def sound(probes):
        for forecast in (reading.forecast for _, _, reading in probes if reading):
            assert 0 <= forecast.lower_s <= forecast.remaining_s <= forecast.upper_s < math.inf

    problems = []
    list(Replay(model, 600, sound).run(Selection([path]), problems.append))
    assert ProblemKind.INTERNAL not in [problem.kind for problem in problems]
