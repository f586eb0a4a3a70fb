"""What a user has decided about a model. It is kept apart from any one fit, and each applies it.

Classes, concepts and pictures are known here by their ids, never by their text or their place.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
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
    try:
        left, top, right, bottom = map(float, edges)
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    except (TypeError, ValueError):
        pass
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
        """`width` is that of the model's regions."""
        own = tuple(class_ids[label] for label in bank[index].classes)
        arrays = bank.vectors[index], bank.name_vectors[index], bank.probes[index, :width]
        return cls(bank[index], own, *arrays)

    def bank(self, class_ids: tuple[str, ...]) -> ConceptBank:
        """This one concept, in a model that has these classes."""
        labels = tuple(class_ids.index(each) for each in self.class_ids if each in class_ids)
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
        """If concepts of `bank` still go by its words, only the lost one's classes lose them."""
        namesakes = [
            each for each in bank.entries if each.phrase.casefold() == lost.phrase.casefold()
        ]
        if not namesakes:
            return cls(lost.phrase)
        chosen_by_fit = {label for each in namesakes if not each.edit for label in each.classes}
        losers = (label for label in lost.classes if label not in chosen_by_fit)
        return cls(lost.phrase, tuple(class_ids[label] for label in losers))


class Answer(NamedTuple):
    """Whether a picture shows a concept, and perhaps where, as shares of what the encoder saw."""

    is_there: bool
    box: Box | None = None


@dataclass(frozen=True, eq=False)
class Lesson:
    """A concept that is learnt from the user's answers, which are by picture id.

    A corrected concept `starts_from` its old probe. One from a table of concept labels has its
    column as its `family`.
    """

    id: str
    text: str
    name_vector: np.ndarray
    answers: Mapping[int, Answer]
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
        taught = (each for each in self.lessons if not each.family)
        return {
            *((each.concept.id, each.concept.text, each.class_ids) for each in self.kept),
            *((each.concept_id, each.class_ids) for each in self.removals),
            *((each.id, each.text) for each in taught),
            *(() if self.examples is None else self.examples.ids.tolist()),
            *self.relabels.items(),
            *(each.id for each in self.repairs),
            *self.dismissed,
            *(each.text for each in self.retired),
        }

    def barred(self, class_id: str) -> set[str]:
        """The `key_of_words` of each phrase that no fit may give this class by itself."""
        texts = [text for text, among in self.retired if among is None or class_id in among]
        texts += [lesson.text for lesson in self.lessons]
        for each in self.kept:
            concept = each.concept
            if class_id in each.class_ids:
                texts += [concept.phrase, concept.former_text or concept.text]
            elif not concept.is_dynamic:  # Its first phrase would be this very concept again.
                texts.append(concept.former_text or concept.text)
        return set(map(key_of_words, texts))

    def kept_as(self, concept_id: str) -> Kept | None:
        return next((each for each in self.kept if each.concept.id == concept_id), None)

    def ignored(self, view: View) -> list[np.ndarray]:
        """The directions that repairs have taken out of this view."""
        return [row for repair in self.repairs for row in repair.ignored.get(view, ())]

    def without(self, concept_id: str) -> "Decisions":
        """The examples that only this concept was taught from go with it."""
        lessons, examples = tuple(e for e in self.lessons if e.id != concept_id), self.examples
        if examples is not None:
            in_use = [any(id in each.answers for each in lessons) for id in examples.ids.tolist()]
            examples = examples.take(np.array(in_use, bool)) if any(in_use) else None
        kept = tuple(each for each in self.kept if each.concept.id != concept_id)
        return replace(self, kept=kept, lessons=lessons, examples=examples)

    def keeping(self, kept: Kept) -> "Decisions":
        others = (each for each in self.kept if each.concept.id != kept.concept.id)
        return replace(self, kept=(*others, kept))

    def with_picture_ids(self, new_ids: Mapping[int, int]) -> "Decisions":
        """For pictures that were known by their embeddings, and now are by their files."""

        def following(repair: Repair) -> Repair:
            ids = [new_ids.get(id, id) for id in repair.pictures.ids.tolist()]
            return replace(repair, pictures=replace(repair.pictures, ids=np.array(ids, np.int64)))

        relabels = {new_ids.get(id, id): each for id, each in self.relabels.items()}
        return replace(self, relabels=relabels, repairs=tuple(map(following, self.repairs)))


@dataclass(frozen=True, eq=False)
class Answers(Mapping[int, Answer]):
    """An `Answer` by picture id. The `ids` are sorted and distinct, and few have `boxes`."""

    ids: np.ndarray
    is_there: np.ndarray
    boxes: Mapping[int, Box] = field(default_factory=dict)

    @classmethod
    def of(cls, answers: Mapping[int, Answer]) -> "Answers":
        if isinstance(answers, Answers):
            return answers
        ids = sorted(answers)
        is_there = np.array([answers[id].is_there for id in ids], bool)
        boxes = {id: answer.box for id, answer in answers.items() if answer.box}
        return cls(np.array(ids, np.int64), is_there, boxes)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[int]:
        return iter(self.ids.tolist())

    def __getitem__(self, id: int) -> Answer:
        at = int(np.searchsorted(self.ids, id))
        if at == len(self) or self.ids[at] != id:
            raise KeyError(id)
        return Answer(bool(self.is_there[at]), self.boxes.get(id))

    def about(self, ids: np.ndarray) -> np.ndarray:
        """`YES`, `NO` or `UNKNOWN` for each of these pictures."""
        if len(self) == 0:
            return np.full(len(ids), UNKNOWN)
        places = np.searchsorted(self.ids, ids).clip(max=len(self) - 1)
        return np.where(self.ids[places] == ids, self.is_there[places], UNKNOWN)

    def updated(self, newer: "Answers") -> "Answers":
        """With these answers too, which replace earlier ones about the same pictures."""
        ids, firsts = np.unique(np.concatenate([newer.ids, self.ids]), return_index=True)
        is_there = np.concatenate([newer.is_there, self.is_there])[firsts]
        boxes = {id: box for id, box in self.boxes.items() if id not in newer}
        return Answers(ids, is_there, {**boxes, **newer.boxes})
