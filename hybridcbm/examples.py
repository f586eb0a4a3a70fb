"""The example photos. The bundled ones' embeddings and heat maps are made ahead."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybridcbm import heat
from hybridcbm.backbones import Backbone
from hybridcbm.errors import HybridCBMError
from hybridcbm.images import load_picture
from hybridcbm.inputs.trees import read_tree
from hybridcbm.limits import require_at_most
from hybridcbm.paths import assets_dir
from hybridcbm.space import EmbeddingSpace
from hybridcbm.storage import Format

NAMES = ("lion", "cup", "rocket", "astronaut")
EXAMPLES = Format("set of HybridCBM examples", "examples.json", 1, ("examples",))
EXAMPLES_VARIABLE = "HYBRIDCBM_EXAMPLES"
_MOST_OWN = 12


class Stored(NamedTuple):
    embedding: np.ndarray
    regions: np.ndarray
    losses: np.ndarray

    def heat_map(self, vector: np.ndarray) -> np.ndarray:
        return heat.stored_heat_map(self.regions, self.losses, vector)


def example_path(name: str) -> Path:
    return assets_dir() / "examples" / f"{name}.jpg"


def shown_examples() -> dict[str, Path]:
    """The owner's, if a folder is named. Their keys never match a stored example's."""
    if folder := os.environ.get(EXAMPLES_VARIABLE):
        return {f"own/{path.name}": path.resolve() for path in pictures_in(Path(folder))}
    return {name: example_path(name) for name in NAMES}


def pictures_in(folder: Path) -> list[Path]:
    """Those directly in it: what lies deeper may be a whole private collection."""
    if not folder.is_dir():
        raise HybridCBMError(f"There is no folder {folder} of examples.")
    found = [folder / name for name, *deeper in read_tree(folder).pictures if not deeper]
    if not found:
        raise HybridCBMError(f"There are no pictures directly in {folder}.")
    require_at_most(len(found), _MOST_OWN, "example pictures", folder)
    return found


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
