"""A project's classes, with their pictures and phrases, as they are at one step of its history."""

import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from hybridcbm.data.readers.listing import is_none_of_these
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import caseless
from hybridcbm.method.trained import Model

NO_CLASS = "None of these"
"""The name of the card for pictures that belong to no class."""


@dataclass(frozen=True)
class Card:
    """One class. Its `id` outlasts its name, and `pictures` are numbers in the album.

    `rejected` phrases are not proposed again. `aliases` are the names under which uploads know
    the class. `inherited` counts the pictures that came inside an opened model.
    """

    id: str = field(default_factory=lambda: f"class-{secrets.token_hex(4)}")
    name: str = ""
    parent: str = ""
    pictures: tuple[int, ...] = ()
    phrases: tuple[str, ...] = ()
    rejected: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    inherited: int = 0

    @property
    def count(self) -> int:
        return len(self.pictures) + self.inherited

    @property
    def is_blank(self) -> bool:
        return not (self.name or self.count or self.phrases)

    @property
    def is_class(self) -> bool:
        return not (self.is_blank or is_none_of_these(self.name))


@dataclass(frozen=True)
class Cards:
    """A picture is on the card of each of its classes, or else `unsorted`.

    A `guessed` one was put there by a model.
    `removed` are the digests of pictures that an upload must not bring back. `base` is the
    checkpoint that holds the inherited pictures. With 0 `tiles`, training chooses how many.
    """

    classes: tuple[Card, ...] = tuple(Card(f"class-{number}") for number in "123")
    unsorted: tuple[int, ...] = ()
    guessed: tuple[int, ...] = ()
    removed: tuple[str, ...] = ()
    base: str | None = None
    about: str = ""
    group_by: str = ""
    balanced: bool = False
    tiles: int = 0
    learns_from_suggestions: bool = False

    @classmethod
    def of(cls, model: Model, base: str | None) -> "Cards":
        """A card for each class of a model that was made elsewhere, and is stored as `base`."""
        data = model.data
        labels = np.concatenate([split.labels for split in data.splits.values()])
        counts = np.bincount(labels.astype(int), minlength=len(data.class_names)).tolist()
        rows = zip(data.class_ids, data.class_names, data.class_codes, counts, strict=True)
        classes = (Card(id, name, aliases=(code,), inherited=n) for id, name, code, n in rows)
        base = base if data.has_pictures else None
        return cls(tuple(classes), base=base, balanced=model.config.balanced)

    @property
    def pictures(self) -> tuple[int, ...]:
        return _joined(*(card.pictures for card in self.classes), self.unsorted)

    @property
    def titles(self) -> dict[str, str]:
        """By id, each card's name, or else its place."""
        return {card.id: card.name or f"Class {n}" for n, card in enumerate(self.classes, 1)}

    def card(self, id: str) -> Card:
        if found := [card for card in self.classes if card.id == id]:
            return found[0]
        raise HybridCBMError("That class has been removed.")

    def changed(self, id: str, **fields: Any) -> "Cards":
        new = replace(self.card(id), **fields)
        return replace(self, classes=tuple(new if c.id == id else c for c in self.classes))

    def with_class(self, card: Card) -> "Cards":
        return replace(self, classes=(*self.classes, card))

    def with_class_called(
        self, name: str, code: str = "", parent: str = "", taken: Collection[str] = ()
    ) -> tuple["Cards", str]:
        """With the id of the card that is or was called so, or else of a blank or a new one.

        A former name does not count if the card's present one is `taken` by another class.
        """
        wanted = {caseless(name), caseless(code or name)}
        named = [card for card in self.classes if caseless(card.name) in wanted]
        free = (card for card in self.classes if caseless(card.name) not in taken)
        named += [card for card in free if wanted & set(map(caseless, card.aliases))]
        if named:
            return self, named[0].id
        card = next((card for card in self.classes if card.is_blank), Card())
        cards = self if card in self.classes else self.with_class(card)
        return cards.changed(card.id, name=name, parent=parent, aliases=(code,)), card.id

    def renamed(self, id: str, name: str) -> "Cards":
        if name and any(c.id != id and caseless(c.name) == caseless(name) for c in self.classes):
            raise HybridCBMError(f"There is a class “{name}” already. To join the two, use Merge.")
        card = self.card(id)
        return self.changed(id, name=name, aliases=_joined(card.aliases, [card.name]))

    def without_class(self, id: str) -> "Cards":
        if (card := self.card(id)).inherited:
            raise HybridCBMError(f"“{card.name}” came with the model, which holds its pictures.")
        return replace(self, classes=tuple(card for card in self.classes if card.id != id))

    def merged(self, id: str, into: str) -> "Cards":
        if id == into:
            raise HybridCBMError("Choose another class to merge it into.")
        source, target = self.card(id), self.card(into)
        return self.without_class(id).changed(
            into,
            pictures=_joined(target.pictures, source.pictures),
            phrases=_joined(target.phrases, source.phrases),
            rejected=_joined(target.rejected, source.rejected),
            aliases=_joined(target.aliases, [source.name, *source.aliases]),
        )

    def without_pictures(self, numbers: Collection[int]) -> "Cards":
        gone = set(numbers)

        def less(own: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(number for number in own if number not in gone)

        classes = tuple(replace(card, pictures=less(card.pictures)) for card in self.classes)
        return replace(
            self, classes=classes, unsorted=less(self.unsorted), guessed=less(self.guessed)
        )

    def with_pictures(self, numbers: Sequence[int], id: str | None) -> "Cards":
        """On this card, or unsorted for None. They leave wherever they were."""
        rest = self.without_pictures(numbers)
        if id is None:
            return replace(rest, unsorted=_joined(rest.unsorted, numbers))
        return rest.also_on(numbers, id)

    def also_on(self, numbers: Sequence[int], id: str) -> "Cards":
        """On this card, and on any that they are on already."""
        return self.changed(id, pictures=_joined(self.card(id).pictures, numbers))

    def with_phrases(self, id: str, phrases: Sequence[str]) -> "Cards":
        """These in place of the card's own. Those that go are remembered as rejected."""
        card, kept = self.card(id), {phrase.casefold() for phrase in phrases}
        rejected = _joined(card.rejected, map(str.casefold, card.phrases))
        rejected = tuple(phrase for phrase in rejected if phrase not in kept)
        return self.changed(id, phrases=_joined(phrases), rejected=rejected)

    def trains_as(self, other: "Cards | None") -> bool:
        """Whether the two give the same model."""
        return other is not None and self._for_training() == other._for_training()

    def _for_training(self) -> "Cards":
        used = (card for card in self.classes if not card.is_blank)
        classes = tuple(
            replace(card, pictures=tuple(sorted(card.pictures)), rejected=(), aliases=())
            for card in used
        )
        unsorted = self.unsorted if self.learns_from_suggestions else ()
        return replace(self, classes=classes, unsorted=unsorted, removed=())


def _joined(*lists: Iterable[Any]) -> tuple[Any, ...]:
    """Each value once, in order, without empty ones."""
    return tuple(filter(None, dict.fromkeys(chain(*lists))))
