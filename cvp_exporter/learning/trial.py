"""What the trial of a rebuilt model found, in figures and in plain words."""

from enum import StrEnum

from msgspec import Struct

from cvp_exporter.learning.policy import MIN_TURNS


class Result(StrEnum):
    PROMOTED = "promoted"
    REJECTED = "rejected"
    FAILED = "failed"


class Finding(StrEnum):
    SHARPER = "sharper"  # the published forecast is better
    REFITTED = "refitted"  # the model is better, and the published forecast as it was
    UNCLEAR = "unclear"
    NO_NEED = "no_need"
    TOO_FEW = "too_few"
    FAILED = "failed"


class Trial(Struct, frozen=True):
    """Gains are the shares by which the challenger's loss was under the current model's, on the judged turns."""

    finding: Finding
    turns: int
    judged_turns: int = 0
    model_gain: float = 0
    published_gain: float = 0

    @property
    def result(self) -> Result:
        if self.finding in (Finding.SHARPER, Finding.REFITTED):
            return Result.PROMOTED
        return Result.FAILED if self.finding is Finding.FAILED else Result.REJECTED

    @property
    def reason(self) -> str:
        judged = f"on {self.judged_turns} turns that it had not seen"
        match self.finding:
            case Finding.SHARPER:
                return f"{judged}, the published forecast was {self.published_gain:.1%} better"
            case Finding.REFITTED:
                return f"{judged}, the model was {self.model_gain:.1%} better and the published forecast no worse"
            case Finding.UNCLEAR:
                return f"{judged}, it was {_better(self.model_gain)}, which may be chance"
            case Finding.NO_NEED:
                return f"{judged}, it was {_better(self.model_gain)}: the model in use fits your latest turns"
            case Finding.TOO_FEW:
                return f"a trial needs {MIN_TURNS} scored turns that are new to the model in use, and has {self.turns}"
            case Finding.FAILED:
                return "the rebuild ended in an error, which is in the exporter's log"


def _better(gain: float) -> str:
    return f"{abs(gain):.1%} {'better' if gain >= 0 else 'worse'}"
