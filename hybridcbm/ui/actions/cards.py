"""Changing classes, their phrases, and which picture is on which card."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import require_at_most
from hybridcbm.ui.messages import counted
from hybridcbm.ui.visit import Visit, as_name, as_text
from hybridcbm.ui.workspace.cards import Card, Cards
from hybridcbm.workbench.editing import tidy_phrase

OPTIONS = {
    "about": "What the pictures are of",
    "group_by": "Keep pictures together by",
    "balanced": "Treat all classes alike",
    "learns_from_suggestions": "Learn from unconfirmed suggestions too",
}
"""The cards' settings for training, each with its name on the page."""


def add_class(visit: Visit) -> None:
    count, card = len(visit.cards.classes) + 1, Card()
    require_at_most(count, visit.server.quota.classes, "classes", "With this, the project")
    visit.change_cards("Added a class", lambda cards: cards.with_class(card))


def rename_class(visit: Visit, id: str, typed: str) -> None:
    name, old = as_name(typed), visit.cards.card(id).name
    if name != old:
        title = f"Renamed “{old}” to “{name}”" if old else f"Named a class “{name}”"
        visit.change_cards(title, lambda cards: cards.renamed(id, name))


def remove_class(visit: Visit, id: str) -> None:
    digests, title = _digests(visit, visit.cards.card(id).pictures), visit.cards.titles[id]
    visit.change_cards(
        f"Removed the class “{title}”",
        lambda cards: replace(cards.without_class(id), removed=cards.removed + digests),
    )


def remove_all(visit: Visit) -> None:
    visit.change_cards(
        "Removed all classes and pictures", lambda _: Cards(tuple(Card() for _ in "123"))
    )


def merge_class(visit: Visit, id: str, into: str) -> None:
    if into not in (titles := visit.cards.titles):
        raise HybridCBMError("Choose a class to merge it into.")
    title = f"Merged “{titles.get(id)}” into “{titles[into]}”"
    visit.change_cards(title, lambda cards: cards.merged(id, into))


def move_pictures(visit: Visit, numbers: Sequence[int], into: str | None) -> None:
    """To a class, which confirms their label, or with None to the unsorted pile."""
    numbers, titles = _in_project(visit, numbers), visit.cards.titles
    if into is not None and into not in titles:
        raise HybridCBMError("Choose a class to move them to.")
    count = counted(len(numbers), "picture")
    title = f"Labelled {count} as “{titles[into]}”" if into else f"Moved {count} to the pile"
    visit.change_cards(title, lambda cards: cards.with_pictures(numbers, into))


def remove_pictures(visit: Visit, numbers: Sequence[int]) -> None:
    digests = _digests(visit, numbers := _in_project(visit, numbers))
    visit.change_cards(
        f"Removed {counted(len(numbers), 'picture')}",
        lambda cards: replace(cards.without_pictures(numbers), removed=cards.removed + digests),
    )


def set_phrases(visit: Visit, id: str, typed: str) -> None:
    """One a line, or with semicolons between."""
    lines = as_text(typed).replace(";", "\n").splitlines()
    phrases = [tidy_phrase(line) for line in lines if line.strip()]
    count = len(phrases) + sum(len(card.phrases) for card in visit.cards.classes if card.id != id)
    require_at_most(count, visit.server.quota.phrases, "phrases", "With these, the project")
    if tuple(phrases) != visit.cards.card(id).phrases:
        title = f"Changed the phrases of “{visit.cards.titles[id]}”"
        visit.change_cards(title, lambda cards: cards.with_phrases(id, phrases))


def set_option(visit: Visit, name: str, given: object) -> None:
    value: Any = bool(given) if isinstance(getattr(Cards, name), bool) else as_name(given)
    visit.change_cards(f"Changed “{OPTIONS[name]}”", lambda cards: replace(cards, **{name: value}))


def _in_project(visit: Visit, numbers: Sequence[int]) -> list[int]:
    if not numbers:
        raise HybridCBMError("Tick some pictures first.")
    if set(numbers) - set(visit.cards.pictures):
        raise HybridCBMError("Some of those pictures have been removed, so nothing was changed.")
    return list(numbers)


def _digests(visit: Visit, numbers: Sequence[int]) -> tuple[str, ...]:
    return tuple(entry.digest for entry in visit.workspace.album.entries(numbers).values())
