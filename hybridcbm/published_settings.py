"""Settings of the paper and of other methods, as their authors published them."""

RATIOS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


class Paper:
    """Liu, Zhang and Gu's own model. What a user may change is in `config.py`."""

    MARGIN = 0.85
    SCORE_SCALE = 0.1
    HEAD_PENALTY = 0.001
    SINKHORN_BLUR = 0.1
    # Of a data set that comes with no validation split.
    VALIDATION_A_CLASS = 10


class VlgCbm:
    """Srivastava, Yan and Weng's accuracy at a number of effective concepts (NEC)."""

    SHORT_NEC = 5
    NECS = (SHORT_NEC, 10, 15, 20, 25, 30)
    NON_ZERO = 1e-5
    PATH_LENGTH = 50


class ZeroShot:
    """Radford and others, "Learning Transferable Visual Models" (CLIP)."""

    LOGIT_SCALE = 100


class Labo:
    """Yang and others, in YueYANG1996/LaBo."""

    DISCRIMINABILITY_WEIGHT, COVERAGE_WEIGHT = 1e7, 0.1
