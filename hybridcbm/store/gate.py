"""The one gate for all that leaves this machine: a push, an export, a Space or a download.

It builds a new model from the fields that are named here, so a new field stays home until someone
lists it. What the user is told comes from what was let through.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PureWindowsPath
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F

from hybridcbm.budgets import A_GLANCE, SAMPLE
from hybridcbm.encoders.space import Phrases, tensor, unit
from hybridcbm.language.classes import some, spelling
from hybridcbm.method.accuracy import accuracy_of, as_stored, with_figures
from hybridcbm.method.bank import Concept, ConceptBank
from hybridcbm.method.data import FEW_PICTURES
from hybridcbm.method.decisions import Decisions, Relabel, Retired, key_of_words
from hybridcbm.method.fitting import Fitter
from hybridcbm.method.folds import in_every_fit, with_one_more, without_concepts
from hybridcbm.method.model import batch_size
from hybridcbm.method.pictures import FeatureSet, joined
from hybridcbm.method.scope import Scope, fit_scope
from hybridcbm.method.selection import name_bank
from hybridcbm.method.trained import Fold, Model
from hybridcbm.runtime.sources import is_path
from hybridcbm.store.earlier_grid import EarlierGrid

Record = TypeVar("Record")
# A vector gives a picture away from this cosine up, unless several others are nearly as close.
_ONE_PICTURES = 0.9
# These come from the app, and spell no word.
_MEANINGLESS_ID = re.compile(r"class-[0-9a-f]+")


class Parcel(NamedTuple):
    """`model` is what may leave. `source` predicts the same, and still has its pictures."""

    model: Model
    source: Model
    notes: list[str]


def outgoing(model: Model, *, embeddings: bool) -> Parcel:
    """What may leave of a model. Only with `embeddings` does it hold anything of one picture."""
    notes = []
    if not (embeddings or is_of_public_data(model)) and model.data.has_pictures:
        if withheld := _of_single_pictures(model):
            texts = some([model.bank[index].text for index in withheld])
            model = _without(model, withheld)
            notes.append(
                f"{len(withheld)} concepts stay here, since each is nearly one picture: {texts}. "
                "The weights were fitted again without them, so the answers may differ from your "
                "copy's."
            )
        if thin := [model.data.class_names[k] for k in np.flatnonzero(_is_thin(model))]:
            model = _without_thin_means(model)
            notes.append(
                f"What the model learnt of {some(thin)} rests on very few pictures, so fewer "
                "pictures are flagged as out of scope than by your own copy."
            )
    sent = _listed(model, embeddings)
    sets = [*sent.data.splits.values(), sent.data.others, sent.decisions.examples]
    if count := len({id for each in sets if each for id in each.ids.tolist()}):
        notes.append(f"The embeddings of {count} pictures go with it, and not the pictures.")
    return Parcel(sent, model, notes)


def is_of_public_data(model: Model) -> bool:
    """Whether all its pictures are those of a published data set."""
    return model.data.is_public and model.decisions.examples is None


def _only(record: Record, names: str, **replaced: Any) -> Record:
    """A record with the fields that are named or replaced, and the defaults of all others."""
    return type(record)(**{name: getattr(record, name) for name in names.split()}, **replaced)


def _listed(model: Model, embeddings: bool) -> Model:
    """The model, with only the fields that may leave, and only the words that it shows."""
    data, nothing = model.data, model.data.candidates.take([])
    shown = [spelling(name) for name in data.class_names]
    labels = data.labels
    if any(
        isinstance(label, str) and spelling(label) != name
        for label, name in zip(labels, shown, strict=False)
    ):
        labels = ()
    pairs = zip(data.class_codes, data.class_names, strict=True)
    codes = [code if spelling(code) == spelling(name) else name for code, name in pairs]
    codes = list(map(str, labels)) or codes
    pairs = zip(data.class_ids, codes, strict=True)
    ids = {id: id if _MEANINGLESS_ID.fullmatch(id) else code for id, code in pairs}
    retired = {key_of_words(each.text) for each in model.decisions.retired}
    in_use = {key_of_words(each.phrase) for each in model.bank.entries}

    def phrases(own: Phrases) -> Phrases:
        return (
            own.less([text for text in own.texts if key_of_words(text) in retired - in_use])
            if embeddings
            else nothing
        )

    candidates, blank = (
        phrases(data.candidates),
        FeatureSet(data.class_vectors[:0], np.zeros(0, int)),
    )
    sent = _only(
        data,
        "class_names class_vectors blanks reference projection is_of_thumbnails is_public",
        space=replace(data.space, encoder=_shortened(data.space.encoder)),
        is_multi_label=data.is_multi_label,
        class_codes=tuple(codes),
        class_ids=tuple(ids.values()),
        labels=labels,
        splits={name: _pictures(own) if embeddings else blank for name, own in data.splits.items()},
        others=_pictures(data.others) if embeddings and data.others else None,
        candidates=candidates,
        proposals=phrases(data.proposals),
        doubtful=tuple(text for text in data.doubtful if text in candidates.texts),
        suggested=data.suggested if embeddings else (),
        group_by=data.group_by if embeddings else None,
    )
    folds = (
        Fold(held_out, fit._replace(bank=_bank(fit.bank, True))) for held_out, fit in model.folds
    )
    return _only(
        model,
        "config head layout scope normalises review_below",
        data=sent,
        bank=_bank(model.bank, False),
        translator=model.translator and _shortened(model.translator),
        decisions=_decisions(model.decisions, ids, blank if not embeddings else None),
        folds=tuple(folds) if embeddings else (),
        measured=with_figures(model).measured if embeddings else as_stored(accuracy_of(model)),
    )


def _pictures(pictures: FeatureSet) -> FeatureSet:
    return _only(
        pictures, "vectors labels ids groups tags sketches patches blocks detail guessed targets"
    )


def _concept(concept: Concept) -> Concept:
    return _only(
        concept,
        "text classes origin fidelity fidelity_split edit id likeness reach levels calibration",
        other_names=() if concept.edit else concept.other_names,
    )


def _bank(bank: ConceptBank, is_a_folds: bool) -> ConceptBank:
    """A fold's concepts are never shown, and may still go by words that the user replaced."""
    entries = (
        _concept(replace(e, text="", other_names=()) if is_a_folds else e) for e in bank.entries
    )
    return _only(bank, "vectors name_vectors probes", entries=tuple(entries))


