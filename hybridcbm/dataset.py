"""From a folder of pictures and a concept file to training data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hybridcbm.class_names import match, prompt, readable
from hybridcbm.concept_files import read_concept_file
from hybridcbm.errors import HybridCBMError
from hybridcbm.features import Embedder
from hybridcbm.folders import LabelledPictures, read_training_folder
from hybridcbm.records import SPLIT_NAMES, FeatureSet, Phrases, TrainingData

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidates:
    """A concept file matched to classes: their readable names, and each phrase's classes."""

    class_names: tuple[str, ...]
    classes_of: dict[str, tuple[int, ...]]

    @classmethod
    def read(cls, path: Path, classes: Sequence[str]) -> "Candidates":
        listed = read_concept_file(path)
        labels = {name: match(name, classes, path) for name in listed}
        unused = [name for name, label in labels.items() if label is None]
        first_spelling: dict[str, str] = {}
        owners: dict[str, set[int]] = {}
        # In the folders' order, so that the file's order cannot change the model.
        matched = sorted((label, name) for name, label in labels.items() if label is not None)
        for label, name in matched:
            for phrase in listed[name]:
                text = first_spelling.setdefault(phrase.casefold(), phrase)
                owners.setdefault(text, set()).add(label)
        if not owners:
            raise HybridCBMError(
                f"{path} has no phrases for the pictures' classes: it lists {_some(list(listed))}, "
                f"and they are {_some(classes)}."
            )
        names = readable(classes)
        in_file = dict(zip(labels.values(), readable(list(listed)), strict=True))
        log.info("Classes, and their entries in %s:", path)
        for label, folder in enumerate(classes):
            count = sum(label in each for each in owners.values())
            names[label] = in_file.get(label, names[label])
            entry = f"{names[label]} ({count} phrases)" if count else "no phrases"
            log.info("  %s -> %s", folder, entry)
        if unused:
            log.warning("No pictures for %d of its classes: %s.", len(unused), _some(unused))
        return cls(tuple(names), {text: tuple(sorted(each)) for text, each in owners.items()})

    def embed(self, embedder: Embedder) -> Phrases:
        texts = tuple(self.classes_of)
        return Phrases(texts, embedder.phrases(texts), tuple(self.classes_of.values()))


@dataclass(frozen=True)
class Dataset:
    """Read and checked before the encoder loads, so that bad input fails at once."""

    candidates: Candidates
    splits: dict[str, LabelledPictures]

    @classmethod
    def read(cls, folder: Path, concepts: Path | None, seed: int) -> "Dataset":
        classes, splits = read_training_folder(folder, seed)
        if concepts is None:
            raise HybridCBMError(f"Give --concepts FILE, with phrases for the classes in {folder}.")
        return cls(Candidates.read(concepts, classes), splits)

    def embed(self, embedder: Embedder) -> TrainingData:
        splits = {
            split: FeatureSet(
                embedder.pictures(pictures.paths, f"Embedding {SPLIT_NAMES[split]} pictures"),
                pictures.labels,
            )
            for split, pictures in self.splits.items()
        }
        names = self.candidates.class_names
        prompts = embedder.phrases([prompt(name) for name in names], "Embedding class names")
        candidates = self.candidates.embed(embedder)
        space = embedder.backbone.space
        return TrainingData(space, names, prompts, splits, candidates, candidates.take([]))


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (" and more" if len(names) > 3 else "")
