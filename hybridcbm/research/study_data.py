"""One data set under study."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hybridcbm.config import Config
from hybridcbm.data.splits import draw_splits
from hybridcbm.encoders.base import before_projection
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.fast import in_fast_mode
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.model import Translator
from hybridcbm.method.data import SPLIT_NAMES, SPLITS, TrainingData, digest_of_data
from hybridcbm.method.decisions import Decisions
from hybridcbm.method.pictures import FeatureSet, objects

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class StudyData:
    """`given` has validation and test pictures, and perhaps regions.

    `embedder` loads the encoder, which most fits do without. `taught` holds the concept labels.
    """

    name: str
    given: TrainingData
    translator: Translator | None
    embedder: Callable[[], Embedder]
    config: Config = field(default_factory=Config)
    taught: Decisions = field(default_factory=Decisions)

    @cached_property
    def with_regions(self) -> TrainingData:
        """The data, less the held-out pictures that have a copy in an earlier split."""
        self.given.require_one_class_each("Each of the paper's experiments")
        unseen = {split: self.given.unseen(split) for split in ("val", "test")}
        # Stored proposals were written with every training picture in view.
        return replace(self.given.without_proposals(), splits={**self.given.splits, **unseen})

    @cached_property
    def data(self) -> TrainingData:
        """The same, with each picture as one vector, as the paper's methods all see it."""
        splits = {name: own.without_regions() for name, own in self.with_regions.splits.items()}
        return replace(self.with_regions, splits=splits, projection=None)

    @property
    def held_out(self) -> FeatureSet:
        return self.data.splits["test"]

    @property
    def left_out(self) -> int:
        """How many of the given pictures take no part."""
        return sum(len(self.given.splits[each]) - len(self.data.splits[each]) for each in SPLITS)

    def effective(self, shots: int | None) -> int | None:
        """None if that many shots are all of the training pictures."""
        most = np.bincount(self.data.splits["train"].labels).max()
        return None if shots is None or shots >= most else shots

    @cached_property
    def probe_data(self) -> TrainingData:
        """The pictures' features before the encoder's projection, where those can be had."""
        if self.held_out.files is None:
            return self.data
        embedder = self.embedder()
        if (encoder := before_projection(embedder.encoder)) is None:
            return self.data
        encoder = in_fast_mode(encoder) if self.data.space.mode == "fast" else encoder
        embedder = Embedder(encoder, progress=embedder.progress)
        splits = {}
        for split, pictures in self.data.splits.items():
            files = [pictures.file(row) for row in range(len(pictures))]
            splits[split] = replace(pictures, vectors=embedder.pictures(files, "Probe features"))
        # These features share no space with text.
        blank = np.zeros((len(self.data.class_names), encoder.space.width), np.float16)
        nothing = replace(self.data.candidates.take([]), vectors=blank[:0])
        return TrainingData(encoder.space, self.data.class_names, blank, splits, nothing, nothing)

    @cached_property
    def digest(self) -> str:
        """Changes with the embeddings, labels and phrases, but not with the data's name."""
        data = self.data
        memory = self.translator._memory if self.translator else data.candidates.take([])
        texts = data.class_names, data.candidates.texts, data.candidates.classes, memory.texts
        digest = hashlib.sha256(repr((*texts, data.doubtful)).encode())
        arrays = [data.class_vectors, data.candidates.vectors]
        for split in SPLITS:
            arrays += [data.splits[split].vectors, data.splits[split].labels.astype(np.int64)]
        if self.translator:
            arrays += [array for _, array in sorted(self.translator._weights.items())]
        for array in (*arrays, np.array(data.suggested, np.int64)):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @cached_property
    def digest_of_teaching(self) -> str:
        """Changes with the regions and the concept labels, which only some fits read."""
        digest = hashlib.sha256(digest_of_data(self.with_regions).encode())
        for lesson in self.taught.lessons:
            about = lesson.id, lesson.text, lesson.family, sorted(lesson.answers.items())
            digest.update(repr(about).encode())
        return digest.hexdigest()


def with_both_splits(data: TrainingData, name: str, seed: int) -> TrainingData:
    """With validation and test pictures. Those that it lacks are drawn from the training ones."""
    if missing := [split for split in ("val", "test") if len(data.splits[split]) == 0]:
        pictures = data.pictures
        sides = objects([split for split in SPLITS for _ in range(len(data.splits[split]))])
        may_move = (sides == "train") & pictures.is_confirmed
        sides = draw_splits(sides, pictures.labels, pictures.groups, may_move, missing, seed)
        data = replace(data, splits={split: pictures.take(sides == split) for split in SPLITS})
    for split in ("val", "test"):
        if (count := len(data.unseen(split))) == 0:
            raise HybridCBMError(
                f"{name} has too few different pictures for a {SPLIT_NAMES[split]} split, which "
                "the experiments need."
            )
        if split in missing:
            log.info("Drew %d %s pictures from those of %s.", count, SPLIT_NAMES[split], name)
    return data
