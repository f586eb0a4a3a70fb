"""How a dynamic concept gets its name: the translator proposes, and the concept's regions choose.

A concept is shown by its best region in each of the pictures that show it most. A good name is
near those regions in the space of text, in nearly all of them, and nearer than it is to the rest
of their pictures. A name that is still in doubt is shown as a likeness: "like broken thread".
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.budgets import SMALL_SAMPLE
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import Phrases, directions, tensor, unit
from hybridcbm.language import vocabulary
from hybridcbm.language.classes import words
from hybridcbm.language.translator.model import Translator
from hybridcbm.language.translator.spelling import LINKS, joints
from hybridcbm.method.bank import LIKE, ConceptBank, Origin
from hybridcbm.method.decisions import key_of_words
from hybridcbm.method.discovery import learned_by_class
from hybridcbm.method.pictures import FeatureSet
from hybridcbm.method.presence import PLAUSIBLE, PresenceCheck, credit
from hybridcbm.method.problem import Problem
from hybridcbm.method.selection import TWIN, restates

_PICTURES, _OTHER_NAMES, _BEAMS = 12, 2, 2
# The encoder rewards a long phrase that is nearly right, and most false names have one false word.
# So each word costs this much, and one that few phrases use costs up to that much more.
_A_WORD, _A_RARE_WORD = 1.0, 3.0
# What it counts for that a name suits the regions better than the rest of their pictures.
_STANDING_OUT = 1.25
# That rest is mostly where the class's other concepts are, so that a lion's eyes are no "mane".
_OTHER_PARTS = 0.6
# A topic is the class's if this share of its candidates are nearest to that topic's phrases.
_OF_ITS_TOPIC = 0.2


class _Pool(NamedTuple):
    """All that may be a name, with each one's direction and topics."""

    phrases: Phrases
    directions: Tensor
    topics: dict[str, np.ndarray]


@torch.no_grad()
def named(problem: Problem, bank: ConceptBank, proposed: Phrases, origin: Origin) -> ConceptBank:
    """The bank, with a meaning and a name for each learned concept.

    Names come from the candidates and from what the translator `proposed`. One that the user gave
    stays, no two of a class are twins, and none only restates the class.
    """
    pool = problem.once("names", lambda: _pool(problem, proposed), proposed.texts)
    entries, vectors, name_vectors = (
        list(bank.entries),
        bank.vectors.copy(),
        bank.name_vectors.copy(),
    )
    of_class = bank.names.membership(problem.class_count)
    vouched = set(problem.data.without_suggestions().candidates.texts)
    for label, own in learned_by_class(bank).items():
        variant = proposed.texts, hash(problem.open_candidates[label].tobytes())
        rows = problem.once(f"names {label}", partial(_open_to, problem, label, pool), variant)
        barred = problem.decisions.barred(problem.data.class_ids[label])
        rows = (
            rows[[key_of_words(pool.phrases.texts[row]) not in barred for row in rows]]
            if barred
            else rows
        )
        pictures, names = problem.pictures_of(label), pool.directions[rows]
        regions = problem.regions(pictures)
        costs = _costs([pool.phrases.texts[row] for row in rows], vouched)
        others = np.setdiff1d(np.flatnonzero(of_class[label]), own)
        taken = [bank[index].phrase for index in others]
        for index, (shown, around) in zip(
            own, _shown(problem, pictures, regions, bank.probes[own]), strict=True
        ):
            vectors[index] = (
                unit(shown.mean(0).cpu().numpy())
                if problem.layout.has_places
                else bank.probes[index]
            )
            if len(rows) == 0:
                text = f"mark {own.index(index) + 1} of {problem.data.class_names[label]}"
                entries[index] = replace(bank[index], text=text)
                continue
            merits = _merits(shown, around, names).cpu() - costs
            order = rows[merits.argsort(descending=True).numpy()]
            best = pool.phrases.take(_first_untaken(order, pool.phrases.texts, taken))
            fidelity = _fidelity(problem, regions, bank.probes[index], best.vectors[0])
            is_doubtful = _chance(problem, shown, best) < PLAUSIBLE or fidelity < (
                problem.config.min_fidelity or -1
            )
            entries[index] = replace(
                bank[index],
                text=LIKE * is_doubtful + best.texts[0],
                likeness=is_doubtful,
                other_names=best.texts[1:],
                origin=origin,
                fidelity=fidelity,
                fidelity_split="train",
            )
            name_vectors[index] = best.vectors[0]
            taken.append(best.texts[0])
    return replace(bank, entries=tuple(entries), vectors=vectors, name_vectors=name_vectors)


