"""The rules of delivery, on a clock that only pauses and the backend move."""

from random import Random

import pytest
from opentelemetry.proto.trace.v1 import trace_pb2 as pb

from cvp_exporter.delivery.outbox import MAX_BATCH_BYTES, Outbox
from cvp_exporter.delivery.patience import deliver
from cvp_exporter.telemetry.answers import Answer, Verdict
from cvp_exporter.telemetry.encoding import Span

ACCEPTED, INVALID, FAILED = Verdict.ACCEPTED, Verdict.INVALID, Verdict.FAILED
FAILURES = [verdict for verdict in Verdict if verdict is not ACCEPTED]


class World:
    """Spans are known by their numbers. `judge(numbers)` gives an answer or a verdict."""

    def __init__(self, judge, spans=0, seed=0):
        self.judge, self.now_s, self.added = judge, 0.0, 0
        self.received, self.requests = [], []
        self.outbox = Outbox(self, clock=lambda: self.now_s, random=Random(seed))
        self.add(spans)

    def add(self, count, size=10):
        encoded = pb.Span(name="x" * size).SerializeToString()
        self.outbox.add([Span(1, number, encoded) for number in range(self.added, self.added + count)])
        self.added += count

    def send(self, spans):
        self.requests.append(numbers := [span.span_id for span in spans])
        answer = self.judge(numbers)
        answer = answer if isinstance(answer, Answer) else Answer(answer, str(answer))
        if answer.verdict is ACCEPTED and not answer.rejected:
            self.received += numbers
        return answer

    def sleep(self, seconds):
        self.now_s += seconds

    def run(self, seconds):
        end_s = self.now_s + seconds
        while not self.outbox.flush() and self.now_s + self.outbox.due_in_s < end_s:
            self.sleep(self.outbox.due_in_s + 1e-6)
        self.now_s = max(self.now_s, end_s)
        return self

    def deliver(self):
        return deliver(self.outbox, clock=lambda: self.now_s, sleep=lambda seconds: self.sleep(seconds + 1e-6))

    @property
    def missing(self):
        assert len(set(self.received)) == len(self.received), "a span was accepted twice"
        return set(range(self.added)).difference(self.received)


def poisoned(bad, verdict):
    return lambda numbers: ACCEPTED if set(bad).isdisjoint(numbers) else verdict


@pytest.mark.parametrize("verdict", [*FAILURES, "partial success"])
@pytest.mark.parametrize("earlier", [0, 5])
def test_a_backend_that_refuses_everything_loses_nothing_and_is_not_hammered(verdict, earlier):
    world = World(lambda numbers: ACCEPTED, earlier).run(1)
    world.judge = lambda numbers: verdict if verdict in FAILURES else Answer(ACCEPTED, rejected=len(numbers))
    world.add(500)
    world.run(3600)
    assert len(world.requests) < 3600
    world.judge, before = lambda numbers: ACCEPTED, len(world.requests)
    assert (world.run(40).missing, world.outbox.dropped, world.outbox.size) == (set(), 0, 0)
    assert len(world.requests) - before < 25


@pytest.mark.parametrize("count", [1, 2, 3])
def test_nor_does_one_that_starts_to_refuse_just_after_it_took_spans(count):
    world = World(lambda numbers: ACCEPTED, 5).run(1)
    world.judge = lambda numbers: INVALID
    world.add(count)
    world.run(600).judge = lambda numbers: ACCEPTED
    assert (world.run(40).missing, world.outbox.dropped) == (set(), 0)


@pytest.mark.parametrize("bad", range(13))
def test_an_invalid_span_costs_only_itself_wherever_it_stands(bad):
    world = World(poisoned([bad], INVALID), 13).run(5)
    assert (world.missing, world.outbox.dropped, len(world.outbox)) == ({bad}, 1, 0)


@pytest.mark.parametrize("bad", [range(600), range(0, 999, 3), range(400, 990)], ids=["first", "every third", "late"])
def test_many_invalid_spans_cost_only_themselves(bad):
    world = World(poisoned(bad, INVALID), 1000)
    for _ in range(10):
        world.run(30).add(1)
    assert (world.run(30).missing, world.outbox.dropped) == (set(bad), len(bad))


