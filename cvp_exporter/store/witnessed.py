"""What an exporter saw and the logs do not hold. With it, `backfill` gives an id the meaning that `run` gave it."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from cvp_exporter.errors import UserError
from cvp_exporter.store import database
from cvp_exporter.store.marks import Sleeps
from cvp_exporter.store.writes import Writes


class Witnessed(Struct, frozen=True):
    first_starts_ms: dict[str, dict[str, int]] = {}  # by session and turn key; a restored log may have lost that turn
    sleeps: tuple[tuple[int, int], ...] = ()


def read_witnessed(folder: Path) -> Witnessed:
    """Nothing, where there is no state that can be read."""
    with suppress(UserError), database.opened(folder, read_only=True) as db:
        starts_ms: dict[str, dict[str, int]] = {}
        for key, start_ms in db.execute("SELECT key, start_ms FROM turn_keys"):
            starts_ms.setdefault(key.rpartition("/")[0], {})[key] = start_ms
        return Witnessed(starts_ms, tuple(Sleeps(Writes(db))))
    return Witnessed()
