"""How a dynamic concept gets its name: the translator proposes, and the concept's regions choose.

A concept is shown by its best region in each of the pictures that show it most. A good name is
near those regions in the space of text, in nearly all of them, and nearer than it is to the rest
of their pictures. A name that is still in doubt is shown as a likeness: "like broken thread".

The names to choose from are the class's candidates and, if there is a translator, the phrases that
it remembers. A fit then asks the translator for `written_names`, keeps those as `data.proposals`,
and calls `name_concepts` again.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases, directions, tensor, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language import vocabulary
from hybridcbm.language.classes import words
from hybridcbm.language.translator.decoder import LINKS, joints
from hybridcbm.language.translator.model import Translator
from hybridcbm.method.bank import LIKE, ConceptBank, Origin, concatenate_banks
from hybridcbm.method.discovery import learned_by_class
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.presence import PLAUSIBLE, PresenceCheck, length_discount
from hybridcbm.method.problem import Problem
from hybridcbm.method.selection import TWIN, phrase_bank, restates_class


@torch.no_grad()
def name_concepts(
    problem: Problem, bank: ConceptBank, translator: Translator | None, origin: Origin
) -> ConceptBank:
    """The bank, with each learned concept's name and its vector in the space of text.

    A name that the user gave stays, no two of a class have the same words, and none only restates
    the class.
    """
    data, variant = problem.data, (translator and translator._source, problem.data.proposals.texts)
    pool, meanings, is_open = problem.once("names", lambda: _pool(problem, translator), variant)
    entries = list(bank.entries)
    vectors, name_vectors = bank.vectors.copy(), bank.name_vectors.copy()
    texts, of_class = np.array(pool.texts, object), bank.names.membership(problem.class_count)
    users_own = set(data.without_suggestions().candidates.texts)
    for label, own in learned_by_class(bank).items():
        rows = np.flatnonzero(is_open[label])
        rows = rows[problem.allows(label, texts[rows])]
        names, costs = meanings[rows], _costs(texts[rows], users_own)
        taken = [bank[other].phrase for other in set(np.flatnonzero(of_class[label])) - set(own)]
        pictures = problem.pictures_of(label)
        regions = problem.regions(pictures)
        views = _best_regions(problem, pictures, regions, bank.probes[own])
        for index, (shown, around) in zip(own, views, strict=True):
            probe = bank.probes[index]
            vectors[index] = (
                unit(shown.mean(0).cpu().numpy()) if problem.layout.has_places else probe
            )
            if len(rows) == 0:
                text = f"mark {own.index(index) + 1} of {data.class_names[label]}"
                entries[index] = replace(bank[index], text=text)
                continue
            order = (costs - _merits(shown, around, names).cpu()).argsort()
            best = pool.take(_first_untaken(rows[order.numpy()], texts, taken))
            fidelity = _fidelity(problem, regions, probe, best.vectors[0])
            is_loose = fidelity < (problem.config.min_fidelity or -1)
            is_doubtful = is_loose or not _is_plausible(problem, shown, best.take([0]))
            entries[index] = replace(
                bank[index],
                text=LIKE * is_doubtful + best.texts[0],
                likeness=is_doubtful,
                other_names=best.texts[1:],
                origin=origin if translator else "nearest candidate",
                fidelity=fidelity,
                fidelity_split="train",
            )
            name_vectors[index] = best.vectors[0]
            taken.append(best.texts[0])
    return ConceptBank(tuple(entries), vectors, name_vectors, bank.probes)


def _pool(problem: Problem, translator: Translator | None) -> tuple[Phrases, Tensor, np.ndarray]:
    """The possible names, their directions, and a mask of those that each class may use.

    A class gets its own candidates, their twins, plain words, and the phrases on its subject, so
    that a rose's petals are no "folded ears". With no translator, only candidates can be names.
    """
    data, pool = problem.data, problem.data.candidates
    if translator:
        for more in (translator._memory, vocabulary.names(data.space), data.proposals):
            pool = pool.plus(more) if more else pool
    meanings = directions(pool.vectors, data.reference).to(problem.device)
    texts = pd.Index(pool.texts)
    topics = {topic: texts.isin(own) for topic, own in vocabulary.names_by_topic().items()}
    has_no_topic = ~np.any(list(topics.values()), 0) & ~texts.isin(data.candidates.texts)
    is_plain = topics.pop(vocabulary.PLAIN)
    subjects = [np.flatnonzero(is_on_it) for is_on_it in topics.values() if is_on_it.any()]
    nouns = pd.Index(["".join(words(text)[-1:]) for text in pool.texts])

    is_open = np.pad(data.class_candidates, ((0, 0), (0, len(pool) - len(data.candidates))))
    is_open &= ~texts.isin(data.doubtful)
    for label, allowed in enumerate(is_open):
        own = np.flatnonzero(allowed)[:200]
        nearness = (meanings[own] @ meanings.T).cpu().numpy()
        allowed |= is_plain | (has_no_topic & (nearness > TWIN).any(0))
        # A subject is the class's if a fifth of its candidates are nearest to that one's phrases.
        # Plain words suit any subject, so they have no say.
        if subjects and len(voters := nearness[~is_plain[own]]):
            votes = np.argmax([voters[:, rows].max(1) for rows in subjects], 0)
            for subject in np.flatnonzero(np.bincount(votes) / len(votes) >= 0.2):
                allowed[subjects[subject]] = True
        allowed |= not allowed.any()
        says_the_class = nouns.isin(words(data.class_names[label]))
        is_a_part = (
            allowed & ~says_the_class & ~restates_class(problem, label, meanings).cpu().numpy()
        )
        if is_a_part.any():
            is_open[label] = is_a_part
    return pool, meanings, is_open


def _best_regions(
    problem: Problem, pictures: FeatureSet, regions: Tensor, probes: np.ndarray
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each probe, the meanings of its best regions, and of what surrounds each of them."""
    layout, (matches, places) = problem.layout, (regions @ tensor(probes, regions).T).max(1)
    at_best, whole = layout.meanings(pictures, places), layout.meanings(pictures)[:, 0]
    if not layout.has_places:  # What sets these pictures apart is then all there is.
        whole = whole.mean(0).expand_as(whole)
    count = min(12, math.ceil(len(pictures) * 2 / 3))
    for index, rows in enumerate(matches.topk(count, dim=0).indices.T):
        # Mostly the class's other parts stand for the rest, so that a lion's eyes are no "mane".
        yield at_best[rows, index], torch.lerp(whole[rows], at_best[rows].mean(1), 0.6)


