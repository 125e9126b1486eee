"""The settings of a thread that matter here. Rows state them as they change, or once for each turn."""

from msgspec import Struct

from cvp_exporter.events import ModelSelected
from cvp_exporter.sources.codex.rows import Payload
from cvp_exporter.sources.names import clean

PRICED_TIERS = ("priority", "fast", "flex", "ultrafast")


class Settings(Struct, array_like=True):
    provider: str = ""
    model: str = ""
    tier: str = ""  # of service, where it changes the price
    asks: bool = False  # a person may be asked to approve a command

    def take_context(self, context: Payload) -> None:
        self.model = clean(context.model or self.model)
        self.asks = context.approval_policy != "never" and context.approvals_reviewer in (None, "user")

    def take_tier(self, applied: Payload) -> None:
        if applied.thread_settings is not None:
            tier = applied.thread_settings.service_tier or ""
            self.tier = tier if tier in PRICED_TIERS else ""

    def selected(self, time_ms: int) -> ModelSelected:
        return ModelSelected(time_ms, self.provider, self.model)
