"""The fast mode: pictures go through ONNX Runtime, on the CPU, mostly in 8-bit integers."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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
from hybridcbm.encoders.graphs import own_copy, traced
from hybridcbm.encoders.int8 import quantise
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.encoders.pixels import Preprocessing
from hybridcbm.encoders.space import SAME_IN_ANOTHER_MODE
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import assets_dir, cache_dir, replacing

log = logging.getLogger(__name__)
# Stored models rely on this mode's arithmetic and photos. Other ones need a new mode.
_PREFIX = "fast1-"
# Raise it when the same arithmetic gets another graph, so that the graph is prepared again.
_GRAPH_VERSION = 4
OUTPUTS = ("embedding", "patches", "blocks", "detail")
_PHOTOS, _BLURRED = ("astronaut", "cup", "lion", "rocket"), (32, 32)


def in_fast_mode(exact: Encoder) -> Encoder:
    """It shares the exact encoder's weights, for text."""
    try:
        preprocessing, path = preprocessing_of(exact), graph_path(exact)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file():
                _prepare(exact, path)
        run = _runner(path)
    except Exception as error:  # The exporter and the runtime share no narrower type.
        raise HybridCBMError(
            f"The encoder {exact.name} cannot run in the fast mode here: {first_line(error)}."
        ) from error
    fast = copy(exact)
    fast.space, fast.fingerprint = replace(exact.space, mode="fast"), exact.fingerprint
    side = 2 * max(preprocessing.width, preprocessing.height)
    fast.shortcut = PicturePass(
        lambda image: torch.tensor(preprocessing(image)),
        lambda pixels: run(pixels)[0],
        run,
        side,
        _PREFIX,
    )
    return fast


def preprocessing_of(encoder: Encoder) -> Preprocessing:
    """Pillow's own filter is quicker, and the same on every processor."""
    return encoder.preprocessing()._replace(like_torchvision=False)


def graph_path(encoder: Encoder) -> Path:
    return cache_dir() / f"encoder-v{_GRAPH_VERSION}-{_PREFIX}{encoder.fingerprint}.onnx"


def _prepare(exact: Encoder, path: Path) -> None:
    log.info("Preparing the fast encoder. That takes about a minute, and is needed only once.")
    photos = [load_picture(assets_dir() / "examples" / f"{name}.jpg") for name in _PHOTOS]
    mirrored = photos[0].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pictures = [mirrored, *photos, *(photo.resize(_BLURRED) for photo in photos)]
    preprocessing = preprocessing_of(exact)
    pixels = torch.stack([torch.tensor(preprocessing(picture)) for picture in pictures])
    # The two share their layers. Those that only regions use on many tokens stay as they are.
    towers = [exact.picture_tower(), *([exact.region_tower()] if exact.has_regions else [])]
    copies = own_copy(torch.nn.ModuleList(towers))
    quantise(copies[0], pixels[1:])
    with replacing(path) as partial:
        partial.write_bytes(
            traced(copies[-1], {"pixels": pixels[0]}, OUTPUTS if exact.has_regions else OUTPUTS[:1])
        )
        wanted = torch.tensor(exact.encode_images(mirrored))
        cosine = float(F.cosine_similarity(_runner(partial)(pixels[:1])[0], wanted))
        if not cosine >= SAME_IN_ANOTHER_MODE:
            raise HybridCBMError(f"its embeddings stray too far, to a cosine of {cosine:.3f}")


def _runner(path: Path) -> Callable[[Tensor], list[Tensor]]:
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

    def run(pixels: Tensor) -> list[Tensor]:
        # A picture to each thread stays in its core's caches, and no thread waits for another.
        inputs = ({"pixels": each[None]} for each in pixels.numpy())
        with ThreadPoolExecutor(options.intra_op_num_threads) as threads:
            results = list(threads.map(lambda each: session.run(None, each), inputs))
        return [torch.from_numpy(np.concatenate(output)) for output in zip(*results, strict=True)]

    return run
