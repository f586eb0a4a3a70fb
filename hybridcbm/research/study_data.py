"""One data set under study."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hybridcbm.config import Config
from hybridcbm.encoders.base import before_projection
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.fast import in_fast_mode
from hybridcbm.model.data import SPLITS, FeatureSet, TrainingData
from hybridcbm.translator.model import Translator


@dataclass(frozen=True, eq=False)
class StudyData:
    """`embedder` loads the encoder, which most fits do without."""

    name: str
    data: TrainingData
    translator: Translator | None
    embedder: Callable[[], Embedder]
    config: Config = field(default_factory=Config)

    @property
    def split(self) -> str:
        return self.data.most_held_out()

    @property
    def held_out(self) -> FeatureSet:
        return self.data.splits[self.split]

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
        splits = {
            split: replace(
                part,
                vectors=embedder.pictures(list(map(part.file, range(len(part)))), "Probe features"),
            )
            for split, part in self.data.splits.items()
        }
        blank = np.zeros((len(self.data.class_names), encoder.space.width), np.float16)
        nothing = replace(self.data.candidates.take([]), vectors=blank[:0])
        return TrainingData(encoder.space, self.data.class_names, blank, splits, nothing, nothing)

    @cached_property
    def digest(self) -> str:
        """Changes with anything that a fit reads, and not with the data's name or place."""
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
