"""The bundled example photos, with embeddings made ahead so that they need no encoder."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from hybridcbm.backbones import Backbone
from hybridcbm.paths import assets_dir
from hybridcbm.space import EmbeddingSpace
from hybridcbm.storage import Format

NAMES = ("lion", "cup", "rocket", "astronaut")
EXAMPLES = Format("set of HybridCBM examples", "examples.json", 1, ("examples",))


def example_path(name: str) -> Path:
    return assets_dir() / "examples" / f"{name}.jpg"


def stored_embeddings(space: EmbeddingSpace) -> dict[str, np.ndarray]:
    """By name. Empty for any other encoder than the one that made them."""
    with EXAMPLES.read(assets_dir() / "examples") as (fields, groups):
        return dict(groups["examples"]) if space.matches(EmbeddingSpace(**fields["space"])) else {}


def store_embeddings(backbone: Backbone) -> None:
    vectors = backbone.encode_images([example_path(name) for name in NAMES])
    arrays = dict(zip(NAMES, vectors, strict=True))
    EXAMPLES.write(
        assets_dir() / "examples", {"space": asdict(backbone.space)}, {"examples": arrays}
    )
