"""Encoding and training on a GPU, against plain PyTorch: python benchmarks/gpu.py PHOTOS

PHOTOS is a folder of classes. Altered crops of its photos make up the count, as JPEGs of 384 by 288
pixels. With no GPU, it gives only the ceiling: what a core delivers to a free encoder.
"""

import argparse
import os
import resource
import tempfile
import time
from copy import copy
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from joblib import Parallel, delayed
from loky import cpu_count
from PIL import Image
from timing import timed
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from hybridcbm import HybridCBM, load_backbone
from hybridcbm.config import DEFAULT_BACKBONE
from hybridcbm.data.embedding import embed_pictures, fit_projection, rows_of_files
from hybridcbm.encoders.base import Encoder, PicturePass
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.modes import in_half_mode, resized_bytes
from hybridcbm.method.presence import reference_for
from hybridcbm.method.regions import Projection


def save_crop(photo: Path, number: int, folder: Path) -> Path:
    image, rng = Image.open(photo).convert("RGB"), np.random.default_rng(number)
    box = np.concatenate([rng.uniform(0, 0.4, 2), rng.uniform(0.6, 1, 2)]) * (image.size * 2)
    (folder / photo.parent.name).mkdir(exist_ok=True)
    path = folder / photo.parent.name / f"{number}.jpg"
    image.resize((384, 288), box=tuple(box)).save(path, quality=90)
    return path


def encode(encoder: Encoder, files: list[Path], projection=None) -> None:
    """From files to cached regions, as training does it, with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        embedder = Embedder(encoder, folder=Path(folder))
        keys = embedder.identify(files)
        projection = projection or fit_projection(
            rows_of_files(files, keys), embedder, reference_for(embedder)
        )
        embedder.readable_pictures(files, reduction=projection, keys=keys)


def ceiling(exact: Encoder, files: list[Path]) -> None:
    """By the CPU time of this process and of its workers, so it holds for any number of cores."""
    embedder, some = Embedder(exact), files[:32]
    projection = fit_projection(
        embed_pictures(some, embedder, None), embedder, reference_for(embedder)
    )
    outputs = [own.cpu() for own in exact.embed(next(exact.decode(some)).pixels, True)]
    free = copy(exact)
    free.device = torch.device("cpu")
    free.shortcut = PicturePass(
        partial(resized_bytes, exact.preprocessing()),
        lambda pixels, regions: [own[: len(pixels)] for own in outputs[: 4 if regions else 1]],
        side=448,
    )

    def cpu_seconds() -> float:
        workers = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + workers.ru_utime + workers.ru_stime

    # On a GPU, reducing the regions is the card's work too.
    reduced = projection.reduce(*outputs[1:])
    ready = {"reduce": lambda _, patches, *rest: {k: v[: len(patches)] for k, v in reduced.items()}}
    for title, stand_ins in (("on the card", ready), ("on the same cores", {"tiles": 1})):
        as_on_a_gpu = patch.multiple(Encoder, outruns_the_disk=True, batch_size=len(some))
        with as_on_a_gpu, patch.multiple(Projection, **stand_ins):
            started = cpu_seconds()
            encode(free, files, projection)
        rate = len(files) / (cpu_seconds() - started)
        print(f"ceiling, with regions reduced {title}: {rate:.0f} pictures a second on each core")


def plain_loader(folder: Path, batch_size: int, shuffle: bool = False) -> DataLoader:
    resize = transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC)
    steps = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    workers = max(1, cpu_count() - 2)
    return DataLoader(
        ImageFolder(folder, steps), batch_size, shuffle, num_workers=workers, pin_memory=True
    )


@torch.inference_mode()
def plain_encoding(tower: torch.nn.Module, folder: Path, device: torch.device) -> None:
    batches = plain_loader(folder, 256)
    torch.cat([tower(pixels.to(device, non_blocking=True).half()) for pixels, _ in batches]).cpu()


def fine_tuning_epoch(tower: torch.nn.Module, folder: Path, device: torch.device) -> None:
    batches = plain_loader(folder, 128, shuffle=True)
    model = torch.nn.Sequential(tower, torch.nn.Linear(768, len(batches.dataset.classes)))
    model.to(device).train().requires_grad_()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    for pixels, labels in batches:
        with torch.autocast(device.type, torch.bfloat16):
            loss = F.cross_entropy(model(pixels.to(device, non_blocking=True)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()


def against_pytorch(exact: Encoder, files: list[Path], folder: Path) -> None:
    half, device = in_half_mode(exact), exact.device

    def tower() -> torch.nn.Module:
        return load_backbone(device=device).picture_tower()

    def train() -> None:
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, HYBRIDCBM_CACHE=cache):
            HybridCBM(device=device).fit(files, [file.parent.name for file in files])

    plain = timed(partial(plain_encoding, tower().half(), folder, device), 2)[0]
    ours = timed(partial(encode, half, files), 2)[0]
    print(f"files to cached regions: {len(files) / ours:.0f} pictures a second", end=", ")
    print(f"{plain / ours:.2f} times the plain DataLoader's {len(files) / plain:.0f}")
    whole, epoch = (
        timed(train, 1)[0],
        timed(partial(fine_tuning_epoch, tower(), folder, device), 1)[0],
    )
    print(f"a whole train: {whole:.1f} s, {whole / ours:.2f} times its encoding", end=" ")
    print(f"and {whole / epoch:.2f} times one epoch of fine-tuning")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--pictures", type=int, default=20_000)
    parser.add_argument("--anyway", action="store_true", help="try the GPU's rows on a CPU")
    arguments, encoder = parser.parse_args(), load_backbone(DEFAULT_BACKBONE)
    photos = sorted(arguments.photos.rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as name:
        made = Parallel(-1)(
            delayed(save_crop)(photos[n * 7919 % len(photos)], n, Path(name))
            for n in range(arguments.pictures)
        )
        ceiling(encoder, made)
        if encoder.device.type == "cuda" or arguments.anyway:
            against_pytorch(encoder, made, Path(name))
        else:
            print("The GPU's rows were not run: there is no CUDA device.")
