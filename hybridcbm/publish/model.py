"""Pushing a model: what goes with it, and what stays on this machine."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.model.trained import Model
from hybridcbm.publish.model_card import model_card
from hybridcbm.store import checkpoint
from hybridcbm.store.hub import Repository
from hybridcbm.store.sources import is_hub_id, is_path
from hybridcbm.translator.model import BUNDLED, TRANSLATOR, Translator

log = logging.getLogger(__name__)


def push_model(model: Model, repo: str, private: bool, embeddings: bool) -> str:
    """Returns the repository's address."""
    space = replace(model.data.space, encoder=public_encoder(model.data.space))
    model = replace(model, data=replace(model.data.without_files(), space=space))
    translator = _local_translator(model)
    repository = Repository.opened(repo, private)
    card = model_card(model, repo, embeddings)
    if not embeddings:
        splits = {name: split.take(np.arange(0)) for name, split in model.data.splits.items()}
        repairs = model.data.repairs
        repairs = repairs and replace(repairs, pictures=splits["train"])
        model = replace(model, data=replace(model.data, splits=splits, repairs=repairs))
    elif count := sum(map(len, model.data.splits.values())):
        log.warning("Pushing the embeddings of %d pictures, and not the pictures.", count)
    formats = [checkpoint.CHECKPOINT]
    with tempfile.TemporaryDirectory() as staging:
        if translator:
            log.info("Its translator is not on the Hub, so it goes too.")
            translator._under(space.encoder).save_pretrained(staging)
            model = replace(model, translator=checkpoint.BESIDE)
            formats.append(TRANSLATOR)
        checkpoint.save(model, Path(staging))
        return repository.push(
            Path(staging),
            card,
            lambda name: any(each.owns(name) for each in formats),
            "Upload the model",
        )


def public_encoder(space: EmbeddingSpace) -> str:
    """A name by which another machine finds this encoder."""
    if not is_path(space.encoder):
        return space.encoder
    default = Translator.from_pretrained().space
    if space.matches(default):
        return default.encoder
    raise HybridCBMError(
        f"The encoder is the folder {space.encoder}, which nobody else can load. Put it on the "
        "Hub, and give its id to `hybridcbm train --backbone`. `--data MODEL` reuses embeddings."
    )


def _local_translator(model: Model) -> Translator | None:
    if model.translator is None or model.translator == BUNDLED or is_hub_id(model.translator):
        return None
    try:
        translator = Translator.from_pretrained(model.translator)
        model.data.space.require(translator.space, model.translator)
    except HybridCBMError as error:
        raise HybridCBMError(
            f"This model's translator must go with it. {error} Put it back, or train again with "
            "`hybridcbm train --data MODEL`."
        ) from error
    return translator
