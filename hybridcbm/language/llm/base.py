"""What every language model offers. Nothing is asked twice."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from hybridcbm.encoders.embedder import picture_key
from hybridcbm.encoders.pictures import Picture
from hybridcbm.runtime.cache import Cache, key_of

Verdict = bool | None
"""Yes, no, or neither."""
Batches = Iterator[dict[str, str]]
"""Replies by question, in lots that are saved as they come."""

INSTRUCTION = "Answer yes or no. "
# A chat template may have opened the tag in the prompt, so the reply only closes it.
_THOUGHTS = re.compile(r"<think>.*?(</think>|\Z)|\A((?!<think>).)*</think>", re.S | re.I)
_YES_OR_NO = re.compile(r"[\W_]*(?:answer[\W_]+)?(yes|no)(?![^\W_])(?!\s*(?:/|or\b|and\b))", re.I)


class LanguageModel(ABC):
    def __init__(self, name: str, identity: object) -> None:
        self.name, self._identity = name, identity

    def write(self, prompts: Sequence[str], seed: int, picture: Picture | None = None) -> list[str]:
        """One sampled reply for each prompt. Another seed gives other replies."""
        task = ("write", seed, picture_digest(picture)) if picture else ("write", seed)
        return self._cached(prompts, task, lambda new: self._write(new, seed, picture))

    def verdicts(self, questions: Sequence[str], picture: Picture | None = None) -> list[Verdict]:
        """The answers to yes-or-no questions, which are about `picture` if there is one."""
        about = ("judge", picture and picture_digest(picture))
        answers = self._cached(questions, about, lambda new: self._answer(new, picture))
        found = map(_YES_OR_NO.match, answers)
        return [None if match is None else match[1].lower() == "yes" for match in found]

    @abstractmethod
    def _write(self, prompts: Sequence[str], seed: int, picture: Picture | None) -> Batches: ...

    @abstractmethod
    def _answer(self, questions: Sequence[str], picture: Picture | None) -> Batches: ...

    def _cached(
        self, texts: Sequence[str], task: object, ask: Callable[[Sequence[str]], Batches]
    ) -> list[str]:
        keys = {text: key_of(self._identity, task, text) for text in texts}
        known = Cache("replies").read(list(keys.values()))
        if new := [text for text, key in keys.items() if key not in known]:
            for batch in ask(new):
                # An empty reply may be a passing fault, so the next run asks again.
                fresh = {keys[text]: reply for text, reply in batch.items() if _said(reply)}
                Cache("replies").write(fresh)
                known |= fresh
        return [_said(known.get(keys[text], "")) for text in texts]


def _said(reply: str) -> str:
    """A reply without the model's reasoning."""
    return _THOUGHTS.sub("", reply).strip()


def picture_digest(picture: Picture) -> str:
    return picture_key(picture)[1:].hex()
