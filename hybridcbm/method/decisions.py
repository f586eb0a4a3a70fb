"""What a user has decided about a model. It is kept apart from any one fit, and each applies it.

Classes, concepts and pictures are known here by their ids, never by their text or their place.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from hybridcbm.errors import HybridCBMError
from hybridcbm.method.bank import Concept, ConceptBank, concept_id
from hybridcbm.method.pictures import FeatureSet

View = Literal["whole", "patches", "blocks"]
"""One of the encoder's descriptions of a picture."""
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of a picture."""
YES, NO, UNKNOWN = 1, 0, -1


@lru_cache(maxsize=2**16)
def key_of_words(text: str) -> str:
    """A digest that stands for a phrase in any letter case, and can be passed on in its place."""
    return text if text.startswith("words-") and len(text) == 18 else concept_id("words", text)


def as_box(edges: Sequence[float]) -> Box:
    """The edges that a user gave, checked."""
    with suppress(TypeError, ValueError):
        left, top, right, bottom = map(float, edges)
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    raise HybridCBMError(
        f"A box is its left, top, right and bottom edges, as shares from 0 to 1, and not {edges!r}."
    )


@dataclass(frozen=True, eq=False)
class Kept:
    """A concept that the user added or renamed, which every later fit takes as it is."""

    concept: Concept
    class_ids: tuple[str, ...]
    vector: np.ndarray
    name_vector: np.ndarray
    probe: np.ndarray

    @classmethod
    def of(cls, bank: ConceptBank, index: int, class_ids: tuple[str, ...], width: int) -> "Kept":
        """The record of a bank's concept. `width` is that of the model's regions."""
        own = tuple(class_ids[label] for label in bank[index].classes)
        arrays = bank.vectors[index], bank.name_vectors[index], bank.probes[index, :width]
        return cls(bank[index], own, *arrays)

    def bank(self, class_ids: tuple[str, ...]) -> ConceptBank:
        """This one concept, in a model that has these classes."""
        labels = tuple(class_ids.index(id) for id in self.class_ids if id in class_ids)
        concept = replace(self.concept, classes=labels)
        return ConceptBank((concept,), self.vector[None], self.name_vector[None], self.probe[None])


@dataclass(frozen=True, eq=False)
class Removal:
    """A concept that the user removed. If it was learned, its classes must not learn it again."""

    concept_id: str
    text: str
    class_ids: tuple[str, ...] = ()
    probe: np.ndarray | None = None


class Retired(NamedTuple):
    """Words that the user removed or replaced. No fit gives them to these classes, or to any."""

    text: str
    class_ids: tuple[str, ...] | None = None

    @classmethod
    def of(cls, lost: Concept, bank: ConceptBank, class_ids: tuple[str, ...]) -> "Retired":
        """The words of a lost concept. If `bank` still has them, only its own classes lose them."""
        key = key_of_words(lost.phrase)
        namesakes = [concept for concept in bank.entries if key_of_words(concept.phrase) == key]
        losers = set(lost.classes).difference(*(own.classes for own in namesakes if not own.edit))
        return cls(lost.phrase, tuple(class_ids[k] for k in sorted(losers)) if namesakes else None)


class Answer(NamedTuple):
    """Whether a picture shows a concept, and perhaps where, as shares of what the encoder saw."""

    is_there: bool
    box: Box | None = None


@dataclass(frozen=True, eq=False)
class Answers(Mapping[int, Answer]):
    """An `Answer` by picture id, in arrays, since a table may hold millions.

    The `ids` are sorted and distinct, and few have `boxes`.
    """

    ids: np.ndarray
    is_there: np.ndarray
    boxes: Mapping[int, Box] = field(default_factory=dict)

    @classmethod
    def of(cls, answers: Mapping[int, Answer]) -> "Answers":
        ids = sorted(answers)
        boxes = {id: box for id, (_, box) in answers.items() if box}
        return cls(np.array(ids, np.int64), np.array([answers[id][0] for id in ids], bool), boxes)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[int]:
        return iter(self.ids.tolist())

    def __getitem__(self, id: int) -> Answer:
        if (answer := self.about(np.array(id)).item()) == UNKNOWN:
            raise KeyError(id)
        return Answer(answer == YES, self.boxes.get(id))

    def about(self, ids: np.ndarray) -> np.ndarray:
        """`YES`, `NO` or `UNKNOWN` for each of these pictures."""
        if not self:
            return np.full(ids.shape, UNKNOWN)
        places = self.ids.searchsorted(ids) % len(self)
        return np.where(self.ids[places] == ids, self.is_there[places], UNKNOWN)

    def updated(self, newer: "Answers") -> "Answers":
        """These answers and the newer ones, which replace any about the same pictures."""
        ids, firsts = np.unique(np.concatenate([newer.ids, self.ids]), return_index=True)
        boxes = {id: box for id, box in self.boxes.items() if id not in newer}
        is_there = np.concatenate([newer.is_there, self.is_there])
        return Answers(ids, is_there[firsts], {**boxes, **newer.boxes})


@dataclass(frozen=True, eq=False)
class Lesson:
    """A concept that is learnt from the user's answers, which are by picture id.

    A corrected concept `starts_from` its old probe. One from a table of concept labels has its
    column as its `family`.
    """

    id: str
    text: str
    name_vector: np.ndarray
    answers: Answers
    starts_from: np.ndarray | None = None
    family: str | None = None


@dataclass(frozen=True, eq=False)
class Repair:
    """Altered pictures to learn from as well, and directions that no concept may use.

    An altered picture has the id of its original, and follows it into a class and into a fold.
    """

    id: str
    description: str
    pictures: FeatureSet
    ignored: Mapping[View, np.ndarray]


class Relabel(NamedTuple):
    """The class ids that a picture's folder gave it, and that the user gave it."""

    was: str
    now: str


