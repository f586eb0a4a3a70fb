"""The example photos. The bundled ones' embeddings and heat maps are made ahead."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.explain import heat_maps
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.store.formats import Format
from hybridcbm.store.paths import assets_dir

NAMES = ("lion", "cup", "rocket", "astronaut")
EXAMPLES = Format("set of HybridCBM examples", "examples.json", 1, ("examples",))
EXAMPLES_VARIABLE = "HYBRIDCBM_EXAMPLES"


class Stored(NamedTuple):
    embedding: np.ndarray
    regions: np.ndarray
    losses: np.ndarray

    def heat_map(self, vector: np.ndarray) -> np.ndarray:
        return heat_maps.stored_heat_map(self.regions, self.losses, vector)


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


def store_examples(encoder: Encoder) -> None:
    arrays = {}
    for name in NAMES:
        pixels = encoder.pixels(picture := load_picture(example_path(name)))
        regions = heat_maps.region_embeddings(encoder, pixels)
        assert regions is not None, "The examples are for the default encoder."
        arrays[f"{name}.embedding"] = encoder.encode_images(picture)[0]
        arrays[f"{name}.regions"] = regions.half().cpu().numpy()
        arrays[f"{name}.losses"] = heat_maps.hiding_losses(encoder, pixels).half().cpu().numpy()
    fields = {"space": asdict(encoder.space)}
    EXAMPLES.write(assets_dir() / "examples", fields, {"examples": arrays})
