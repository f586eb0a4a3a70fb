"""Renaming, removing, adding and grounding concepts. Each gives a new model, and fits nothing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.model.bank import Concept, ConceptBank
from hybridcbm.model.data import Phrases
from hybridcbm.model.fidelity import with_fidelity
from hybridcbm.model.space import unit
from hybridcbm.model.trained import Head, Model

LONGEST_PHRASE = 200
_NEARLY_AS_SHOWN = 0.8


def tidy_phrase(text: str) -> str:
    phrase = " ".join(text.split())
    if not 0 < len(phrase) <= LONGEST_PHRASE:
        raise HybridCBMError(f"A phrase needs 1 to {LONGEST_PHRASE} characters, not {len(phrase)}.")
    return phrase


def renamed(model: Model, index: int, text: str, embedding: np.ndarray | None) -> Model:
    """No prediction changes. With the name's `embedding`, its fidelity is measured anew."""
    entries, name_vectors = list(model.bank.entries), model.bank.name_vectors.copy()
    old = replace(entries[index], fidelity=None, fidelity_split=None)
    entries[index] = replace(
        old, text=text, edit="renamed", former_text=old.former_text or old.text
    )
    bank = replace(model.bank, entries=tuple(entries), name_vectors=name_vectors)
    if embedding is not None:
        name_vectors[index] = embedding
        if model.data.has_pictures:
            bank = with_fidelity(bank, model.data, [index])
    return replace(model, bank=bank)


def without(model: Model, indices: Sequence[int]) -> Model:
    """Their evidence is gone at once, and later fits do not bring their phrases back."""
    bank, head, data = model.bank, model.head, model.data
    kept = np.setdiff1d(np.arange(len(bank)), indices)
    if len(kept) == 0:
        raise HybridCBMError("A model needs at least one concept.")
    entries = tuple(bank[index] for index in kept.tolist())
    texts = (text for index in indices for text in (bank[index].text, bank[index].former_text))
    banned = tuple(dict.fromkeys([*data.banned, *filter(None, texts)]))
    return replace(
        model,
        data=replace(data, banned=banned),
        bank=ConceptBank(entries, bank.vectors[kept], bank.name_vectors[kept]),
        head=Head(head.weights[:, kept], head.bias, head.score_means[kept]),
    )


def with_phrase(model: Model, text: str, embedding: np.ndarray, labels: Sequence[int]) -> Model:
    """A static concept, with no weight until the head is refitted.

    With no `labels`, it is for the classes that show it most.
    """
    bank, data = model.bank, model.data
    data.require_pictures("a new concept needs them to get a weight")
    if any(
        not each.is_dynamic and each.text.casefold() == text.casefold() for each in bank.entries
    ):
        raise HybridCBMError(f"The model has the static concept {text!r} already.")
    vector, train = unit(embedding), model.training_pictures
    scores = train.vectors @ vector
    if not labels:
        lift = np.bincount(train.labels, scores) / np.bincount(train.labels) - scores.mean()
        labels = np.flatnonzero(lift >= _NEARLY_AS_SHOWN * lift.max()).tolist()
    concept = Concept(text, tuple(labels), edit="added")
    own = Phrases((text,), embedding[None], (concept.classes,))
    banned = tuple(each for each in data.banned if each.casefold() != text.casefold())
    data = replace(data, candidates=data.candidates.less([text]).plus(own), banned=banned)
    return _inserted(replace(model, data=data), concept, vector, embedding)


def with_edits_of(old: Model, new: Model) -> tuple[Model, bool]:
    """Carry added and renamed concepts into a new fit. Also says whether any needs a weight.

    A renamed dynamic concept is left behind only if the new model is to have none of that kind.
    """
    needs_weights = False
    for index, concept in enumerate(old.bank.entries):
        if concept.edit is None or (concept.is_dynamic and not new.config.dynamic_per_class):
            continue
        wanted, name = concept.former_text or concept.text, old.bank.name_vectors[index]
        twins = (
            at
            for at, each in enumerate(new.bank.entries)
            if (each.phrase, each.edit) == (wanted, None) and {*each.classes} & {*concept.classes}
        )
        if (at := next(twins, None)) is None:
            new, needs_weights = _inserted(new, concept, old.bank.vectors[index], name), True
        elif concept.edit == "renamed":
            new = renamed(new, at, concept.text, None if concept.fidelity is None else name)
        elif not new.bank[at].is_dynamic:
            entries = (*new.bank.entries[:at], concept, *new.bank.entries[at + 1 :])
            new = replace(new, bank=replace(new.bank, entries=entries))
    return new, needs_weights


def _inserted(model: Model, concept: Concept, vector: np.ndarray, name: np.ndarray) -> Model:
    """Last of its kind, with no weight."""
    bank, head = model.bank, model.head
    at = len(bank) if concept.is_dynamic else int((~bank.is_dynamic).sum())
    vector = unit(model.data.repairs.blind(vector)) if model.data.repairs else vector
    mean = (model.training_pictures.vectors @ vector).mean()
    return replace(
        model,
        bank=ConceptBank(
            (*bank.entries[:at], concept, *bank.entries[at:]),
            np.insert(bank.vectors, at, vector, 0),
            np.insert(bank.name_vectors, at, name, 0),
        ),
        head=Head(
            np.insert(head.weights, at, 0, 1), head.bias, np.insert(head.score_means, at, mean)
        ),
    )


def grounded(bank: ConceptBank) -> ConceptBank:
    """Each vector becomes its name's embedding. So does that of a renamed static concept."""
    if unread := [c.text for c in bank.entries if c.edit == "renamed" and c.fidelity is None]:
        raise HybridCBMError(f"The name {unread[0]!r} was never embedded. Rename it again.")

    def as_its_phrase(concept: Concept) -> Concept:
        if concept.is_dynamic:
            return replace(
                concept, text=concept.phrase, origin="grounded", other_names=(), edit=None
            )
        if concept.edit == "renamed":
            return replace(concept, edit=None, fidelity=None, fidelity_split=None)
        return concept

    entries = tuple(map(as_its_phrase, bank.entries))
    return ConceptBank(entries, unit(bank.name_vectors), bank.name_vectors)


def blinded(model: Model) -> Model:
    """Take the ignored directions out of the concepts, as they were taken out of the pictures."""
    if model.data.repairs is None:
        return model
    vectors, head = model.data.repairs.blind(model.bank.vectors), model.head
    lengths = np.linalg.norm(vectors, axis=1).clip(min=1e-6)
    bank = replace(model.bank, vectors=vectors / lengths[:, None])
    return replace(
        model, bank=bank, head=Head(head.weights * lengths, head.bias, head.score_means / lengths)
    )