def _merits(shown: Tensor, around: Tensor, names: Tensor) -> Tensor:
    """A merit for each name, for being near the regions, most of them, and not their pictures."""
    near, quartile = shown @ names.T, math.ceil(len(shown) / 4)
    in_most = near.kthvalue(quartile, 0).values
    stands_out = (near - around @ names.T).kthvalue(quartile, 0).values
    measures = torch.stack([near.mean(0), in_most, stands_out], 1)
    standard = (measures - measures.mean(0)) / measures.std(0, correction=0).clamp(min=1e-6)
    return standard @ standard.new_tensor([1, 1, 1.25])


def _costs(texts: np.ndarray, users_own: set[str]) -> Tensor:
    """How unlikely each name is before any picture is seen. The user's own cost half.

    The encoder rewards a long phrase that is nearly right, and most false names have one false
    word. So each word costs 1, and one that few phrases use costs up to 3 more.
    """
    split = [re.split(r"[\s-]+", text) for text in texts]
    uses = Counter(chain(*map(set, split)))
    costs = [sum(1 + 3 / uses[word] ** 0.5 for word in own) for own in split]
    return torch.tensor(costs) / torch.tensor([1 + (text in users_own) for text in texts])


def _first_untaken(order: np.ndarray, texts: np.ndarray, taken: Sequence[str]) -> list[int]:
    """The first three rows whose words are not those of a taken name, nor part of them."""
    used = [set(words(text)) for text in taken]

    def is_free(row: int) -> bool:
        own = set(words(texts[row]))
        return not any(own <= other or other <= own for other in used)

    unused = (row for row in order if texts[row] not in taken)
    return list(islice(filter(is_free, order), 3)) or [next(unused, order[0])]


