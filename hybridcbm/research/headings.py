"""The rows and columns that our tables share with the paper's."""

SHOTS = (1, 2, 4, 8, 16, None)
SIZES = (5, 10, 15, 20)
RATIOS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
JUDGED_RATIOS = (0.2, 0.4, 0.5, 0.6, 0.8, 1.0)
SELECTIONS = ("submodular", "random")
# Each adds one loss to those before it; the values are the weights left at zero.
LOSSES = {
    "cross-entropy alone": ("discriminability", "orthogonality", "alignment"),
    "+ discriminability": ("orthogonality", "alignment"),
    "+ orthogonality": ("alignment",),
    "+ alignment": (),
}
PROBE, OURS, TEACHER = "Linear probe", "HybridCBM", "Teacher of the fast solver"
ACCURACY, MEAN = "accuracy", "mean"
PURITY, SEPARATION, SEMANTICS, PRECISION = "Purity", "Separation", "Semantics", "Precision@5"


def shots(count: int | None) -> str:
    return "all" if count is None else str(count)


def ratio(share: float) -> str:
    return f"{share:g}"


def row(*parts: object) -> str:
    return ", ".join(map(str, parts))