def _decisions(decisions: Decisions, ids: Mapping[str, str], blank: FeatureSet | None) -> Decisions:
    """With a `blank` for its pictures, only what predicting needs. Words become their digests."""

    def renamed(class_ids: Iterable[str]) -> tuple[str, ...]:
        return tuple(ids[id] for id in class_ids if id in ids)

    repairs = tuple(
        _only(
            each,
            "id ignored",
            description="",
            pictures=_pictures(each.pictures) if blank is None else blank,
        )
        for each in decisions.repairs
    )
    if blank is not None:
        lessons = (_only(each, "id text name_vector", answers={}) for each in decisions.lessons)
        return Decisions(lessons=tuple(lessons), repairs=repairs)
    return Decisions(
        kept=tuple(
            _only(
                each,
                "vector name_vector probe",
                concept=_concept(each.concept),
                class_ids=renamed(each.class_ids),
            )
            for each in decisions.kept
        ),
        removals=tuple(
            _only(
                each,
                "concept_id probe",
                text=key_of_words(each.text),
                class_ids=renamed(each.class_ids),
            )
            for each in decisions.removals
        ),
        lessons=tuple(
            _only(
                each,
                "id text name_vector answers starts_from",
                family=each.family and key_of_words(each.family),
            )
            for each in decisions.lessons
        ),
        examples=decisions.examples and _pictures(decisions.examples),
        relabels={
            id: Relabel(*renamed(own))
            for id, own in decisions.relabels.items()
            if len(renamed(own)) == 2
        },
        repairs=repairs,
        dismissed=decisions.dismissed,
        retired=tuple(
            Retired(key_of_words(text), among and renamed(among))
            for text, among in decisions.retired
        ),
    )


def _shortened(source: str) -> str:
    return PureWindowsPath(source).name if is_path(source) else source


