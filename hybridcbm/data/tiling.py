"""Reading large pictures in tiles, if the user asks for that or held-out pictures gain by it."""

import logging
from dataclasses import replace

import numpy as np
from PIL import Image

from hybridcbm.budgets import A_GLANCE
from hybridcbm.config import Config
from hybridcbm.data.embedding import with_new_regions
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.encoders.tiles import side_for, tile_boxes
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import paired_change
from hybridcbm.method.data import FEW_PICTURES, SPLITS, TrainingData
from hybridcbm.method.fitting import Fitter
from hybridcbm.method.held_out import for_choosing
from hybridcbm.runtime.processes import Runtime

log = logging.getLogger(__name__)
_MOST_TILES = 4
# The trial takes about so many pictures, of at most so many classes.
_TRIAL_PICTURES, _TRIAL_CLASSES = 96, 8
# With more than this right, so few pictures could not show a gain.
_LITTLE_TO_GAIN = 0.9
# The gain must be this much of its 95% interval's half, which chance gives about one time in ten.
_ASSURANCE = 0.65
# An encoder that crops the middle misses a fifth of a picture that is this much longer than wide.
_WIDE = 1.25


def with_tiles(data: TrainingData, config: Config, embedder: Embedder) -> TrainingData:
    """A new model's data, with its regions read from as many tiles as suit it."""
    if data.projection is None:
        if (config.tiles or 1) > 1:
            raise HybridCBMError("Tiles need a model with regions, and this one has none.")
        return data
    if config.tiles == 1:
        return data
    some = data.splits["train"].without_regions().sample(A_GLANCE)
    sizes = [load_picture(some.file(row), side_for(_MOST_TILES)).size for row in range(len(some))]
    size = sorted(sizes, key=max)[len(sizes) // 2]
    count = config.tiles or _helpful_count(data, size, config, embedder)
    if count == 1:
        return data
    passes = len(tile_boxes(size, count))
    log.info(
        "Reading each picture in about %d tiles, %d along its longer side. Encoding then takes %d "
        "times as long, in training and for each answer. --tiles 1 reads a picture whole.",
        *(passes, count, passes + 1),
    )
    return with_new_regions(data, embedder, count)


def _helpful_count(
    data: TrainingData, size: tuple[int, int], config: Config, embedder: Embedder
) -> int:
    """As many tiles as pictures of this size have detail for, if a trial shows a gain."""
    encoder = embedder.encoder
    count = min(_MOST_TILES, max(size) // encoder.preprocess(Image.new("RGB", size)).shape[2])
    count = count if count > 2 else 1 + (encoder.crops and max(size) >= _WIDE * min(size))
    if count == 1 or (sample := _trial_data(data, config.seed)) is None:
        return 1
    trial: TrainingData = sample
    agreed, settings = embedder.processes.on_main, Config(ratio=1, per_class=5, seed=config.seed)

    def is_right(data: TrainingData) -> np.ndarray:
        held_out = for_choosing(Fitter(runtime=Runtime(device=embedder.device)).fit(data, settings))
        return held_out.is_right if held_out else np.ones(1, bool)

    whole = agreed(lambda: is_right(trial))
    if whole.mean() > _LITTLE_TO_GAIN:
        log.info("No tiles: whole pictures already get %.0f%% in a trial.", 100 * whole.mean())
        return 1
    message = "Trying tiles on %d pictures, which takes as long as encoding %d. --tiles skips this."
    log.info(message, trial.picture_count, trial.picture_count * len(tile_boxes(size, count)))
    trial = with_new_regions(trial, embedder, count)
    tiled = agreed(lambda: is_right(trial))
    gain, reach = paired_change(whole, tiled)
    do_help = gain > _ASSURANCE * reach
    log.info(
        "Held-out pictures were right %.0f%% of the time in tiles, and %.0f%% whole: %s.",
        *(100 * tiled.mean(), 100 * whole.mean(), "tiles help" if do_help else "no tiles"),
    )
    return count if do_help else 1


def _trial_data(data: TrainingData, seed: int) -> TrainingData | None:
    """Some training pictures of a few classes. None if too few classes have enough."""
    train, rng = data.splits["train"], np.random.default_rng(seed)
    enough = np.flatnonzero(np.bincount(train.labels) >= FEW_PICTURES)
    if len(chosen := np.sort(rng.permutation(enough)[:_TRIAL_CLASSES])) < 2:
        return None
    some = train.take(
        np.isin(train.labels, chosen) & (train.ranks(seed) < _TRIAL_PICTURES // len(chosen))
    )
    targets = None if some.targets is None else some.targets[:, chosen]
    some = replace(some, labels=np.searchsorted(chosen, some.labels), targets=targets)
    return TrainingData(
        data.space,
        tuple(data.class_names[label] for label in chosen),
        data.class_vectors[chosen],
        dict.fromkeys(SPLITS, some.take(slice(0))) | {"train": some},
        data.candidates,
        data.candidates,
        reference=data.reference,
        projection=data.projection,
        is_multi_label=data.is_multi_label,
    )
