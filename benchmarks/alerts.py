"""Run the real alert rules over the gauges that a replay would have exported, one turn after another."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from cvp_exporter.learning.learner import Learner
from cvp_exporter.telemetry.metrics import Metrics

RULES = Path(__file__).parent.parent / "deploy/rules.yml"
SPELL = 'group(ALERTS{alertstate="firing"})'
STEP_MINUTES = 3  # each turn stands for two steps, which is longer than an alert's wait
GAUGES = (
    "cvp_forecast_coverage",
    "cvp_forecast_under",
    "cvp_forecast_overrun_ratio",
    "cvp_forecast_window",
    "cvp_drift_input",
)


class Recording:
    def __init__(self) -> None:
        self._metrics = Metrics(list)
        self._turns: list[dict[str, float]] = []

    def add(self, learner: Learner) -> None:
        self._metrics.show(learner)
        samples = [
            each for family in self._metrics.registry.collect() if family.type == "gauge" for each in family.samples
        ]
        self._turns.append(
            {
                f"{name}{{{','.join(f'{key}={json.dumps(str(text))}' for key, text in labels.items())}}}": value
                for name, labels, value, *_ in samples
                if name.startswith(GAUGES)
            }
        )

    def firing(self, scratch: Path, from_turn: int) -> tuple[int, float]:
        """How many spells of forecast alerts there were, and the turns from `from_turn` until one was firing."""
        turns = [gauges | {"turn": number} for number, gauges in enumerate(self._turns, 1)]
        series = [
            {"series": name, "values": " ".join(str(gauges.get(name, "stale")) for gauges in turns for _ in range(2))}
            for name in {name for gauges in turns for name in gauges}
        ]
        step, end = f"{STEP_MINUTES}m", f"{2 * STEP_MINUTES * len(turns)}m"
        tallies = {
            "spells": f"(spells or vector(0)) + (count({SPELL} unless was_firing == 1) or vector(0))",
            "was_firing": f"{SPELL} or vector(0)",
            "delay": f"delay or (turn - {from_turn} > 0 and on () {SPELL})",
        }
        rules = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
        rules = [rule for rule in rules if "7d" not in rule["expr"]]  # the slow alert goes by counters, and by days
        rules += [{"record": name, "expr": expression} for name, expression in tallies.items()]
        (scratch / "rules.json").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
        queries = "sum(spells)", "sum(delay) or vector(Inf)"
        # promtool cannot print a query's result, but it does say what it got in place of an expected one.
        cases = [{"expr": query, "eval_time": end} for query in queries]
        tests = [{"interval": step, "input_series": series, "promql_expr_test": cases}]
        (path := scratch / "alerts.json").write_text(
            json.dumps({"rule_files": ["rules.json"], "evaluation_interval": step, "tests": tests})
        )
        said = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True).stderr
        spells, delay = map(float, re.findall(r"got: \{\} (\S+)", said))
        return int(spells), delay
