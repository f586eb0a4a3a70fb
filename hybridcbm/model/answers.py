"""A user's answers about one concept, held in arrays: a table of labels may give millions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from hybridcbm.model.decisions import Answer, Box

YES, NO, UNKNOWN = 1, 0, -1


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
