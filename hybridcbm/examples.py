"""The bundled example photos, with embeddings and heat maps made ahead: they need no encoder."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridcbm import heat
from hybridcbm.backbones import Backbone
from hybridcbm.images import load_picture
from hybridcbm.paths import assets_dir
from hybridcbm.space import EmbeddingSpace
from hybridcbm.storage import Format

NAMES = ("lion", "cup", "rocket", "astronaut")
EXAMPLES = Format("set of HybridCBM examples", "examples.json", 1, ("examples",))


class Stored(NamedTuple):
    embedding: np.ndarray
    regions: np.ndarray
    losses: np.ndarray

    def heat_map(self, vector: np.ndarray) -> np.ndarray:
        return heat.stored_heat_map(self.regions, self.losses, vector)


def example_path(name: str) -> Path:
    return assets_dir() / "examples" / f"{name}.jpg"


def stored_examples(space: EmbeddingSpace) -> dict[str, Stored]:
    """By name. Empty for any other encoder than the one that made them."""
    with EXAMPLES.read(assets_dir() / "examples") as (fields, groups):
        if not space.matches(EmbeddingSpace(**fields["space"])):
            return {}
        arrays = groups["examples"]
        return {
            name: Stored(*(arrays[f"{name}.{part}"] for part in Stored._fields)) for name in NAMES
        }


def store_examples(backbone: Backbone) -> None:
    arrays = {}
    for name in NAMES:
        pixels = backbone.pixels(picture := load_picture(example_path(name)))
        regions = heat.region_embeddings(backbone, pixels)
        assert regions is not None, "The examples are for the default encoder."
        arrays[f"{name}.embedding"] = backbone.encode_images(picture)[0]
        arrays[f"{name}.regions"] = regions.half().cpu().numpy()
        arrays[f"{name}.losses"] = heat.hiding_losses(backbone, pixels).half().cpu().numpy()
    fields = {"space": asdict(backbone.space)}
    EXAMPLES.write(assets_dir() / "examples", fields, {"examples": arrays})
