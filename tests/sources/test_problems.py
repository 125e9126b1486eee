import pytest

from cvp_exporter.sources.problems import Problem, ProblemKind


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/home/ann/.dsh/sessions/--home-ann-clients-shop--/s1/session.jsonl", "s1/session.jsonl"),
        ("/home/ann/.dsh/sessions/--home-ann-clients-shop--/s1", "…-shop--/s1"),
        ("/home/ann/.claude/projects/-home-ann-clients-shop/1-2.jsonl", "…-shop/1-2.jsonl"),
        ("C:\\Users\\ann\\.claude\\projects\\C--Users-ann-shop", "projects/…-shop"),
    ],
)
def test_a_problem_spells_out_no_path(path, name):
    assert str(Problem(path, ProblemKind.UNREADABLE, "cause")) == f"'{name}': cause"
