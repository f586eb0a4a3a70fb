"""An encoder's quicker modes for pictures.

In the `fast` mode they go through ONNX Runtime, on the CPU, mostly in 8-bit integers. In the `half`
mode, which is for CUDA, they travel as bytes and are encoded in float16.
"""

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from filelock import FileLock
from PIL import Image
from torch import Tensor

from hybridcbm.encoders.base import CACHE_PREFIXES, Encoder, PicturePass, exclusive_use
from hybridcbm.encoders.graphs import cpu_copy, quantise, trace_to_onnx
from hybridcbm.encoders.pictures import Preprocessing, load_picture
from hybridcbm.encoders.space import SAME_IN_ANOTHER_MODE
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import assets_dir, cache_dir, example_photos, replacing

log = logging.getLogger(__name__)
# Raise it when the same arithmetic gets another graph, so that the graph is prepared again.
_GRAPH_VERSION = 4
# Between float16 and float32, for a photo's embedding, its patches and its blocks.
_LEAST_COSINES_IN_HALF = (0.998, SAME_IN_ANOTHER_MODE, SAME_IN_ANOTHER_MODE)
# Stored models rely on the fast mode's arithmetic and on these photos. Others need a new mode.
_PHOTOS, _BLURRED = ("astronaut", "cup", "lion", "rocket"), (32, 32)


def in_fast_mode(exact: Encoder) -> Encoder:
    """The encoder with an 8-bit graph for pictures. Text goes through the exact one's weights."""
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
    return _in_mode(exact, "fast", lambda image: torch.tensor(preprocessing(image)), run)


def in_half_mode(exact: Encoder) -> Encoder:
    """The encoder with a float16 copy of its picture tower, if that agrees with float32."""
    try:
        sizing = exact.preprocessing()
    except HybridCBMError as error:
        raise HybridCBMError(f"The encoder {exact.name} has no half mode: {error}.") from error
    with exclusive_use(exact.device):
        towers = deepcopy(_towers(exact)).half()
        mean, std = (
            255 * torch.tensor(levels, device=exact.device) for levels in (sizing.mean, sizing.std)
        )

    def normalised(levels: Tensor) -> Tensor:
        return ((levels.to(exact.device, non_blocking=True) - mean) / std).permute(0, 3, 1, 2)

    def run(levels: Tensor, regions: bool) -> Sequence[Tensor]:
        pixels = normalised(levels)
        return towers[1](pixels) if regions else [towers[0](pixels.half()).float()]

    half = _in_mode(exact, "half", partial(resized_bytes, sizing), run)
    levels = next(half.decode(example_photos())).pixels
    found = half.embed(levels, exact.has_regions)
    wanted = exact.embed(normalised(levels), exact.has_regions)
    for ours, theirs, least in zip(found, wanted, _LEAST_COSINES_IN_HALF, strict=False):
        cosine = float(F.cosine_similarity(ours.flatten(1), theirs.flatten(1)).min())
        if not cosine >= least:  # NaN fails too.
            raise HybridCBMError(f"In float16, {exact.name} strays to a cosine of {cosine:.3f}.")
    return half


def resized_bytes(sizing: Preprocessing, image: Image.Image) -> Tensor:
    """The picture at the encoder's size, as height by width by 3. Torch is quicker than Pillow."""
    levels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
    mode = "bicubic" if sizing.resample == Image.Resampling.BICUBIC else "bilinear"
    scaled = F.interpolate(levels, sizing.scaled_size(image.size)[::-1], mode=mode, antialias=True)
    return torch.from_numpy(sizing.middle(scaled[0].permute(1, 2, 0).numpy()))


def _in_mode(exact: Encoder, mode: str, preprocess: Callable, run: Callable) -> Encoder:
    """A copy of the encoder, which decodes a large JPEG at only twice the size that it sees."""
    encoder, sizing = copy(exact), exact.preprocessing()
    encoder.space, encoder.fingerprint = replace(exact.space, mode=mode), exact.fingerprint
    encoder.shortcut = PicturePass(preprocess, run, 2 * max(sizing.width, sizing.height))
    return encoder


def _towers(exact: Encoder) -> torch.nn.ModuleList:
    """The picture tower, and the region tower if there is one. They share their layers."""
    regions = [exact.region_tower()] if exact.has_regions else []
    return torch.nn.ModuleList([exact.picture_tower(), *regions])


def preprocessing_of(encoder: Encoder) -> Preprocessing:
    """The fast mode's resizing. Pillow's filter is quicker, and the same on every processor."""
    return encoder.preprocessing()._replace(like_torchvision=False)


def graph_path(encoder: Encoder, mode: str = "fast") -> Path:
    name = CACHE_PREFIXES[mode] + encoder.fingerprint
    return cache_dir() / f"encoder-v{_GRAPH_VERSION}-{name}.onnx"


def graph_for_export(encoder: Encoder) -> Path:
    """The encoder's ONNX file, which is made once. A fast one's is the very graph that it runs."""
    path = graph_path(encoder, "fast" if encoder.space.mode == "fast" else "exact")
    if not path.is_file():
        sizing, tower = encoder.preprocessing(), cpu_copy(_towers(encoder)[-1])
        blank = torch.zeros(3, sizing.height, sizing.width)
        with replacing(path) as unfinished:
            unfinished.write_bytes(
                trace_to_onnx(tower, {"pixels": blank}, outputs_of(encoder), True)
            )
    return path


def outputs_of(encoder: Encoder) -> tuple[str, ...]:
    """The names of what the encoder's graph gives."""
    return ("embedding", "patches", "blocks", "detail") if encoder.has_regions else ("embedding",)


def _prepare(exact: Encoder, path: Path) -> None:
    log.info("Preparing the fast encoder. That takes about a minute, and is needed only once.")
    photos = [load_picture(assets_dir() / "examples" / f"{name}.jpg") for name in _PHOTOS]
    mirrored = photos[0].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pictures = [mirrored, *photos, *(photo.resize(_BLURRED) for photo in photos)]
    preprocessing = preprocessing_of(exact)
    pixels = torch.stack([torch.tensor(preprocessing(picture)) for picture in pictures])
    copies = cpu_copy(_towers(exact))
    # The layers that only regions use on many tokens stay as they are.
    quantise(copies[0], pixels[1:])
    with replacing(path) as unfinished:
        unfinished.write_bytes(trace_to_onnx(copies[-1], {"pixels": pixels[0]}, outputs_of(exact)))
        wanted = torch.tensor(exact.encode_images(mirrored))
        cosine = float(F.cosine_similarity(_runner(unfinished)(pixels[:1], False)[0], wanted))
        if not cosine >= SAME_IN_ANOTHER_MODE:
            raise HybridCBMError(f"its embeddings stray too far, to a cosine of {cosine:.3f}")


def _runner(path: Path) -> Callable[[Tensor, bool], list[Tensor]]:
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

    def run(pixels: Tensor, regions: bool) -> list[Tensor]:
        # A picture to each thread stays in its core's caches, and no thread waits for another.
        inputs = ({"pixels": picture[None]} for picture in pixels.numpy())
        wanted = None if regions else ["embedding"]
        with ThreadPoolExecutor(options.intra_op_num_threads) as threads:
            results = threads.map(partial(session.run, wanted), inputs)
        return [torch.from_numpy(np.concatenate(output)) for output in zip(*results, strict=True)]

    return run
