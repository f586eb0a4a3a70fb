"""The one gate for all that leaves this machine: a push, an export, a Space or a download.

It builds a new model from the fields that are named here, so a new field stays home until someone
lists it. What the user is told comes from what was let through.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import compress, zip_longest
from pathlib import PureWindowsPath
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F

from hybridcbm.encoders.space import tensor, unit
from hybridcbm.language.classes import first_few, spelling
from hybridcbm.method.accuracy import accuracy_of, as_stored, with_figures
from hybridcbm.method.bank import Concept, ConceptBank
from hybridcbm.method.calibration import fit_scope
from hybridcbm.method.data import FEW_PICTURES, SPLITS, TrainingData
from hybridcbm.method.decisions import Answers, Decisions, Relabel, Retired, key_of_words
from hybridcbm.method.fitting import Fitter
from hybridcbm.method.model import batch_size
from hybridcbm.method.pictures import FeatureSet, concatenate
from hybridcbm.method.selection import name_bank
from hybridcbm.method.trained import (
    Fold,
    Model,
    Scope,
    in_every_fit,
    with_one_more,
    without_concepts,
)
from hybridcbm.runtime.sources import is_path
from hybridcbm.store.migrations import EarlierGrid

Record = TypeVar("Record")


class Parcel(NamedTuple):
    """`model` is what may leave. `source` predicts the same, and still has its pictures."""

    model: Model
    source: Model
    notes: list[str]


def outgoing(model: Model, *, embeddings: bool) -> Parcel:
    """What may leave of a model. Only with `embeddings` does it hold anything of one picture."""
    notes = []
    if not (embeddings or is_of_public_data(model)) and model.data.has_pictures:
        if withheld := _concepts_of_one_picture(model):
            notes.append(
                f"{len(withheld)} concepts stay here, since each is nearly one picture: "
                f"{first_few(withheld.texts)}. The weights were fitted again without them, so the "
                "answers may differ from your copy's."
            )
            model = _without_concepts(model, withheld)
        train = model.training_pictures
        group_counts = np.bincount(np.unique([train.labels, train.groups], axis=1)[0])
        if thin := list(compress(model.data.class_names, group_counts < FEW_PICTURES)):
            notes.append(
                f"What the model learnt of {first_few(thin)} rests on very few pictures, so fewer "
                "pictures are flagged as out of scope than by your own copy."
            )
            model = _without_thin_means(model, group_counts)
    sent = _model(model, embeddings)
    sets = [*sent.data.splits.values(), sent.data.others, sent.decisions.examples]
    if count := len({id for pictures in sets if pictures for id in pictures.ids.tolist()}):
        notes.append(f"The embeddings of {count} pictures go with it, and not the pictures.")
    return Parcel(sent, model, notes)


def is_of_public_data(model: Model) -> bool:
    """Whether all its pictures are those of a published data set."""
    return model.data.is_public and model.decisions.examples is None


def _only(record: Record, names: str, **replaced: Any) -> Record:
    """A record with the fields that are named or replaced, and the defaults of all others."""
    return type(record)(**{name: getattr(record, name) for name in names.split()}, **replaced)


def _model(model: Model, embeddings: bool) -> Model:
    """The model with only the fields that may leave, and only the words that it shows."""
    data = _data(model.data)
    sent = _only(
        model,
        "config head layout scope normalises review_below",
        data=data,
        bank=_bank(model.bank),
        translator=model.translator and _without_folders(model.translator),
    )
    if embeddings:
        return _with_embeddings(sent, model)
    # Of the user's decisions, only what predicting needs.
    no_answers, blank = Answers.of({}), data.splits["train"]
    lessons, repairs = model.decisions.lessons, model.decisions.repairs
    decisions = Decisions(
        lessons=tuple(_only(own, "id text name_vector", answers=no_answers) for own in lessons),
        repairs=tuple(_only(own, "id ignored", description="", pictures=blank) for own in repairs),
    )
    return replace(sent, decisions=decisions, measured=as_stored(accuracy_of(model)))


def _data(data: TrainingData) -> TrainingData:
    """The data without pictures and candidates. A class's code goes only if it spells its name."""
    labels, codes = data.labels, []
    for code, name, label in zip_longest(data.class_codes, data.class_names, labels):
        codes.append(code if spelling(code) == spelling(name) else name)
        if isinstance(label, str) and spelling(label) != spelling(name):
            labels = ()
    codes = list(map(str, labels)) or codes
    # The app's ids spell no word.
    ids = (
        id if re.fullmatch("class-[0-9a-f]+", id) else code
        for id, code in zip(data.class_ids, codes, strict=True)
    )
    no_phrases = data.candidates.take([])
    return _only(
        data,
        "class_names class_vectors blanks reference projection is_of_thumbnails is_public "
        "is_multi_label",
        space=replace(data.space, encoder=_without_folders(data.space.encoder)),
        class_codes=tuple(codes),
        class_ids=tuple(ids),
        labels=labels,
        splits=dict.fromkeys(SPLITS, FeatureSet(data.class_vectors[:0], np.zeros(0, int))),
        candidates=no_phrases,
        proposals=no_phrases,
    )


