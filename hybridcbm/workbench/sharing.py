"""Pushing a model to the Hub: its card, what goes with it, and what stays on this machine."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from huggingface_hub import EvalResult, ModelCardData

from hybridcbm.config import SHORT_NAMES
from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.model import BUNDLED, TRANSLATOR, Translator
from hybridcbm.limits import LISTED_IN_A_REPORT
from hybridcbm.method.accuracy import NOT_MEASURED, accuracy_of, held_out_for_accuracy, with_figures
from hybridcbm.method.explanation import LEADING_REASONS
from hybridcbm.method.trained import Model
from hybridcbm.method.wording import UNTESTED
from hybridcbm.runtime.hub import Repository, card, is_repo, plain, table
from hybridcbm.runtime.sources import is_hub_id, is_path
from hybridcbm.store import checkpoint
from hybridcbm.store.gate import is_of_public_data, outgoing
from hybridcbm.workbench.measuring import detailed_figures, figure_lines, mistakes

log = logging.getLogger(__name__)
_USE = """\
## Use

```sh
hybridcbm app --model {repo}
```

```python
import hybridcbm

model = hybridcbm.HybridCBM.from_pretrained("{repo}")
(why,) = model.explain("picture.jpg")
print(why.class_name, why.probability)
for evidence in why.reasons:
    print(evidence.concept.text, evidence.contribution, evidence.box)
```"""
_LIMITS = """\
## Limits

- It answers with one of its classes whatever the picture, though it flags many unfamiliar ones.
- A concept's score is the encoder's likeness to it, and no proof that the thing is in the picture.
- The names of learned concepts are model-written and can be wrong. Fidelity is the correlation
  between a name's scores and its concept's. A doubtful name starts with "like".
- Pictures from another source may be classified less well. The encoder's biases carry over."""


def push_model(model: Model, repo: str, private: bool, embeddings: bool | None) -> str:
    """The repository's address, once the model and its card are there.

    Unless told, the pictures' embeddings go only to a private repository, or if they are public.
    """
    space = replace(model.data.space, encoder=public_encoder(model.data.space))
    model = replace(model, data=replace(model.data, space=space))
    translator = _local_translator(model)
    repository = Repository.opened(repo, private)
    if embeddings is None:
        embeddings = repository.is_private or is_of_public_data(model)
    model, source, notes = outgoing(model, embeddings=embeddings)
    text = model_card(with_figures(source), repo, model.data.has_pictures)
    for note in notes:
        log.warning("%s", note)
    if source.data.has_pictures and not embeddings:
        log.warning(
            "No embedding of your pictures goes with the model. The upload predicts and explains, "
            "but it cannot be retrained, taught, audited or measured again.",
            extra={"advice": "--embeddings sends what that needs."},
        )

    def replaces(name: str) -> bool:
        return checkpoint.CHECKPOINT.owns(name) or bool(translator and TRANSLATOR.owns(name))

    with tempfile.TemporaryDirectory() as temporary:
        staging = Path(temporary)
        if translator:
            log.info("Its translator is not on the Hub, so it goes too.")
            translator._under(space.encoder).save_pretrained(staging)
            model = replace(model, translator=checkpoint.BESIDE)
        checkpoint.save(model, staging)
        if not model.data.has_pictures:
            _warn_of_history(repository, staging)
        return repository.push(staging, text, replaces, "Upload the model")


def public_encoder(space: EmbeddingSpace) -> str:
    """A name by which another machine finds this encoder."""
    if not is_path(space.encoder):
        return space.encoder
    if space.matches(default := Translator.from_pretrained().space):
        return default.encoder
    raise HybridCBMError(
        f"The encoder is the folder {space.encoder}, which nobody else can load.",
        "Put it on the Hub, and give its id to `hybridcbm train --data MODEL --backbone`.",
    )


def _warn_of_history(repository: Repository, staging: Path) -> None:
    """Warn if an earlier commit has other pictures than the empty file in `staging`."""
    try:
        names = repository.files_in_history()
    except HybridCBMError as error:
        log.warning("Could not check whether earlier commits hold pictures' embeddings. %s", error)
        names = set(repository.files())
    if any(name.startswith("pictures-") and not (staging / name).exists() for name in names):
        log.warning(
            "An earlier commit of %s may hold pictures' embeddings, and they stay in its history, "
            "%s. `huggingface_hub.super_squash_history` removes them.",
            repository.name,
            "for all who may read it" if repository.is_private else "which is public",
        )


def _local_translator(model: Model) -> Translator | None:
    """The model's translator, if it lies in a folder and so must go with it."""
    if model.translator is None or model.translator == BUNDLED or is_hub_id(model.translator):
        return None
    try:
        translator = Translator.from_pretrained(model.translator)
        model.data.space.require(translator.space, model.translator)
    except HybridCBMError as error:
        raise HybridCBMError(
            f"This model's translator must go with it. {error}",
            "Put it back, or train again with `hybridcbm train --data MODEL`.",
        ) from error
    return translator


def model_card(model: Model, repo: str, embeddings: bool) -> str:
    """The model's page on the Hub, with figures measured now. `embeddings` says if those go too."""
    data, dynamic = model.data, len(model.bank.dynamic_indices)
    encoder, results = data.space.encoder, None
    figures = UNTESTED if model.is_untested else NOT_MEASURED
    if accuracy := accuracy_of(model):
        figures, share = " ".join(accuracy.lines), round(accuracy.accuracy / 100, 4)
        pictures = "its own held-out pictures"
        results = [EvalResult("image-classification", "custom", pictures, "accuracy", share)]
    if data.has_pictures and (held_out := held_out_for_accuracy(model)):
        lines = figure_lines(mistakes(held_out) | detailed_figures(held_out))
        figures += "\n" + "".join(f"\n- {line}" for line in lines)
    metadata = ModelCardData(
        library_name="hybridcbm",
        pipeline_tag="image-classification",
        tags=["hybridcbm", "concept-bottleneck", "interpretability"],
        base_model=encoder if is_repo(encoder) and encoder not in SHORT_NAMES else None,
        model_name=repo.partition("/")[2],
        eval_results=results,
    )
    contents = (
        "the embeddings, region features and labels of its pictures, so that it can be retrained"
        if embeddings and data.has_pictures
        else "no embeddings of single pictures, so it cannot be retrained"
    )
    rows = []
    for name, weights in zip(
        data.class_names[:LISTED_IN_A_REPORT], model.head.weights, strict=False
    ):
        best = [model.bank[at] for at in np.argsort(-weights)[:LEADING_REASONS] if weights[at] > 0]
        texts = (f"*{plain(c.text)}*" if c.is_dynamic else plain(c.text) for c in best)
        rows.append((plain(name), "; ".join(texts)))
    return card(
        metadata,
        f"# {plain(repo)}",
        f"A HybridCBM image classifier, which shows its reasons. The frozen encoder "
        f"{plain(encoder)} scores a picture against {len(model.bank) - dynamic} phrases and "
        f"{dynamic} learned concepts, and a linear layer turns the scores into one of "
        f"{len(data.class_names)} classes.",
        f"This repository holds no pictures. It holds {contents}.",
        _USE.format(repo=repo),
        "## Figures",
        figures,
        "## Top concepts",
        f"These are of its first {len(rows)} classes. Learned concepts are in italics.",
        table(("Class", "Largest weights"), rows),
        _LIMITS,
    )
