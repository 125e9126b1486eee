"""What a simulated agent is asked, and the steps that it takes."""

from math import log
from random import Random

from msgspec import Struct

from cvp_exporter.events import ToolKind

PROMPTS = {
    "question": ("What does this function do?", "Why is the cache empty here?", "Is that option still used?"),
    "commit": ("Commit and push this", "Looks good, commit it"),
    "fix": ("Fix the failing test in the parser", "The request handler returns an error, please fix it"),
    "feature": ("Implement the following plan: add paging to the API.", "Refactor the storage layer and add tests."),
}
SURVEY_PROMPT = "Survey the callers of this module and report."
_SHARES = (0.22, 0.13, 0.43, 0.22)


class Action(Struct, frozen=True):
    """One step: what the model says, and the tool that it calls, if any."""

    says: str
    kind: ToolKind | None = None
    command: str = ""
    tool_s: float = 0.05  # the median
    think_s: float = 4.5
    plan: tuple[int, int] = (0, 0)  # items done, and in all


READ = Action("Let me look at the code first.", ToolKind.READ)
SEARCH = Action("Let me find where this is used.", ToolKind.SEARCH, tool_s=0.2)
EDIT = Action("Now I will update the function.", ToolKind.EDIT, think_s=9)
TEST = Action("Now let me run the tests.", ToolKind.SHELL, "pytest -q tests", tool_s=9)
LINT = Action("All tests pass. Let me verify the lint check.", ToolKind.SHELL, "ruff check .", tool_s=1.5)
DIFF = Action("Let me check what changed.", ToolKind.SHELL, "git status && git diff", tool_s=0.3)
COMMIT = Action("Now commit and push.", ToolKind.SHELL, "git add -A && git commit -m fix && git push", tool_s=2)
DELEGATE = Action("A subagent can survey the callers.", ToolKind.DELEGATE)
ANSWER = Action("Done. Here is a summary.", think_s=8)


def _some(random: Random, median: float) -> int:
    return min(int(random.lognormvariate(log(median), 0.8)), 25)


def _explore(random: Random, median: float) -> list[Action]:
    return random.choices((READ, SEARCH), (2, 1), k=_some(random, median))


def _change(random: Random) -> list[Action]:
    steps = [EDIT] * (1 + _some(random, 1)) + [TEST]
    return steps + (_explore(random, 1) + _change(random) if random.random() < 0.35 else [])


def survey(random: Random) -> list[Action]:
    return [*_explore(random, 12), ANSWER]


def invent(random: Random) -> tuple[str, list[Action]]:
    kind = random.choices(list(PROMPTS), _SHARES)[0]
    if kind == "question":
        steps = _explore(random, 1.2) + [DELEGATE] * (random.random() < 0.2)
    elif kind == "commit":
        steps = [DIFF] * _some(random, 1.3) + (_change(random) if random.random() < 0.15 else []) + [COMMIT]
    elif kind == "fix":
        steps = _explore(random, 3) + _change(random) + [LINT] * (random.random() < 0.5)
    else:
        items = random.randint(2, 5)
        steps = _explore(random, 3) + [DELEGATE] * (random.random() < 0.4)
        for done in range(items + 1):
            steps.append(Action("Updating the plan.", ToolKind.PLAN, think_s=3, plan=(done, items)))
            steps += (_explore(random, 0.8) + _change(random)[:6]) if done < items else [LINT]
    return random.choice(PROMPTS[kind]), [*steps, ANSWER]
