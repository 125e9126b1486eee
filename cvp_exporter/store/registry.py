"""The models that rebuilds have made, their trials, and which one is in use."""

import os
import shutil
import sqlite3
from pathlib import Path

from msgspec import Struct, msgpack, structs

from cvp_exporter.errors import UserError
from cvp_exporter.forecast.model import Model
from cvp_exporter.learning.outcome import Example
from cvp_exporter.learning.policy import Cause
from cvp_exporter.learning.trial import Finding, Trial
from cvp_exporter.store.learned import read_examples

CURRENT_MODEL = "current_model"  # its name among the settings
KEPT_MODELS = 10
KEPT_TRIALS = 100


class Entry(Struct, frozen=True):
    id: str
    base: str
    replaces: str
    promoted_ms: int
    turns: int
    gain: float


class TrialRecord(Struct, frozen=True):
    time_ms: int
    cause: Cause
    model: str | None
    trial: Trial


class Registry:
    """A model's files are on disk, whole, before one database commit makes it current. So a kill loses nothing."""

    def __init__(self, db: sqlite3.Connection, state_dir: Path, base: Model) -> None:
        self.base = base
        self._db = db
        self._folder = state_dir / "models"

    def entries(self) -> list[Entry]:
        """Newest first."""
        return [Entry(*row) for row in self._db.execute("SELECT * FROM models ORDER BY rowid DESC")]

    def current_id(self) -> str:
        """A model that was built on another base, before an upgrade or another --model, gives way to the new base."""
        chosen = self._db.execute("SELECT value FROM settings WHERE name = ?", (CURRENT_MODEL,)).fetchone()
        usable = (entry.id for entry in self.entries() if entry.base == self.base.id)
        return next((model_id for model_id in usable if (msgpack.encode(model_id),) == chosen), self.base.id)

    def trials(self) -> list[TrialRecord]:
        """Newest first."""
        rows = self._db.execute("SELECT * FROM trials ORDER BY id DESC")
        return [
            TrialRecord(time_ms, Cause(cause), model, Trial(Finding(finding), *figures))
            for _, time_ms, cause, model, finding, *figures in rows
        ]

    def record(self, trial: Trial, cause: Cause, now_ms: int) -> None:
        """A trial that promoted nothing."""
        with self._db:
            self._insert(TrialRecord(now_ms, cause, None, trial))

    def _insert(self, record: TrialRecord) -> None:
        values = record.time_ms, record.cause, record.model, *structs.astuple(record.trial)
        self._db.execute("INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", values)
        self._db.execute("DELETE FROM trials WHERE id <= last_insert_rowid() - ?", (KEPT_TRIALS,))

    def examples(self) -> list[Example]:
        return read_examples(self._db, self.base.id)

    def load(self, model_id: str) -> Model:
        return self.base if model_id == self.base.id else Model.load(self._folder / model_id)

    def promote(self, model: Model, trial: Trial, cause: Cause, now_ms: int) -> None:
        """Call with the rebuild lock held."""
        self._save(model)
        entry = Entry(model.id, self.base.id, self.current_id(), now_ms, trial.turns, trial.model_gain)
        with self._db:
            self._db.execute("REPLACE INTO models VALUES (?, ?, ?, ?, ?, ?)", structs.astuple(entry))
            self._db.executemany("DELETE FROM models WHERE id = ?", [(e.id,) for e in self.entries()[KEPT_MODELS:]])
            self._insert(TrialRecord(now_ms, cause, model.id, trial))
            self._choose(model.id)
        kept = {entry.id for entry in self.entries()}
        for path in self._folder.iterdir():
            if path.name not in kept:
                shutil.rmtree(path, ignore_errors=True)

    def _save(self, model: Model) -> None:
        draft, final = self._folder / "draft", self._folder / model.id
        self._folder.mkdir(mode=0o700, exist_ok=True)
        model.save(draft)
        for path in draft.iterdir():
            path.chmod(0o600)
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        shutil.rmtree(final, ignore_errors=True)
        draft.rename(final)

    def reopen(self, db: sqlite3.Connection, model: Model) -> None:
        """Go on with a database that was written again, after the state was deleted under us."""
        self._db = db
        if model.id != self.base.id and not (self._folder / model.id).exists():
            self._save(model)

    def roll_back(self, to: str | None = None) -> str:
        """Return to the given model, or to the one that the current model replaced."""
        usable = {entry.id: entry for entry in self.entries() if entry.base == self.base.id}
        if to is None:
            if (current := usable.get(self.current_id())) is None:
                raise UserError("The base model is in use, so there is nothing to roll back.")
            to = current.replaces if current.replaces in usable else self.base.id
        if to != self.base.id and to not in usable:
            raise UserError(f"There is no model {to!r} for this base. `cvp-exporter model list` names them.")
        self.load(to)
        with self._db:
            self._choose(to)
        return to

    def _choose(self, model_id: str) -> None:
        self._db.execute("REPLACE INTO settings VALUES (?, ?)", (CURRENT_MODEL, msgpack.encode(model_id)))