def _is_plausible(problem: Problem, shown: Tensor, name: Phrases) -> bool:
    """Whether the name may well be seen in a usual one of these regions."""
    if (reference := problem.data.reference) is None:
        return False
    check = PresenceCheck(reference, name.vectors).to(shown.device)
    chance = check.chances(check.margins(shown), problem.layout.has_places).median()
    return bool(chance.cpu() * length_discount(name.texts) >= PLAUSIBLE)


def _fidelity(problem: Problem, regions: Tensor, probe: np.ndarray, name: np.ndarray) -> float:
    """The correlation of the name's matches with the concept's: over places, or else pictures."""
    layout = problem.layout
    if not layout.has_places:
        regions = problem.once("sample", lambda: problem.regions(problem.sample.even_sample(200)))
    probes = torch.stack([tensor(probe), layout.probes_of(name[None])[0]], 1)
    maps = regions @ probes.to(regions.device)
    maps = (maps - maps.mean(int(layout.has_places), keepdim=True)).flatten(0, 1)
    return round(float(F.cosine_similarity(maps[:, 0], maps[:, 1], dim=0)), 4)


def fidelity_of(problem: Problem, bank: ConceptBank, index: int) -> float | None:
    """How closely the concept's present name follows it."""
    if not bank[index].classes:
        return None
    regions = problem.regions(problem.pictures_of(bank[index].classes[0]))
    probe = bank.probes[index, : problem.layout.width]
    return _fidelity(problem, regions, probe, bank.name_vectors[index])


def written_names(bank: ConceptBank, translator: Translator, embedder: Embedder) -> Phrases:
    """What the translator's decoder calls the learned concepts, embedded so that they compete."""

    def write() -> list[str]:
        known, learned = (
            set(translator._memory.texts),
            list(chain(*learned_by_class(bank).values())),
        )
        written = dict.fromkeys(chain(*translator.propose(bank.vectors[learned], 2)))
        return [text for text in written if text not in known and _reads_well(text, translator)]

    texts = embedder.processes.on_main(write)  # All must share out one and the same list.
    return Phrases.open_to_all(texts, embedder.phrases(texts, "Checking names"))


def _reads_well(text: str, translator: Translator) -> bool:
    """Whether each joint occurs in the corpus. This weeds out "car of parking" and "tail bill"."""
    parts = text.replace("-", " ").split()
    content = words(" ".join(part for part in parts if part not in LINKS))
    if not content or len(set(content)) < len(content) or parts[0] in LINKS:
        return False
    return bool(np.isin(joints(text), translator._phrasing.joints).all())


def ground(problem: Problem, bank: ConceptBank, models_own: ConceptBank) -> ConceptBank:
    """The bank, with each concept replaced by its name. One with no guess at a name goes.

    A fold's concept takes any name that the user gave to its counterpart in `models_own`.
    """
    renamed = {c.id: row for row, c in enumerate(models_own.entries) if c.edit == "renamed"}
    parts = []
    for index, concept in enumerate(bank.entries):
        is_renamed = concept.id in renamed
        named = models_own.take([renamed[concept.id]]) if is_renamed else bank.take([index])
        if concept.kind == "taught" or (concept.is_phrase and not is_renamed):
            parts.append(bank.take([index]))
        elif named.name_vectors.any():
            scored = phrase_bank(problem, named.names)
            new = replace(
                concept,
                text=named[0].phrase,
                origin="grounded" if concept.is_dynamic else "phrase",
                other_names=(),
                likeness=False,
                reach=scored[0].reach,
                fidelity=1.0 if concept.edit else concept.fidelity,
            )
            parts.append(scored.changed(0, new))
        elif concept.edit:
            raise HybridCBMError(f"The name {concept.text!r} was never embedded. Rename it again.")
    if not parts:
        raise HybridCBMError("There is no phrase to ground this model's concepts in.")
    return concatenate_banks(parts)
