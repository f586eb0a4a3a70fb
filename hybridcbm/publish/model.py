"""Pushing a model: what goes with it, and what stays on this machine."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation.accuracy import with_figures
from hybridcbm.model.classes import some
from hybridcbm.model.space import EmbeddingSpace
from hybridcbm.model.trained import Model
from hybridcbm.publish.model_card import model_card
from hybridcbm.publish.privacy import is_of_public_data, thin_classes, without_pictures
from hybridcbm.store import checkpoint
from hybridcbm.store.hub import Repository
from hybridcbm.store.sources import is_hub_id, is_path
from hybridcbm.translator.model import BUNDLED, TRANSLATOR, Translator

log = logging.getLogger(__name__)
_HELD_BACK = (
    "No embedding of your pictures goes with the model. The upload predicts and explains, but it "
    "cannot be retrained, taught, audited or measured again. --embeddings sends what that needs."
)
_OF_THIN_CLASSES = (
    "What the model learnt of %s rests on very few pictures, so the upload flags fewer pictures as "
    "out of scope than your own copy does."
)


def push_model(model: Model, repo: str, private: bool, embeddings: bool | None) -> str:
    """Returns the repository's address.

    Unless told, the pictures' embeddings go only to a private repository, or if they are public.
    """
    space = replace(model.data.space, encoder=public_encoder(model.data.space))
    model = replace(model, data=replace(model.data.without_files(), space=space))
    translator = _local_translator(model)
    repository = Repository.opened(repo, private)
    if embeddings is None:
        embeddings = repository.is_private or is_of_public_data(model)
    model = with_figures(model)
    card = model_card(model, repo, embeddings)
    if embeddings and model.data.has_pictures:
        count = sum(map(len, model.data.splits.values()))
        log.warning("Pushing the embeddings of %d pictures, and not the pictures.", count)
    elif model.data.has_pictures:
        log.warning(_HELD_BACK)
        if thin := thin_classes(model):
            log.warning(_OF_THIN_CLASSES, some(thin))
        model = without_pictures(model)

    formats = [checkpoint.CHECKPOINT]
    with tempfile.TemporaryDirectory() as staging:
        if translator:
            log.info("Its translator is not on the Hub, so it goes too.")
            translator._under(space.encoder).save_pretrained(staging)
            model = replace(model, translator=checkpoint.BESIDE)
            formats.append(TRANSLATOR)
        checkpoint.save(model, Path(staging))
        if not model.data.has_pictures:
            _warn_of_history(repository, Path(staging))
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


def _warn_of_history(repository: Repository, staging: Path) -> None:
    """`staging` holds the empty file that every model without pictures has."""
    try:
        others = repository.files_in_history()
    except HybridCBMError as error:
        message = "Could not check whether earlier commits of %s hold pictures' embeddings: %s."
        log.warning(message, repository.name, error)
        others = set(repository.files())
    others -= {path.name for path in staging.iterdir()}
    if any(name.startswith("pictures-") for name in others):
        log.warning(
            "An earlier commit of %s may hold pictures' embeddings, and they stay in its history, "
            "%s. To remove them, run huggingface_hub.super_squash_history(%r).",
            repository.name,
            "for all who may read it" if repository.is_private else "which is public",
            repository.name,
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
