"""Made-up regions, in which each class has one part that lies anywhere in a picture."""

from dataclasses import replace

import numpy as np

from hybridcbm.encoders.space import EmbeddingSpace, Phrases, Reference, tensor, unit
from hybridcbm.method.data import TrainingData
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.regions import WIDTH, Projection, to_bytes

CLASSES = ("bolt", "nut", "screw")
PARTS = ("flat head", "round hole", "sharp tip")


def data_with_parts(count=12, words_for=PARTS, whole_says=0.0, part_says=2.0, seed=0):
    """Returns the data, and the middle of each test picture's part, as shares across and down.

    Each class has phrases for its part (if that is in `words_for`), for a thing that every picture
    has, and for one that none has. `whole_says` is how much the whole pictures differ by class.
    """
    rng = np.random.default_rng(seed)
    looks, meanings, wholes = unit(rng.standard_normal((3, 3, WIDTH)))
    shared, missing = unit(rng.standard_normal((2, WIDTH)))

    def pictures(per_class):
        labels = np.repeat(np.arange(3), per_class)
        patches = unit(rng.standard_normal((len(labels), 14, 14, WIDTH)))
        blocks = unit(rng.standard_normal((len(labels), 7, 7, WIDTH)))
        places = rng.integers(1, 5, (len(labels), 2))
        for at, (row, column) in enumerate(places):
            part = np.s_[at, 2 * row : 2 * row + 4, 2 * column : 2 * column + 4]
            patches[part] += part_says * looks[labels[at]]
            blocks[at, row : row + 2, column : column + 2] += part_says * meanings[labels[at]]
        blocks[:, 0] += 2 * shared
        whole = rng.standard_normal((len(labels), WIDTH)) + whole_says * wholes[labels]
        regions = (
            to_bytes(tensor(unit(own))).reshape(len(labels), -1, WIDTH) for own in (patches, blocks)
        )
        own = FeatureSet(whole.astype(np.float16), labels)
        return replace(own, patches=next(regions), blocks=next(regions)), (places[:, ::-1] + 1) / 7

    (train, _), (test, middles) = pictures(count), pictures(10)
    known = [at for at, part in enumerate(PARTS) if part in words_for]
    candidates = Phrases(
        (*(PARTS[at] for at in known), "gray table", "green feathers"),
        np.stack([*meanings[known], shared, missing]).astype(np.float16),
        (*((at,) for at in known), (0, 1, 2), (0, 1, 2)),
    )
    nothing, axes, calibration = (
        np.zeros(WIDTH, np.float32),
        np.eye(WIDTH, dtype=np.float32),
        np.array([15.0, -6.0]),
    )
    others = unit(rng.standard_normal((2, 200, WIDTH)))
    data = TrainingData(
        EmbeddingSpace("made up", WIDTH, (1.0, 0.0)),
        CLASSES,
        rng.standard_normal((3, WIDTH)).astype(np.float16),
        {"train": train, "val": train.take(slice(0)), "test": test},
        candidates,
        candidates.take([]),
        reference=Reference(others[0], others[1], calibration, nothing, calibration),
        projection=Projection(nothing, axes, nothing, nothing, axes),
    )
    return data, middles
