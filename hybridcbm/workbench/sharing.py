"""Pushing a model: what goes with it, and what stays on this machine."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.model import BUNDLED, TRANSLATOR, Translator
from hybridcbm.method.accuracy import with_figures
from hybridcbm.method.trained import Model
from hybridcbm.runtime.hub import Repository
from hybridcbm.runtime.sources import is_hub_id, is_path
from hybridcbm.store import checkpoint
from hybridcbm.store.gate import is_of_public_data, outgoing
from hybridcbm.workbench.model_card import model_card

log = logging.getLogger(__name__)
_HELD_BACK = (
    "No embedding of your pictures goes with the model. The upload predicts and explains, but it "
    "cannot be retrained, taught, audited or measured again. --embeddings sends what that needs."
)


def push_model(model: Model, repo: str, private: bool, embeddings: bool | None) -> str:
    """Returns the repository's address.

    Unless told, the pictures' embeddings go only to a private repository, or if they are public.
    """
    space = replace(model.data.space, encoder=public_encoder(model.data.space))
    model = replace(model, data=replace(model.data, space=space))
    translator = _local_translator(model)
    repository = Repository.opened(repo, private)
    if embeddings is None:
        embeddings = repository.is_private or is_of_public_data(model)
    model, source, notes = outgoing(model, embeddings=embeddings)
    card = model_card(with_figures(source), repo, model.data.has_pictures)
    for note in notes + [_HELD_BACK] * (source.data.has_pictures and not model.data.has_pictures):
        log.warning("%s", note)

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
