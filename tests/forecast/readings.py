import pytest

from cvp_exporter.forecast.features import FEATURES
from cvp_exporter.offline.replay import Replay
from cvp_exporter.sources.selection import Selection


def replayed(home, model):
    """The forecaster afterwards, and its reading at every tick."""
    found = []
    replay = Replay(model, 5, lambda probes: found.extend(each for *_, each in probes), rebuild=False)
    list(replay.run(Selection([home]), pytest.fail))
    return replay.learner.forecaster, found


def readings(home, model):
    return replayed(home, model)[1]


def last_features(home, model):
    return dict(zip(FEATURES, readings(home, model)[-1].row, strict=True))
