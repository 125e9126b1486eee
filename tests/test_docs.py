"""The docs, the generated files and the code say the same."""

import json
import re
from pathlib import Path

import pytest
import yaml

from cvp_exporter.cli.main import COMMANDS, main
from cvp_exporter.sources.problems import ProblemKind
from cvp_exporter.telemetry import attributes, definitions
from cvp_exporter.turns.state import NoteKind
from cvp_exporter.views.sessions import SessionView
from dashboards.generate import files
from deploy.demo.scale_rules import scaled

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *ROOT.glob("docs/**/*.md")]
SERIES = {metric.family + "_total" * (metric.kind == "counter"): metric for metric in definitions.ALL}


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


def quoted(name):
    return set(re.findall("`([^`\n]+)`", text(name)))


def test_every_metric_and_attribute_is_documented():
    rows = re.findall(r"(?m)^\| `(\w+)` \| (counter|gauge|histogram) \|(.*?)\|", text("docs/telemetry.md"))
    assert [(name, kind, tuple(re.findall(r"\w+", labels))) for name, kind, labels in rows] == [
        (name, metric.kind, metric.label_names) for name, metric in SERIES.items()
    ]
    defined = {value for value in vars(attributes).values() if re.fullmatch(r"(cvp|gen_ai|error)\.[\w.]+", str(value))}
    documented = {name for name in quoted("docs/telemetry.md") if re.fullmatch(r"(cvp|gen_ai|error)\.[\w.]+", name)}
    assert documented - {"gen_ai.usage"} == defined | {f"cvp.{kind}" for kind in NoteKind}
    assert set(ProblemKind) <= quoted("docs/reliability.md")
    assert set(SessionView.__struct_fields__) <= quoted("docs/api.md")


def test_every_option_is_documented():
    def shown(command):
        return [each for each in command.params if not getattr(each, "hidden", False)]

    commands = [main.get_command(None, name) for name in COMMANDS]
    commands += [inner for command in commands for inner in getattr(command, "commands", {}).values()]
    flags = {flag for command in commands for each in shown(command) for flag in each.opts + each.secondary_opts}
    assert {flag for flag in flags if flag.startswith("--")} == {
        name for name in quoted("docs/configuration.md") if re.fullmatch("--[a-z-]+", name)
    }


@pytest.mark.parametrize(
    "path", [*PAGES, ROOT / "deploy/rules.yml", *ROOT.glob("dashboards/*.json")], ids=lambda path: path.name
)
def test_only_real_series_are_named(path):
    named = re.findall(r"(?<![:\w])((?:cvp|gen_ai)_\w+?)(?:_bucket|_sum|_count)?(?![\w*:])", text(path))
    labels = {label for metric in definitions.ALL for label in metric.label_names}
    assert set(named) - labels - {"cvp_exporter", "cvp_docs"} <= set(SERIES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        assert (page.parent / path).exists()
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", text(page.parent / path if path else page))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_alert_has_a_runbook_entry_and_a_case_that_fires():
    rules = [rule for group in yaml.safe_load(text("deploy/rules.yml"))["groups"] for rule in group["rules"]]
    alerts = {rule["alert"]: rule for rule in rules if "alert" in rule}
    assert list(alerts) == re.findall("(?m)^### (.*)", text("docs/alerts.md"))
    assert set(alerts) == set(re.findall(r'alertname="(\w+)"', text("deploy/tests/rules.test.yml")))
    assert all(
        rule["annotations"]["runbook_url"].endswith(f"/alerts.md#{name.lower()}") for name, rule in alerts.items()
    )


def test_generated_files_are_current():
    for path, content in (files() | {ROOT / "deploy/demo/rules.yml": scaled()}).items():
        assert text(path) == content, "run `make generate`"


def test_every_panel_has_a_unit_a_description_and_an_empty_state():
    panels = [panel for content in files().values() for panel in json.loads(content)["panels"]]
    assert len(panels) > 30
    for panel in panels:
        defaults = panel["fieldConfig"]["defaults"]
        assert all([panel["description"], defaults["unit"], defaults["noValue"]])
        assert panel["datasource"]["uid"] == "${datasource}"
