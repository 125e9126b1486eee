"""The commands that the README and the manual show are real, and the README's work."""

import re
import shlex
from pathlib import Path

import click
import pytest

from cvp_exporter.cli.main import main
from tests.support.logs import simulated, write
from tests.support.programs import Exporter, cvp

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SERVERS = ("run", "demo")
WORDS = r"(?:'[^'\n]*'|[^\n;&|>])*"  # up to the shell's next operator


def shown(page, program):
    """The arguments of each command in the page's code blocks."""
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    blocks = [*re.findall(r"(?m)^    (.*)", text), *re.findall(r"(?ms)^```\w*\n(.*?)^```", text)]
    found = re.findall(rf"(?m)(?:^|[;&|]|run:) *(?:\$ )?(?:\w+=\S+ +)*{program} ({WORDS})", "\n".join(blocks))
    return [shlex.split(line, comments=True) for line in found]


def parse(arguments):
    command, context = main, None
    while True:
        context = click.Context(command, context, **command.context_settings)
        _, arguments, _ = command.make_parser(context).parse_args(list(arguments))
        if not (isinstance(command, click.Group) and arguments):
            assert not arguments
            return
        _, command, arguments = command.resolve_command(context, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_options_and_make_targets_exist(page):
    for arguments in shown(page, "cvp-exporter"):
        parse(arguments)
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert {arguments[0] for arguments in shown(page, "make")} <= set(targets)


@pytest.mark.parametrize("wrong", ["runn", "run --lisen x", "model list --bogus", "run --listen"])
def test_a_wrong_command_would_be_noticed(wrong):
    with pytest.raises(click.UsageError):
        parse(wrong.split())


@pytest.mark.integration
@pytest.mark.timeout(180)
def test_the_readmes_commands_work_for_a_user_of_every_agent(tmp_path, sink):
    homes = {"dsh": ".dsh", "claude-code": ".claude", "codex": ".codex"}
    for agent, home in homes.items():
        write(simulated(tmp_path / home, turns=4, agent=agent))
    env = dict.fromkeys(("DSH_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "CVP_STATE_DIR")) | {"HOME": tmp_path}
    commands = shown(ROOT / "README.md", "cvp-exporter")
    assert len(commands) >= 5
    for arguments in commands:
        if "--" in arguments:  # in place of a real agent
            arguments = [*arguments[: arguments.index("--") + 1], "true"]
        if arguments[0] in SERVERS:
            with Exporter(*arguments, env=env, cwd=tmp_path) as exporter:
                assert sorted(exporter.json("/api/sessions")["status"]["agents"]) == sorted(homes)
        else:
            cvp(*arguments, *["--once"] * (arguments == ["top"]), env=env, cwd=tmp_path)
    assert {span.name for span in sink.named("invoke_agent")} >= {f"invoke_agent {agent}" for agent in homes}
