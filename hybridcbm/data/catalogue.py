"""The names of the paper's data sets, and its settings for each (Tables 6 and 9)."""

from dataclasses import dataclass
from typing import Any

from hybridcbm.errors import HybridCBMError

# The margin and the score scale follow the encoder, and are the paper's for its own.
_PAPER_SETTINGS = {
    "solver": "paper",
    "selection": "submodular",
    "per_class": 10,
    "ratio": 0.5,
    "discriminability": 1.0,
    "orthogonality": 0.1,
    "alignment": 0.01,
    "epochs": 5000,
    "batch_size": 512,
    "concept_lr": 1e-3,
    "head_lr": 5e-5,
}
ANYTHING = "object"


@dataclass(frozen=True)
class NamedSet:
    """`classes` and `pictures` count the whole set, so that a partial copy shows."""

    title: str
    classes: int
    pictures: int
    super_class: str
    alpha: float = 1.0
    beta: float = 0.1


NAMED_SETS = {
    "imagenet": NamedSet("ImageNet", 1000, 1_331_167, ANYTHING),
    "cifar10": NamedSet("CIFAR-10", 10, 60_000, ANYTHING, 0.5, 0.5),
    "cifar100": NamedSet("CIFAR-100", 100, 60_000, ANYTHING, 0.5, 0.5),
    "food101": NamedSet("Food-101", 101, 101_000, "food"),
    "aircraft": NamedSet("FGVC-Aircraft", 100, 10_000, "aircraft", 0.5),
    "flowers102": NamedSet("Flowers-102", 102, 8_189, "flower"),
    "cub": NamedSet("CUB-200-2011", 200, 11_788, "bird", 2.0),
    "ucf101": NamedSet("UCF-101", 101, 13_320, "action"),
    "dtd": NamedSet("DTD", 47, 5_640, "texture"),
    "ham10000": NamedSet("HAM10000", 7, 10_015, "lesion"),
    "ham10000-lesion": NamedSet("HAM10000", 7, 10_015, "lesion"),
    "resisc45": NamedSet("RESISC45", 45, 31_500, "scene"),
}


def named_set(name: str) -> NamedSet:
    if name not in NAMED_SETS:
        raise HybridCBMError(f"There is no data set {name!r}. Choose from {', '.join(NAMED_SETS)}.")
    return NAMED_SETS[name]


def paper_settings(name: str | None) -> dict[str, Any]:
    """Fields of `Config`. Data with no name gets what the paper uses for most sets."""
    own = NamedSet if name is None else named_set(name)
    return _PAPER_SETTINGS | {"alpha": own.alpha, "beta": own.beta}
