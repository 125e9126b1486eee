"""What the trial of a rebuilt model found, in figures and in plain words."""

from enum import StrEnum

from msgspec import Struct

from cvp_exporter.learning.policy import MIN_TURNS


class Result(StrEnum):
    PROMOTED = "promoted"
    REJECTED = "rejected"
    FAILED = "failed"


class Finding(StrEnum):
    SHARPER = "sharper"  # new trees improve the published forecast
    REFITTED = "refitted"  # a new level improves the model alone
    UNCLEAR = "unclear"
    NO_NEED = "no_need"
    TOO_FEW = "too_few"
    FAILED = "failed"


class Trial(Struct, frozen=True):
    """Gains are the shares by which a challenger's loss was under the current model's, on the judged turns.

    In a trial that promoted nothing, the model's gain is the new level's and the published one is the trees'.
    """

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
        judged = f"on {self.judged_turns} unseen turns"
        level = f"{judged}, a new level made the model {_better(self.model_gain)}"
        trees = f"new trees made the published forecast {_better(self.published_gain)}"
        nor_trees = f"; {trees}, which is no clear gain" if self.published_gain else ""
        match self.finding:
            case Finding.SHARPER:
                return f"{judged}, {trees}"
            case Finding.REFITTED:
                return f"{level}, and it leaves the published forecast as it is"
            case Finding.UNCLEAR:
                return f"{level}, and that may be chance{nor_trees}"
            case Finding.NO_NEED:
                return f"{level}, so the model in use still fits{nor_trees}"
            case Finding.TOO_FEW:
                return f"a trial needs {MIN_TURNS} scored turns that are new to the model in use, and has {self.turns}"
            case Finding.FAILED:
                return "the rebuild ended in an error, which is in the exporter's log"


def _better(gain: float) -> str:
    return f"{abs(gain):.1%} {'better' if gain >= 0 else 'worse'}"
