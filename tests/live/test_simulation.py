import pytest

from tests.live.simulation import simulate


@pytest.mark.parametrize("seed", [*range(45), 11727])  # the last restores a dead turn twice
def test_every_call_arrives_once_and_no_living_turn_dies(tmp_path, seed):
    simulate(tmp_path, seed)