def test_an_invalid_span_that_came_alone_is_given_up_once_others_have_passed():
    world = World(poisoned([0], INVALID), 1).run(600)
    assert world.outbox.dropped == 0
    world.add(1)
    assert (world.run(3).missing, world.outbox.dropped) == ({0}, 1)


@pytest.mark.parametrize("verdict", [verdict for verdict in FAILURES if verdict is not INVALID])
def test_a_span_that_keeps_failing_is_kept_and_holds_up_no_others(verdict):
    world = World(poisoned([7], verdict), 100).run(600)
    assert (world.missing, world.outbox.size) == ({7}, 0)
    for _ in range(50):
        world.add(3)
        assert world.run(0).missing == {7}
        world.run(20)
    world.judge = lambda numbers: ACCEPTED
    assert (world.run(40).missing, world.outbox.dropped) == (set(), 0)


@pytest.mark.parametrize(("verdict", "share"), [(FAILED, 0.3), (FAILED, 0.6), (FAILED, 0.9), (INVALID, 0.3)])
@pytest.mark.parametrize("seed", range(5))
def test_random_failures_lose_nothing(verdict, share, seed):
    random = Random(seed)
    world = World(lambda numbers: verdict if random.random() < share else ACCEPTED, 100, seed)
    for _ in range(30):
        world.run(1).add(3)
    assert (world.run(3600 if share > 0.6 else 60).missing, world.outbox.dropped) == (set(), 0)


@pytest.mark.parametrize("span_s", [0.025, 0.5, 9])
def test_a_slow_backend_gets_requests_that_it_can_finish(span_s):
    def judge(numbers):
        world.sleep(min(len(numbers) * span_s, 10))
        return ACCEPTED if len(numbers) * span_s < 10 else Verdict.SLOW

    world = World(judge, 945)
    assert world.run(945 * span_s * 1.1 + 70).missing == set()
    span_s = 0.0001
    world.add(5000)
    before = len(world.requests)
    assert (world.run(5).missing, len(world.requests) - before < 15) == (set(), True)


def test_the_pause_that_a_backend_asks_for_is_kept_even_in_a_hurry():
    world = World(lambda numbers: Answer(Verdict.UNAVAILABLE, retry_after_s=100), 5).run(50)
    world.outbox.hurry()
    world.add(1)
    assert len(world.run(49).requests) == 1
    assert len(world.run(2).requests) == 2


def test_an_exception_is_no_acknowledgement(caplog):
    def judge(numbers):
        raise ValueError("Bearer s3cret")

    world = World(judge, 5).run(60)
    assert (len(world.outbox), world.outbox.accepted) == (5, 0)
    assert ["ValueError" in text and "s3cret" not in text for text in caplog.messages] == [True]


def test_a_partial_success_is_counted_and_not_sent_again():
    outbox = (world := World(lambda numbers: Answer(ACCEPTED, rejected=2), 9).run(60)).outbox
    assert (outbox.accepted, outbox.dropped, len(world.requests)) == (7, 2, 1)


def test_a_request_is_capped_in_bytes_and_split_if_it_is_still_too_large():
    world = World(lambda numbers: INVALID if len(numbers) > 3 else ACCEPTED)
    world.add(40, size=MAX_BATCH_BYTES // 10)
    assert (world.run(0).missing, max(map(len, world.requests))) == (set(), 9)


@pytest.mark.parametrize(
    ("answer", "least_s", "most_s"),
    [
        (Verdict.MISCONFIGURED, 0, 0),
        (Verdict.UNAVAILABLE, 3, 10),
        (INVALID, 3, 10),
        (Answer(Verdict.UNAVAILABLE, retry_after_s=60), 120, 150),
    ],
)
def test_a_command_waits_for_a_hiccup_but_not_for_an_outage(answer, least_s, most_s):
    world = World(lambda numbers: answer, 50)
    assert not world.deliver()
    assert least_s <= world.now_s <= most_s


@pytest.mark.parametrize("bad", [[49], [48, 49], range(40, 50), range(0, 50, 2)], ids=str)
def test_a_command_ends_with_all_that_is_valid_delivered(bad):
    world = World(poisoned(bad, INVALID), 50)
    world.deliver()
    assert (world.missing, world.outbox.dropped + len(world.outbox)) == (set(bad), len(bad))
