"""A pack is a folder with `index.json` and `embeddings.safetensors`, of the default encoder."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from hybridcbm import load_backbone
from hybridcbm.concepts import vocabulary
from hybridcbm.concepts.visibility import unseeable
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.model.data import SPLITS, FeatureSet, Phrases, TrainingData
from hybridcbm.store import checkpoint


def stored_data(source: str) -> TrainingData:
    """The embeddings and candidates of a pack, or of a model."""
    if not (Path(source) / "index.json").is_file():
        return checkpoint.load(source).data
    index = json.loads((Path(source) / "index.json").read_bytes())
    arrays = load_file(Path(source) / "embeddings.safetensors")
    owners: dict[str, list[int]] = {}
    for text, label in zip(index["concepts"], arrays["concept_labels"].tolist(), strict=True):
        owners.setdefault(text, []).append(label)
    rows = list(map(index["concepts"].index, owners))
    candidates = Phrases(
        tuple(owners), arrays["concepts"][rows], tuple(map(tuple, owners.values()))
    )
    splits = {
        name: FeatureSet(
            arrays[name],
            arrays[f"{name}_labels"].astype(int),
            np.array([Path(source) / "pictures" / file for file in index["files"][name]]),
        )
        for name in SPLITS
    }
    space, names = checkpoint.load("cifar10").data.space, tuple(index["classes"])
    data = TrainingData(space, names, arrays["classes"], splits, candidates, candidates.take([]))
    embedder = Embedder(load_backbone(), known=vocabulary.embedded_ahead(space))
    return replace(data, doubtful=tuple(unseeable(candidates, names, embedder)))
