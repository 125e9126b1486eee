"""Which homes and agents the user has asked for."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from cvp_exporter.errors import UserError
from cvp_exporter.sources.agents import SOURCES


class Selection(Struct, frozen=True):
    """With no homes, each agent's default ones are meant. With no agents, all are."""

    homes: Sequence[Path] = ()
    agents: Sequence[str] = ()

    def __post_init__(self) -> None:
        if unknown := [name for name in self.agents if name not in SOURCES]:
            raise UserError(f"There is no agent {unknown[0]!r}. Choose among {', '.join(SOURCES)}.")

    @property
    def agent_names(self) -> list[str]:
        return list(self.agents or SOURCES)

    def shares_text(self, agent: str) -> bool:
        """Whether content capture and the LLM estimate, if they are on, reach this agent."""
        return bool(self.homes or self.agents) or SOURCES[agent].shares_text_unasked

    @property
    def agents_sharing_text(self) -> list[str]:
        return list(filter(self.shares_text, self.agent_names))
