"""Made-up embeddings of any size, for timing only."""

import numpy as np

from hybridcbm.encoders.space import EmbeddingSpace, Phrases
from hybridcbm.method.data import TrainingData
from hybridcbm.method.pictures import FeatureSet

WIDTH, CHUNK = 768, 20_000


def synthetic(
    pictures: int, classes: int, phrases: int = 25, out: np.ndarray | None = None
) -> TrainingData:
    """Gaussian classes with a falling spectrum, like an encoder's. `out` may be memory-mapped."""
    rng = np.random.default_rng(0)
    spectrum = (np.arange(1, WIDTH + 1) ** -0.4).astype(np.float32)
    centres = 0.5 * spectrum**1.5 * rng.standard_normal((classes, WIDTH), np.float32)
    picture_cone, text_cone = 0.25 * rng.standard_normal((2, WIDTH), np.float32)

    def draw(count: int, vectors: np.ndarray | None = None) -> FeatureSet:
        vectors = np.empty((count, WIDTH), np.float16) if vectors is None else vectors
        labels = np.arange(count) % classes
        for start in range(0, count, CHUNK):
            means = picture_cone + centres[labels[start : start + CHUNK]]
            vectors[start : start + CHUNK] = means + spectrum * rng.standard_normal(
                means.shape, np.float32
            )
        return FeatureSet(vectors, labels)

    def texts(labels: np.ndarray, noise: float) -> np.ndarray:
        scatter = noise * spectrum * rng.standard_normal((len(labels), WIDTH), np.float32)
        return (text_cone + centres[labels] + scatter).astype(np.float16)

    owners = np.repeat(np.arange(classes), phrases)
    names = tuple(f"phrase{row}" for row in range(len(owners)))
    candidates = Phrases(names, texts(owners, 0.5), tuple((int(label),) for label in owners))
    return TrainingData(
        EmbeddingSpace("synthetic", WIDTH, (1.0,)),
        tuple(f"class{label}" for label in range(classes)),
        texts(np.arange(classes), 0.3),
        {"val": draw(5000), "test": draw(10_000), "train": draw(pictures, out)},
        candidates,
        candidates.take([]),
    )
