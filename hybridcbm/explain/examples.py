"""The example photos. The bundled ones' embeddings are made ahead."""

from pathlib import Path

import numpy as np

from hybridcbm.encoders.base import Encoder
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.store.formats import Format
from hybridcbm.store.paths import assets_dir

NAMES = ("lion", "cup", "rocket", "astronaut")
EXAMPLES = Format("set of HybridCBM examples", "examples.json", 1, ("examples",))
EXAMPLES_VARIABLE = "HYBRIDCBM_EXAMPLES"


def example_path(name: str) -> Path:
    return assets_dir() / "examples" / f"{name}.jpg"


def stored_examples(space: EmbeddingSpace) -> dict[str, np.ndarray]:
    """Embeddings by name. Empty for any other encoder than the one that made them."""
    with EXAMPLES.read(assets_dir() / "examples") as (fields, groups):
        return dict(groups["examples"]) if space.matches(EmbeddingSpace(**fields["space"])) else {}


def store_examples(encoder: Encoder) -> None:
    arrays = {name: encoder.encode_images(example_path(name))[0] for name in NAMES}
    EXAMPLES.write(
        assets_dir() / "examples", {"space": encoder.space.identity}, {"examples": arrays}
    )
