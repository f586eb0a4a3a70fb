"""The example photos. The bundled ones are encoded ahead, so that they need no encoder."""

import os
from functools import cache, partial
from pathlib import Path

import numpy as np

from hybridcbm.data.readers.trees import example_pictures
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.eight_bits import unpack
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.encoders.space import EmbeddingSpace, Encoded
from hybridcbm.runtime.files import assets_dir, example_photos
from hybridcbm.runtime.formats import Format
from hybridcbm.store.space_files import EXAMPLES_VARIABLE

_STORED = Format("set of HybridCBM examples", "examples.json", 2, ("examples",))


def shown_examples() -> list[Path]:
    """The owner's, if a folder is named, and otherwise the bundled ones."""
    folder = os.environ.get(EXAMPLES_VARIABLE)
    return (
        [path.resolve() for path in example_pictures(Path(folder))]
        if folder
        else example_photos(of_all_models=True)
    )


@cache
def encoded_ahead(space: EmbeddingSpace) -> dict[Path, Encoded]:
    """By their paths. Empty for any other encoder than the one that encoded them."""
    with _STORED.read(assets_dir() / "examples") as (fields, groups):
        if not space.matches(EmbeddingSpace(**fields["space"])):
            return {}
        arrays = groups["examples"]
        return {
            path: unpack(arrays[path.stem][None], [arrays[f"{path.stem}.regions"].tobytes()])
            for path in example_photos(of_all_models=True)
        }


def store_examples(encoder: Encoder) -> None:
    """They are rounded as an upload is, so an example and its file get one answer."""
    arrays, load = {}, partial(load_picture, side=encoder.picture_pass.side)
    for path in example_photos(of_all_models=True):
        (whole,), (regions,) = encoder.encode_loaded([path], load, regions=True)
        arrays[path.stem] = whole.astype(np.float16)
        arrays[f"{path.stem}.regions"] = np.frombuffer(regions, np.uint8)
    _STORED.write(
        assets_dir() / "examples", {"space": encoder.space.identity}, {"examples": arrays}
    )
