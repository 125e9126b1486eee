"""How the service is to run."""

from pathlib import Path

from msgspec import Struct

from cvp_exporter.learning.policy import COOL_DOWN_S
from cvp_exporter.sources.endings import LockMode
from cvp_exporter.sources.selection import Selection


class EstimateSettings(Struct, frozen=True):
    url: str
    model: str
    api_key: str | None = None
    weight: float = 0


class Settings(Struct, frozen=True):
    selection: Selection
    state_dir: Path | None  # None keeps all in memory, and rebuilds nothing
    model_dir: Path | None = None
    locks: LockMode = "auto"
    file_events: bool = True
    rebuild: bool = True
    cool_down_s: float = COOL_DOWN_S
    show_titles: bool = False
    capture: bool = False
    time_scale: float = 1  # real seconds that one second of the logs stands for; only the demo changes it
    simulated: bool = False
    price_file: Path | None = None
    estimate: EstimateSettings | None = None
