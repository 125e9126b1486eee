from cvp_exporter.demo.agent import real_time
from cvp_exporter.demo.crew import Crew
from cvp_exporter.sources.agents import SOURCES
from cvp_exporter.turns.fold import Context
from cvp_exporter.turns.state import Turn
from cvp_exporter.usage.prices import Prices
from tests.support.logs import T0, Folded, logs_in


def test_every_agent_works_delegates_and_costs_money_in_logs_that_read_cleanly(tmp_path):
    (crew := Crew(tmp_path, 2 * len(SOURCES), T0, real_time)).write_until(T0 + 2_400_000)
    logs = [Folded(log, context=Context(Prices())) for log in logs_in(*crew.homes)]
    turns = [turn for log in logs for turn in log.of(Turn)]
    assert not [problem for log in logs for problem in log.problems]
    assert {(turn.session.agent, turn.origin) for turn in turns} == {
        (agent, origin) for agent in SOURCES for origin in ("person", "subagent", "automatic")
    }
    assert {turn.reason for turn in turns} <= {"completed", "aborted"}
    assert all(turn.cost_usd > 0 and not turn.unpriced_tokens for turn in turns)
    assert any(turn.waited_ms for turn in turns)
