"""The fast mode: pictures go through ONNX Runtime, on the CPU, mostly in 8-bit integers."""

import logging
import os
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock
from PIL import Image
from torch import Tensor

from hybridcbm.encoders.base import Encoder, PicturePass
from hybridcbm.encoders.graphs import own_tower, traced
from hybridcbm.encoders.int8 import quantise
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.encoders.pixels import Preprocessing
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.store.files import replacing
from hybridcbm.store.paths import assets_dir, cache_dir

log = logging.getLogger(__name__)
# Stored models rely on this mode's arithmetic and photos. Other ones need a new mode.
_PREFIX = "fast1-"
_PHOTOS, _BLURRED = ("astronaut", "cup", "lion", "rocket"), (32, 32)
_LEAST_COSINE = 0.98


def in_fast_mode(exact: Encoder) -> Encoder:
    """It shares the exact encoder's weights, for text and heat maps."""
    try:
        preprocessing, path = preprocessing_of(exact), graph_path(exact)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file():
                _prepare(exact, path)
        embed = _runner(path)
    except Exception as error:  # The exporter and the runtime share no narrower type.
        raise HybridCBMError(
            f"The encoder {exact.name} cannot run in the fast mode here: {first_line(error)}."
        ) from error
    fast = copy(exact)
    fast.space, fast.fingerprint = replace(exact.space, mode="fast"), exact.fingerprint
    side = 2 * max(preprocessing.width, preprocessing.height)
    fast.shortcut = PicturePass(
        lambda image: torch.tensor(preprocessing(image)), embed, side, _PREFIX
    )
    return fast


def preprocessing_of(encoder: Encoder) -> Preprocessing:
    """Pillow's own filter is quicker, and the same on every processor."""
    return encoder.preprocessing()._replace(like_torchvision=False)


def graph_path(encoder: Encoder) -> Path:
    return cache_dir() / f"encoder-{_PREFIX}{encoder.fingerprint}.onnx"


def _prepare(exact: Encoder, path: Path) -> None:
    log.info("Preparing the fast encoder. That is needed only once.")
    photos = [load_picture(assets_dir() / "examples" / f"{name}.jpg") for name in _PHOTOS]
    mirrored = photos[0].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pictures = [mirrored, *photos, *(photo.resize(_BLURRED) for photo in photos)]
    preprocessing = preprocessing_of(exact)
    pixels = torch.stack([torch.tensor(preprocessing(picture)) for picture in pictures])
    quantise(tower := own_tower(exact), pixels[1:])
    with replacing(path) as partial:
        partial.write_bytes(traced(tower, pixels[0], "pixels", ["embedding"]))
        wanted = torch.tensor(exact.encode_images(mirrored))
        cosine = float(F.cosine_similarity(_runner(partial)(pixels[:1]), wanted))
        if not cosine >= _LEAST_COSINE:
            raise HybridCBMError(f"its embeddings stray too far, to a cosine of {cosine:.3f}")


def _runner(path: Path) -> Callable[[Tensor], Tensor]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads leave the cores to the decoders.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise HybridCBMError(
            f"{path} does not load (delete it to make it anew): {error}"
        ) from error

    def embed(pixels: Tensor) -> Tensor:
        # One picture at a time stays in the processor's caches.
        rows = [session.run(None, {"pixels": each[None]})[0] for each in pixels.numpy()]
        return torch.tensor(np.concatenate(rows))

    return embed