@dataclass(frozen=True, eq=False)
class Decisions:
    """`examples` are the pictures of lessons that are not among the training data.

    `dismissed` are the ids of the audit's findings that the user does not want to see again.
    """

    kept: tuple[Kept, ...] = ()
    removals: tuple[Removal, ...] = ()
    lessons: tuple[Lesson, ...] = ()
    examples: FeatureSet | None = None
    relabels: Mapping[int, Relabel] = field(default_factory=dict)
    repairs: tuple[Repair, ...] = ()
    dismissed: tuple[str, ...] = ()
    retired: tuple[Retired, ...] = ()

    @property
    def count(self) -> int:
        """How many concepts, labels and repairs the user has decided on."""
        return sum(map(len, (self.kept, self.removals, self.lessons, self.relabels, self.repairs)))

    @property
    def marks(self) -> set[Hashable]:
        """One for each thing that the user did by hand. A table of labels can be given again."""
        return {
            *((kept.concept.id, kept.concept.text, kept.class_ids) for kept in self.kept),
            *((removal.concept_id, removal.class_ids) for removal in self.removals),
            *((lesson.id, lesson.text) for lesson in self.lessons if not lesson.family),
            *(self.examples.ids if self.examples else ()),
            *self.relabels.items(),
            *(repair.id for repair in self.repairs),
            *self.dismissed,
            *dict(self.retired),
        }

    def barred(self, class_id: str) -> set[str]:
        """The `key_of_words` of each phrase that no fit may give this class by itself."""
        texts = [text for text, among in self.retired if among is None or class_id in among]
        texts += [lesson.text for lesson in self.lessons]
        for kept in self.kept:
            concept, is_own = kept.concept, class_id in kept.class_ids
            if is_own:
                texts.append(concept.phrase)
            # A static concept's first phrase would be this very concept again, in any class.
            if is_own or not concept.is_dynamic:
                texts.append(concept.former_text or concept.text)
        return set(map(key_of_words, texts))

    def kept_as(self, concept_id: str) -> Kept | None:
        return next((kept for kept in self.kept if kept.concept.id == concept_id), None)

    def answers(self, concept_id: str) -> Answers:
        """The user's answers about a concept. There are none unless it was taught."""
        return next((own.answers for own in self.lessons if own.id == concept_id), Answers.of({}))

    def ignored(self, view: View) -> list[np.ndarray]:
        """The directions that repairs have taken out of this view."""
        return [row for repair in self.repairs for row in repair.ignored.get(view, ())]

    def without(self, concept_id: str) -> "Decisions":
        """These decisions, less what keeps or teaches a concept, and the examples of that alone."""
        lessons = tuple(lesson for lesson in self.lessons if lesson.id != concept_id)
        if examples := self.examples:
            in_use = [any(id in own.answers for own in lessons) for id in examples.ids.tolist()]
            examples = examples.take(np.array(in_use))
        kept = tuple(kept for kept in self.kept if kept.concept.id != concept_id)
        return replace(self, kept=kept, lessons=lessons, examples=examples or None)

    def with_picture_ids(self, new_ids: Mapping[int, int]) -> "Decisions":
        """These decisions, for pictures that were known by their embeddings and now have files."""
        repairs = []
        for repair in self.repairs:
            ids = np.array([new_ids.get(id, id) for id in repair.pictures.ids.tolist()], np.int64)
            repairs.append(replace(repair, pictures=replace(repair.pictures, ids=ids)))
        relabels = {new_ids.get(id, id): relabel for id, relabel in self.relabels.items()}
        return replace(self, relabels=relabels, repairs=tuple(repairs))
