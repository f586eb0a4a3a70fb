"""The paper's settings, and those of each rival and measure as its authors published them.

Where a rival's setting is tuned here, the search starts from the published value.
"""

# The paper's grids. `None` stands for all the training pictures.
SHOTS = (1, 2, 4, 8, 16, None)
CONCEPTS_A_CLASS = (5, 10, 15, 20)
RATIOS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
JUDGED_RATIOS = (0.2, 0.4, 0.5, 0.6, 0.8, 1.0)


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
    L1_SHARE = 0.99
    # The penalty falls by the second factor, over this many points.
    PATH_LENGTH, PATH_RANGE = 50, 500


class ZeroShot:
    """Radford and others, "Learning Transferable Visual Models" (CLIP)."""

    LOGIT_SCALE = 100


class LinearProbe:
    """Section B.1 of the paper's supplement."""

    EXPONENTS_OF_C = (-6, -4, -2, 0, 2, 4, 6)
    HALVINGS = 8
    ITERATIONS = 1000


class Pcbm:
    """Yuksekgonul, Wang and Zou, in mertyg/post-hoc-cbm. All but the first are PCBM-h's."""

    L1_SHARE = 0.99
    RATE = 0.01
    PENALTY = 0.001
    EPOCHS = 20
    BATCH = 64


class LabelFree:
    """Oikarinen and others, in Trustworthy-ML-Lab/Label-free-CBM."""

    # The five filters, in order.
    MOST_CHARACTERS = 30
    LIKE_A_CLASS = 0.85
    LIKE_ANOTHER_PHRASE = 0.9
    TOP_PICTURES, LEAST_COSINE = 5, 0.25
    LEAST_FIT = 0.45

    RATE = 1e-3
    STEPS = 1000
    L1_SHARE = 0.99


class Labo:
    """Yang and others, in YueYANG1996/LaBo."""

    DISCRIMINABILITY_WEIGHT, COVERAGE_WEIGHT = 1e7, 0.1
    PHRASES_A_CLASS = 50
    LOGIT_SCALE = 100.0
    BATCH = 512


class ResCbm:
    """Shang and others, in HelloSCM/Res-CBM."""

    RESIDUALS = 10
    RATE = 0.01
    L1 = 1e-5
    BATCH = 256
    EPOCHS = 50
    DECAY, EPOCHS_A_DECAY = 0.6, 10

    # Each round of discovery. The base learns more slowly than the residual vectors.
    ROUND_EPOCHS = 20
    ROUND_DECAY, ROUND_EPOCHS_A_DECAY = 0.5, 3
    BASE_SLOWER_BY = 10
    NOISE = 0.1
    PULL, NEIGHBOURS = 0.1, 5


class RandomConcepts:
    """The control of VLG-CBM, in Trustworthy-ML-Lab/VLG-CBM."""

    COUNT = 512