def _of_single_pictures(model: Model) -> list[int]:
    """The concepts whose probe is nearly one picture's embedding, or one of its regions."""
    bank, layout = model.bank, model.layout
    rows = [at for at, each in enumerate(bank.entries) if each.origin not in ("phrase", "grounded")]
    sets = [model.training_pictures, model.data.others, model.decisions.examples]
    pictures = joined([each for each in sets if each])
    pictures = pictures.take(np.unique(pictures.groups, return_index=True)[1])
    centre = layout.regions(pictures.sample(SAMPLE if pictures.patches is None else A_GLANCE)).mean(
        (0, 1)
    )
    probes, nearest = tensor(bank.probes[rows]), torch.zeros(FEW_PICTURES, len(rows))
    if isinstance(layout, EarlierGrid):  # Its concepts of the whole picture.
        looks = probes[:, layout.width + 1 :] @ tensor(layout.looks)
        whole = F.normalize(tensor(pictures.vectors - pictures.vectors.mean(0, dtype=np.float32)))
        nearest = torch.cat([nearest, whole @ F.normalize(looks).T])
    for batch in pictures.batches(batch_size(pictures, max(len(rows), layout.width))):
        regions = F.normalize((layout.regions(batch) - centre)[..., layout.learnt], dim=2)
        cosines = (regions @ F.normalize(probes[:, layout.learnt]).T).abs().amax(1)
        nearest = torch.cat([nearest, cosines]).topk(FEW_PICTURES, dim=0).values
    is_alone = (nearest[0] > _ONE_PICTURES) & (3 * (1 - nearest[0]) < 1 - nearest[-1])
    return [rows[at] for at in np.flatnonzero(is_alone)]


def _without(model: Model, indices: Sequence[int]) -> Model:
    """The model with new weights, and with its name for each class that loses a concept."""
    fitter, ids = Fitter(), {model.bank[index].id for index in indices}
    losers = {label for index in indices for label in model.bank[index].classes}
    model = fitter.editable(in_every_fit(model, lambda fit: without_concepts(fit, ids)))
    names = name_bank(fitter.problem(model), sorted(losers))
    for index, id in enumerate(names.ids):
        if id not in model.bank.ids:
            few = model.training_pictures.sample(A_GLANCE)
            model = in_every_fit(model, partial(with_one_more, new=names.take([index]), train=few))
    decisions = model.decisions
    lessons = tuple(each for each in decisions.lessons if each.id not in ids)
    return fitter.refit_head(replace(model, decisions=replace(decisions, lessons=lessons)))


def _distinct_pictures(model: Model) -> np.ndarray:
    """For each class, its number of groups."""
    train = model.training_pictures
    return np.bincount(np.unique(np.stack([train.labels, train.groups]), axis=1)[0])


def _is_thin(model: Model) -> np.ndarray:
    """For each class, whether its pictures are so few that their mean would show each one."""
    return _distinct_pictures(model) < FEW_PICTURES


def _without_thin_means(model: Model) -> Model:
    """Classes with few pictures are pooled for the scope, and their concepts mean their names."""
    data, bank, counts, is_thin = model.data, model.bank, _distinct_pictures(model), _is_thin(model)
    vectors = bank.vectors.copy()
    for index in bank.dynamic_indices:
        if is_thin[label := bank[index].classes[0]]:
            name = bank.name_vectors[index]
            vectors[index] = unit(name if name.any() else data.class_vectors[label])
    # With no mean that is safe, only a blank picture is unlike every class.
    scope = Scope(unit(data.class_vectors), -1.0, None, np.zeros(data.space.width, np.float32))
    if counts.sum() >= FEW_PICTURES:
        # If the thin classes have too few pictures between them, all classes share one mean.
        is_pooled = is_thin | (counts[is_thin].sum() < FEW_PICTURES)
        train = model.training_pictures
        labels = np.where(is_pooled[train.labels], is_pooled.argmax(), train.labels)
        scope = fit_scope(replace(train, labels=labels), data, model.decisions.ignored("whole"))
    elif data.reference is not None and len(data.reference.photos) == 1:
        data = replace(data, reference=None)  # An earlier format's, made from its own pictures.
    scope = replace(scope, least_evidence=model.scope.least_evidence if model.scope else None)
    return replace(model, data=data, bank=replace(bank, vectors=vectors), scope=scope)