def _with_embeddings(sent: Model, model: Model) -> Model:
    """`sent`, with what it needs of `model` to be fitted again."""
    data = model.data
    hidden = {key_of_words(text) for text, _ in model.decisions.retired}
    hidden -= set(map(key_of_words, model.bank.names.texts))
    candidates, proposals = (
        phrases.less([text for text in phrases.texts if key_of_words(text) in hidden])
        for phrases in (data.candidates, data.proposals)
    )
    sent_data = replace(
        sent.data,
        splits={name: _pictures(split) for name, split in data.splits.items()},
        others=data.others and _pictures(data.others),
        candidates=candidates,
        proposals=proposals,
        doubtful=tuple(text for text in data.doubtful if text in candidates.texts),
        suggested=data.suggested,
        group_by=data.group_by,
        left_behind=data.left_behind,
    )
    # A fold's concepts are never shown, and may still go by words that the user replaced.
    folds = tuple(
        Fold(held_out, fit._replace(bank=_bank(fit.bank, text="", other_names=())))
        for held_out, fit in model.folds
    )
    ids = dict(zip(data.class_ids, sent_data.class_ids, strict=True))
    return replace(
        sent,
        data=sent_data,
        decisions=_decisions(model.decisions, ids),
        folds=folds,
        measured=with_figures(model).measured,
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


def _bank(bank: ConceptBank, **replaced: Any) -> ConceptBank:
    entries = tuple(_concept(replace(concept, **replaced)) for concept in bank.entries)
    return _only(bank, "vectors name_vectors probes", entries=entries)


def _decisions(decisions: Decisions, new_ids: Mapping[str, str]) -> Decisions:
    """The decisions with their classes' new ids, and with digests for words that are not shown."""

    def ids(old: Iterable[str]) -> tuple[str, ...]:
        return tuple(new_ids[id] for id in old if id in new_ids)

    return _only(
        decisions,
        "dismissed",
        kept=tuple(
            _only(
                kept,
                "vector name_vector probe",
                concept=_concept(kept.concept),
                class_ids=ids(kept.class_ids),
            )
            for kept in decisions.kept
        ),
        removals=tuple(
            _only(
                removal,
                "concept_id probe",
                text=key_of_words(removal.text),
                class_ids=ids(removal.class_ids),
            )
            for removal in decisions.removals
        ),
        lessons=tuple(
            _only(
                lesson,
                "id text name_vector answers starts_from",
                family=lesson.family and key_of_words(lesson.family),
            )
            for lesson in decisions.lessons
        ),
        examples=decisions.examples and _pictures(decisions.examples),
        relabels={
            id: Relabel(*ids(pair)) for id, pair in decisions.relabels.items() if ids(pair)[1:]
        },
        repairs=tuple(
            _only(repair, "id ignored", description="", pictures=_pictures(repair.pictures))
            for repair in decisions.repairs
        ),
        retired=tuple(
            Retired(key_of_words(text), among and ids(among)) for text, among in decisions.retired
        ),
    )


def _without_folders(source: str) -> str:
    return PureWindowsPath(source).name if is_path(source) else source


def _concepts_of_one_picture(model: Model) -> ConceptBank:
    """The concepts whose probe is nearly one picture's embedding, or one of its regions."""
    layout, origins = model.layout, [concept.origin for concept in model.bank.entries]
    bank = model.bank.take(np.flatnonzero(~np.isin(origins, ["phrase", "grounded"])))
    sets = [model.training_pictures, model.data.others, model.decisions.examples]
    pictures = concatenate(list(filter(None, sets)))
    pictures = pictures.take(np.unique(pictures.groups, return_index=True)[1])
    sample = pictures.sample(2000 if pictures.patches is None else 12)
    centre = layout.regions(sample).mean((0, 1))
    probes, nearest = tensor(bank.probes), torch.zeros(FEW_PICTURES, len(bank))
    if isinstance(layout, EarlierGrid):  # Its concepts of the whole picture.
        looks = probes[:, layout.width + 1 :] @ tensor(layout.looks)
        whole = tensor(pictures.vectors)
        nearest = torch.cat([nearest, F.normalize(whole - whole.mean(0)) @ F.normalize(looks).T])
    for batch in pictures.batches(batch_size(pictures, max(len(bank), layout.width))):
        regions = F.normalize((layout.regions(batch) - centre)[..., layout.learnt], dim=2)
        cosines = (regions @ F.normalize(probes[:, layout.learnt]).T).abs().amax(1)
        nearest = torch.cat([nearest, cosines]).topk(FEW_PICTURES, dim=0).values
    # A probe gives a picture away from this cosine up, unless several others are nearly as close.
    is_alone = (nearest[0] > 0.9) & (3 * (1 - nearest[0]) < 1 - nearest[-1])
    return bank.take(np.flatnonzero(is_alone))


def _without_concepts(model: Model, withheld: ConceptBank) -> Model:
    """The model with new weights, and with its name for each class that loses a concept."""
    fitter, ids = Fitter(), set(withheld.ids)
    model = fitter.editable(in_every_fit(model, partial(without_concepts, ids=ids)))
    names = name_bank(fitter.problem(model), sorted(set().union(*withheld.names.classes)))
    few = model.training_pictures.sample(12)  # Their mean scores last only until the refit.
    for index, id in enumerate(names.ids):
        if id not in model.bank.ids:
            model = in_every_fit(model, partial(with_one_more, new=names.take([index]), train=few))
    lessons = tuple(lesson for lesson in model.decisions.lessons if lesson.id not in ids)
    return fitter.refit_head(replace(model, decisions=replace(model.decisions, lessons=lessons)))


def _without_thin_means(model: Model, group_counts: np.ndarray) -> Model:
    """The model without any mean of so few pictures that it would show each one.

    Such classes are pooled for the scope, and their concepts mean their names.
    """
    data, bank, train = model.data, model.bank, model.training_pictures
    is_thin, vectors = group_counts < FEW_PICTURES, bank.vectors.copy()
    for index in bank.dynamic_indices:
        if is_thin[label := bank[index].classes[0]]:
            name = bank.name_vectors[index]
            vectors[index] = unit(name if name.any() else data.class_vectors[label])
    # With no mean that is safe, only a blank picture is unlike every class.
    scope = Scope(unit(data.class_vectors), -1.0, None, np.zeros(data.space.width, np.float32))
    if group_counts.sum() >= FEW_PICTURES:
        # If the thin classes have too few pictures between them, all classes share one mean.
        is_pooled = is_thin | (group_counts[is_thin].sum() < FEW_PICTURES)
        labels = np.where(is_pooled[train.labels], is_pooled.argmax(), train.labels)
        scope = fit_scope(replace(train, labels=labels), data, model.decisions.ignored("whole"))
    elif data.reference and len(data.reference.photos) == 1:
        data = replace(data, reference=None)  # An earlier format's, made from its own pictures.
    scope = replace(scope, least_evidence=model.scope.least_evidence if model.scope else None)
    return replace(model, data=data, bank=replace(bank, vectors=vectors), scope=scope)
