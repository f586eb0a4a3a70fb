"""The names of the rows and columns that our tables share with the paper's."""

SELECTIONS = ("submodular", "random")
# Each adds one loss to those before it; the values are the weights left at zero.
LOSSES = {
    "cross-entropy alone": ("discriminability", "orthogonality", "alignment"),
    "+ discriminability": ("orthogonality", "alignment"),
    "+ orthogonality": ("alignment",),
    "+ alignment": (),
}
PROBE, OURS = "Linear probe", "HybridCBM"
ACCURACY, MEAN = "accuracy", "mean"
PURITY, SEPARATION, SEMANTICS, PRECISION = "Purity", "Separation", "Semantics", "Precision@5"


def shots(count: int | None) -> str:
    return "all" if count is None else str(count)


def ratio(share: float) -> str:
    return f"{share:g}"


def row(*parts: object) -> str:
    return ", ".join(map(str, parts))
