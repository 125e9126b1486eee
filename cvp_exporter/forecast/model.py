"""The model and its folder: three LightGBM quantile models, a network, word weights and a manifest, all as text."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct, json, structs
from numpy.typing import NDArray

from cvp_exporter.errors import UserError
from cvp_exporter.events import SessionInfo
from cvp_exporter.forecast.features import ELAPSED, FEATURES
from cvp_exporter.forecast.forecast import BAND_NAMES, Confidence, Triple
from cvp_exporter.forecast.network import Network, Stored
from cvp_exporter.forecast.ticks import Array, bands_of
from cvp_exporter.forecast.words import Lexicon, Speech

if TYPE_CHECKING:
    import lightgbm

FORMAT = 2
MANIFEST = "manifest.json"
TREE_FILES = ("lower.txt", "median.txt", "upper.txt")
WORDS_FILE = "words.json"
FITTED_FILE = "fitted.json"
NETWORK_FILE = "network.json"  # not in every model


class Provenance(Struct, frozen=True):
    homes: int
    turns: int
    rows: int
    seed: int
    lightgbm: str
    base: str | None = None  # the model that a rebuild started from


class Manifest(Struct, frozen=True):
    features: tuple[str, ...]  # the columns that it takes, in its own order
    # Added to the trees' output, by elapsed band, so that the quantiles hold for users the trees have not seen.
    offsets: Annotated[tuple[Triple, ...], Meta(min_length=len(BAND_NAMES), max_length=len(BAND_NAMES))]
    confidence_widths: tuple[float, float]  # log widths of the interval that part high, medium and low
    baseline_table: tuple[tuple[float, ...], ...]
    provenance: Provenance
    format: int = FORMAT
    sha256: dict[str, str] = {}


def import_lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise UserError(
            f"LightGBM cannot load ({error}). It needs the OpenMP library: `apt install libgomp1` on Debian and "
            "Ubuntu, `dnf install libgomp` on Fedora, `brew install libomp` on macOS, the Visual C++ "
            "Redistributable on Windows."
        ) from error
    return lightgbm


def shipped_model() -> Path:
    package = Path(__file__).parent.parent
    return package / "models/default" if (package / "models/default").exists() else package.parent / "models/default"


def session_digest(session: SessionInfo) -> str:
    return _sha256(session.key)[:12]


class Model:
    """`fitted` gives the range of turns, by session digest, that the model has seen."""

    def __init__(
        self,
        manifest: Manifest,
        trees: Sequence["lightgbm.Booster"],
        lexicon: Lexicon,
        fitted: Mapping[str, tuple[int, int]],
        network: Network | None = None,
    ) -> None:
        self.manifest, self.trees, self.lexicon, self.fitted = manifest, trees, lexicon, fitted
        self.network = network
        self.columns = np.array([FEATURES.index(name) for name in manifest.features])
        self._offsets = np.array(manifest.offsets)

    @cached_property
    def id(self) -> str:
        checksums = self.manifest.sha256 or {name: _sha256(text) for name, text in self._files().items()}
        return _sha256(json.encode([checksums, self.manifest.offsets], order="sorted").decode())[:12]

    def predict(self, rows: NDArray[np.float32]) -> Array:
        """Lower, median and upper log1p(seconds) for each row of FEATURES, in that order."""
        # One thread: OpenMP's busy waiting costs twenty times the work when the cores are shared.
        own = rows.take(self.columns, axis=1)
        quantiles = np.array([tree.predict(own, num_threads=1) for tree in self.trees]).T
        if self.network is not None:
            quantiles += self.network.predict(own)
        quantiles += self._offsets[bands_of(rows[:, ELAPSED])]
        quantiles.sort()  # separately fitted quantiles can cross
        return quantiles

    def confidence(self, log_width: float) -> Confidence:
        narrow, wide = self.manifest.confidence_widths
        return Confidence.HIGH if log_width < narrow else Confidence.MEDIUM if log_width < wide else Confidence.LOW

    def was_fitted_on(self, digest: str, turn: int) -> bool:
        first, last = self.fitted.get(digest, (1, 0))
        return first <= turn <= last

    def _files(self) -> dict[str, str]:
        return {
            **{name: tree.model_to_string() for name, tree in zip(TREE_FILES, self.trees, strict=True)},
            WORDS_FILE: json.encode(self.lexicon.weights, order="sorted").decode(),
            FITTED_FILE: json.encode(self.fitted, order="sorted").decode(),
            **({NETWORK_FILE: json.encode(self.network.stored()).decode()} if self.network else {}),
        }

    def save(self, folder: Path) -> None:
        files = self._files()
        manifest = structs.replace(self.manifest, sha256={name: _sha256(text) for name, text in files.items()})
        files[MANIFEST] = json.format(json.encode(manifest).decode(), indent=1) + "\n"
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")

    @classmethod
    def load(cls, folder: Path | None = None) -> "Model":
        folder = folder or shipped_model()
        manifest = read_manifest(folder)
        names = (*TREE_FILES, WORDS_FILE, FITTED_FILE, *{NETWORK_FILE} & manifest.sha256.keys())
        files = {name: _read(folder / name) for name in names}
        for name, text in files.items():
            # LightGBM can crash the process on a damaged file, so it never gets to see one.
            if _sha256(text) != manifest.sha256.get(name):
                raise UserError(f"The model file {folder / name} is damaged: its checksum is not the manifest's.")
        lightgbm = import_lightgbm()
        return cls(
            manifest,
            [lightgbm.Booster(model_str=files[name]) for name in TREE_FILES],
            Lexicon(json.decode(files[WORDS_FILE], type=dict[Speech, dict[str, float]])),
            json.decode(files[FITTED_FILE], type=dict[str, tuple[int, int]]),
            Network.of(json.decode(files[NETWORK_FILE], type=Stored)) if NETWORK_FILE in files else None,
        )


class _Versioned(Struct):
    format: int = FORMAT


def read_manifest(folder: Path) -> Manifest:
    text = _read(folder / MANIFEST)
    try:
        if (version := json.decode(text, type=_Versioned).format) > FORMAT:
            raise UserError(f"The model in {folder} has format {version}; this release reads formats up to {FORMAT}.")
        manifest = json.decode(text, type=Manifest)
    except msgspec.DecodeError as error:
        raise UserError(f"The model file {folder / MANIFEST} is damaged: {error}") from error
    if unknown := ", ".join(sorted(set(manifest.features) - set(FEATURES))):
        raise UserError(
            f"The model in {folder} needs features that this release lacks ({unknown}). Fit it with `train`."
        )
    return manifest


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"The model file {path} cannot be read: {error.strerror}.") from error


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
