import pytest

from tests.support.dashboards import VIEWER, boards


@pytest.mark.parametrize("board", boards().values(), ids=boards())
def test_links_are_in_sight_and_every_query_follows_the_job_and_instance(board):
    assert [link.get("placement") for link in board["links"]] == [None]
    for panel in board["panels"]:
        for target in panel["targets"]:
            assert 'job=~"$job", instance=~"$instance"' in target["expr"], panel["title"]
            assert "$agent" in target["expr"] or "Not narrowed by agent" in panel["description"], panel["title"]


def test_the_viewers_lock_file_names_no_registry():
    assert '"resolved"' not in (VIEWER / "package-lock.json").read_text()