def written_names(bank: ConceptBank, translator: Translator, embedder: Embedder) -> Phrases:
    """What the translator's decoder calls the learned concepts, embedded so that they compete."""

    def write() -> list[str]:
        known = set(translator._memory.texts)
        learned = [index for own in learned_by_class(bank).values() for index in own]
        written = dict.fromkeys(
            chain.from_iterable(translator.propose(bank.vectors[learned], _BEAMS))
        )
        return [text for text in written if text not in known and _reads_well(text, translator)]

    texts = embedder.processes.on_main(write)  # All must share out one and the same list.
    return Phrases.open_to_all(texts, embedder.phrases(texts, "Checking names"))


@torch.no_grad()
def fidelity_of(problem: Problem, bank: ConceptBank, index: int) -> float | None:
    """How closely the concept's present name follows it."""
    if not bank[index].classes:
        return None
    regions = problem.regions(problem.pictures_of(bank[index].classes[0]))
    probe = bank.probes[index, : problem.layout.width]
    return _fidelity(problem, regions, probe, bank.name_vectors[index])


def _shown(
    problem: Problem, pictures: FeatureSet, regions: Tensor, probes: np.ndarray
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each probe, the meanings of its best regions, and of what surrounds each of them."""
    matches, places = (regions @ tensor(probes, regions).T).max(1)
    at_best, around = (
        problem.layout.meanings(pictures, places),
        problem.layout.meanings(pictures)[:, 0],
    )
    if not problem.layout.has_places:  # What sets these pictures apart is then all there is.
        around = around.mean(0).expand_as(around)
    count = min(_PICTURES, math.ceil(len(pictures) * 2 / 3))
    for index, rows in enumerate(matches.topk(count, dim=0).indices.T):
        yield at_best[rows, index], torch.lerp(around[rows], at_best[rows].mean(1), _OTHER_PARTS)


def _merits(shown: Tensor, around: Tensor, names: Tensor) -> Tensor:
    """Of each name: near the regions, near most of them, and nearer than to their pictures."""

    def standardised(values: Tensor) -> Tensor:
        return (values - values.mean()) / values.std(correction=0).clamp(min=1e-6)

    near, lower = shown @ names.T, math.ceil(len(shown) / 4)
    in_most = near.kthvalue(lower, 0).values
    stands_out = (near - around @ names.T).kthvalue(lower, 0).values
    nearness = standardised(near.mean(0)) + standardised(in_most)
    return nearness + _STANDING_OUT * standardised(stands_out)


def _costs(texts: Sequence[str], vouched: set[str]) -> Tensor:
    """How unlikely each name is before any picture is seen. The user's own cost half."""
    split = [re.split(r"[\s-]+", text) for text in texts]
    uses = Counter(chain.from_iterable(map(set, split)))
    costs = [sum(_A_WORD + _A_RARE_WORD / uses[word] ** 0.5 for word in own) for own in split]
    return torch.tensor(costs) / torch.tensor([1 + (text in vouched) for text in texts])


def _first_untaken(order: np.ndarray, texts: Sequence[str], taken: Sequence[str]) -> list[int]:
    """The first few rows whose words are not those of a taken name, nor part of them."""
    used = [set(words(text)) for text in taken]

    def is_free(row: int) -> bool:
        own = set(words(texts[row]))
        return not any(own <= other or other <= own for other in used)

    unused = (row for row in order.tolist() if texts[row] not in taken)
    free = list(islice(filter(is_free, order.tolist()), 1 + _OTHER_NAMES))
    return free or [next(unused, int(order[0]))]


def _fidelity(problem: Problem, regions: Tensor, probe: np.ndarray, name: np.ndarray) -> float:
    """The correlation of the name's matches with the concept's: over places, or else pictures."""
    if not problem.layout.has_places:
        regions = problem.once(
            "some", lambda: problem.regions(problem.sample.even_sample(SMALL_SAMPLE))
        )
    probes = torch.stack([tensor(probe), problem.layout.probes_of(name[None])[0]], 1)
    maps = regions @ probes.to(regions.device)
    maps = (maps - maps.mean(int(problem.layout.has_places), keepdim=True)).flatten(0, 1)
    return round(float(F.cosine_similarity(maps[:, 0], maps[:, 1], dim=0)), 4)


def _chance(problem: Problem, shown: Tensor, names: Phrases) -> float:
    """That the first name is seen in a usual one of these regions."""
    if (reference := problem.data.reference) is None:
        return 0.0
    check = PresenceCheck(reference, names.vectors[:1]).to(shown.device)
    chances = check.chances(check.margins(shown), problem.layout.has_places)
    return float(chances.median()) * float(credit(names.texts[:1]))


def _pool(problem: Problem, proposed: Phrases) -> _Pool:
    phrases = problem.data.candidates.plus(proposed)
    texts = np.array(phrases.texts, object)
    topics = {
        topic: np.flatnonzero(pd.Index(texts).isin(own))
        for topic, own in vocabulary.names_by_topic().items()
    }
    own_directions = directions(phrases.vectors, problem.data.reference)
    return _Pool(phrases, own_directions.to(problem.device), topics)


def _open_to(problem: Problem, label: int, pool: _Pool) -> np.ndarray:
    """Rows of the pool on the class's subject, so that a rose's petals are no "folded ears"."""
    data = problem.data
    own = np.flatnonzero(
        problem.open_candidates[label] & ~np.isin(data.candidates.texts, data.doubtful)
    )
    nearness = (pool.directions[own[:SMALL_SAMPLE]] @ pool.directions.T).cpu()
    topics = {
        topic: rows
        for topic, rows in pool.topics.items()
        if len(rows) and topic != vocabulary.PLAIN
    }
    chosen = [own, pool.topics[vocabulary.PLAIN]]
    if len(own):
        is_listed = np.isin(
            np.arange(len(pool.phrases)), np.concatenate([own[:0], *pool.topics.values()])
        )
        is_near = (nearness.amax(0) > TWIN).numpy()
        chosen.append(
            np.flatnonzero(is_near & ~is_listed & (np.arange(len(is_near)) >= len(data.candidates)))
        )
        # Plain words suit any subject, so they have no say in which one this is.
        is_plain = np.isin(own[:SMALL_SAMPLE], pool.topics[vocabulary.PLAIN])
        voters = nearness[np.flatnonzero(~is_plain).tolist()]
        if topics and len(voters):
            votes = torch.stack([voters[:, rows].amax(1) for rows in topics.values()]).argmax(0)
            shares = votes.bincount(minlength=len(topics)) / len(votes)
            chosen += [
                rows
                for rows, share in zip(topics.values(), shares, strict=True)
                if share >= _OF_ITS_TOPIC
            ]
    rows = np.unique(np.concatenate(chosen))
    rows = rows if len(rows) else np.arange(len(pool.phrases))
    name = set(words(data.class_names[label]))
    says_name = [bool(name & set(words(pool.phrases.texts[row])[-1:])) for row in rows]
    is_a_part = ~restates(problem, label, pool.directions[rows]).cpu().numpy() & ~np.array(
        says_name, bool
    )
    return rows[is_a_part] if is_a_part.any() else rows


def _reads_well(text: str, translator: Translator) -> bool:
    """Each joint must occur in the corpus. This weeds out "car of parking" and "tail bill"."""
    parts = text.replace("-", " ").split()
    content = words(" ".join(part for part in parts if part not in LINKS))
    if not content or len(set(content)) < len(content) or parts[0] in LINKS:
        return False
    return bool(np.isin(joints(text), translator._phrasing.joints).all())
