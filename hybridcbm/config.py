"""Every training setting, with its default. Light to import, so that `--help` is quick."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real

from hybridcbm.errors import HybridCBMError

VERSION = "0.4.0"
DEFAULT_BACKBONE = "google/siglip-base-patch16-224"
DEFAULT_MODEL = "animals"
PAPER_BACKBONE = "ViT-L/14"
PAPER_BACKBONES = ("RN50", PAPER_BACKBONE)
# The names of OpenAI's own library, with open_clip's for them.
_OPENAI = "RN50 RN101 RN50x4 RN50x16 RN50x64 ViT-B/32 ViT-B/16 ViT-L/14 ViT-L/14@336px"
SHORT_NAMES = {
    name: f"{name.replace('/', '-').replace('@336px', '-336')}-quickgelu:openai"
    for name in _OPENAI.split()
}
ENCODER_MODES = ("exact", "fast")
SOLVERS = ("fast", "paper")
CHOICES: dict[str, Collection[str]] = {"selection": ("submodular", "random"), "solver": SOLVERS}

_WHOLE = {"per_class": 1, "shots": 1, "seed": 0, "nec": 1, "epochs": 1, "batch_size": 1}
_SWITCHES = ("grounded", "regions", "balanced", "as_published")
_SHARES = ("ratio", "margin", "min_fidelity", "needed_accuracy")
_WEIGHTS = ("discriminability", "orthogonality", "alignment", "alpha", "beta")
_POSITIVE = ("score_scale", "concept_lr", "head_lr")
MOST_TILES = 12
_OPTIONAL = ("shots", "tiles", "margin", "min_fidelity", "score_scale", "needed_accuracy")


@dataclass(frozen=True, kw_only=True)
class Config:
    """Training settings. docs/reference.md says what each does, and what `None` stands for."""

    ratio: float = 0.5
    per_class: int = 10
    shots: int | None = None
    selection: str = "submodular"
    solver: str = "fast"
    seed: int = 0
    grounded: bool = False
    needed_accuracy: float | None = None
    min_fidelity: float | None = None
    multi_label: bool | None = None

    discriminability: float = 1.0
    orthogonality: float = 0.1
    alignment: float = 0.01

    # The fast solver's own settings.
    regions: bool = True
    tiles: int | None = None
    nec: int = 15
    balanced: bool = False

    # The paper solver's own settings.
    alpha: float = 1.0
    beta: float = 0.1
    margin: float | None = None
    epochs: int = 5000
    batch_size: int = 512
    concept_lr: float = 1e-3
    head_lr: float = 5e-5
    score_scale: float | None = None
    as_published: bool = False

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise self._refusal(name, " or ".join(choices))
        for name in _SWITCHES:
            if getattr(self, name) not in (True, False):
                raise self._refusal(name, "True or False")
            object.__setattr__(self, name, bool(getattr(self, name)))
        if self.multi_label not in (True, False, None):
            raise self._refusal("multi_label", "True, False or None")
        self._check("tiles", Integral, 1, MOST_TILES, f"a whole number from 1 to {MOST_TILES}")
        for name, least in _WHOLE.items():
            self._check(name, Integral, least, 2**31, f"a whole number from {least} up")
        for name in _SHARES:
            self._check(name, Real, 0, 1, "between 0 and 1")
        for name in _WEIGHTS:
            self._check(name, Real, 0, 1e30, "a number from 0 up")
        for name in _POSITIVE:
            self._check(name, Real, 1e-30, 1e30, "a number above 0")

    @property
    def dynamic_per_class(self) -> int:
        # Halves round up; round() would send them to the even side.
        return math.floor(self.ratio * self.per_class + 0.5 + 1e-9)

    @property
    def static_per_class(self) -> int:
        return self.per_class - self.dynamic_per_class

    def _check(self, name: str, kind: type, low: float, high: float, wanted: str) -> None:
        value = getattr(self, name)
        if value is None and name in _OPTIONAL:
            return
        if not (isinstance(value, kind) and low <= value <= high):  # type: ignore[operator]
            raise self._refusal(name, wanted)
        # NumPy's scalars would not survive the trip to JSON.
        object.__setattr__(self, name, (int if kind is Integral else float)(getattr(self, name)))

    def _refusal(self, name: str, wanted: str) -> HybridCBMError:
        return HybridCBMError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")
