"""Pictures: the classes' cards, their phrases and settings, and the unsorted pile."""

from dataclasses import replace
from typing import Any

import gradio as gr
import numpy as np

from hybridcbm.encoders.space import unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language import vocabulary
from hybridcbm.limits import PICTURES_SHOWN, require_at_most
from hybridcbm.method.explanation import CROPS
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import duration
from hybridcbm.ui.parts import Drawing, action, camera, label_of, paged, panels, render
from hybridcbm.ui.places import training, uploads
from hybridcbm.ui.visit import Visit, as_name
from hybridcbm.ui.workspace.cards import NO_CLASS, Card, Cards
from hybridcbm.workbench.audit.wording import counted
from hybridcbm.workbench.editing import tidy_phrase

_PICTURES_A_PAGE = 60

OPTIONS = {
    "about": "What the pictures are of",
    "group_by": "Keep pictures together by",
    "tiles": "Read each picture in tiles",
    "balanced": "Treat all classes alike",
    "learns_from_suggestions": "Learn from unconfirmed suggestions too",
}
"""The cards' settings for training, each with its name on the page."""
_CARDS_A_PAGE = 8
_OTHER_GROUPS = {"next": "Label these next", "unsure": "Not sure", "none": NO_CLASS}


def lay_out() -> None:
    panels("overview", "question", "picture_sheet", "class_cards")
    camera("class_camera")


def draw(visit: Visit) -> Drawing:
    cards, choices = visit.cards, visit.view.choices
    if choices.get("class") not in cards.titles:
        choices["class"] = None  # Undo may bring a removed class back, but need not open it again.
    card = choices["class"] and cards.card(choices["class"])
    count = len({number for own in cards.classes if own.is_class for number in own.pictures})
    count += sum(own.inherited for own in cards.classes)
    seconds = visit.server.library.encoder(visit.project.space).seconds_a_picture * count
    is_trained = visit.has_model and visit.project.step.cards and not visit.project.is_behind
    page = paged(visit, "cards page", cards.classes, _CARDS_A_PAGE)
    return {"class_camera": gr.update(visible=bool(card))} | render(
        "pictures",
        visit,
        count=count,
        learnt_from=is_trained and training.learnt_from(visit.model),
        duration=seconds and duration(seconds + 30),
        questions=uploads.questions(visit),
        page=page,
        covers={own.id: _cover(visit, own) for own in page.items},
        card=card,
        sheet=_sheet(visit, card) if card or cards.unsorted else None,
        matches=card and choices.get("matches") and card.phrases and _matches(visit, card),
        headings=visit.workspace.album.headings(visit.project.key)
        if choices.get("options")
        else [],
        OPTIONS=OPTIONS,
    )


def _cover(visit: Visit, card: Card) -> list[Any]:
    """The card's latest pictures, and then those that came with the model."""
    files: list[Any] = [*visit.workspace.album.paths(card.pictures[::-1][:PICTURES_SHOWN]).values()]
    if card.inherited:
        train, known = visit.model.data.splits["train"], figures.files_of(visit.model)
        ids = train.ids[train.labels == label_of(visit.model, card.id)].tolist()
        files += [known[id] for id in ids if id in known]
    return files[:PICTURES_SHOWN]


def _sheet(visit: Visit, card: Card | None) -> dict[str, Any]:
    """The pictures to tick: those of the open card, or else a group of the unsorted pile."""
    cards, choices, titles = visit.cards, visit.view.choices, visit.cards.titles
    found = None if card else training.suggestions(visit)
    wanted = visit.project.step.model, hash(cards.unsorted)
    # They are asked for once for each model and pile. After that, only a button asks again.
    if visit.has_model and not (card or found or visit.jobs or choices.get("suggested") == wanted):
        choices["suggested"] = wanted
        training.suggest_classes(visit)
    groups, names, unsorted = dict[str, list[int]](), titles | _OTHER_GROUPS, set(cards.unsorted)
    for id, numbers in (found["groups"] if found else {}).items():
        groups.setdefault(id if id in names else "unsure", []).extend(
            n for n in numbers if n in unsorted
        )
    groups, drafts = {id: groups[id] for id in names if groups.get(id)}, visit.kept("drafts", {})
    # The pile goes on to the first class that has any suggestion left which was not unticked.
    open_groups = (
        id for id in groups if any(drafts.get(f"tick {id} {n}", id in titles) for n in groups[id])
    )
    group = choices.get("group", "")
    group = group if group in groups else next(open_groups, next(iter(groups.keys() - titles), ""))
    numbers = card.pictures[::-1] if card else groups.get(group, cards.unsorted)
    page = paged(visit, f"page of {card.id if card else group}", numbers, _PICTURES_A_PAGE)
    return {
        "page": page,
        "paths": visit.workspace.album.paths(page.items),
        "groups": {id: f"{names[id]} ({len(own):,})" for id, own in groups.items()},
        "group": group,
        "hints": found["hints"] if found else {},
        "labels": {n: [titles[c.id] for c in cards.classes if n in c.pictures] for n in page.items},
    }


def _matches(visit: Visit, card: Card) -> list[tuple[str, list[Any]]] | None:
    """For each phrase, the numbers and files of the pictures of any class that suit it best."""

    def work() -> list[tuple[str, list[Any]]]:
        paths = visit.workspace.album.paths(numbers[:: len(numbers) // _PICTURES_A_PAGE + 1])
        embedder, listed = (
            visit.server.embedder(visit.workspace, visit.encoder.space, None),
            [*paths.items()],
        )
        pictures = unit(embedder.readable_pictures(list(paths.values())).vectors)
        phrases = unit(vocabulary.with_vocabulary(embedder).phrases(card.phrases))
        best = np.argsort(-(phrases @ pictures.T))[:, :CROPS]
        return [
            (text, [listed[at] for at in own]) for text, own in zip(card.phrases, best, strict=True)
        ]

    numbers = visit.cards.pictures
    return visit.soon((card.phrases, numbers), work) if numbers and visit.encoder.ready else None


@action
def add_to_model(visit: Visit) -> None:
    """Give a bundled model cards, so that pictures can be sorted by it and added to it."""
    if (project := visit.own()).step.cards is None:
        cards, title = Cards.of(visit.model, project.step.model), "Made a card for each class"
        visit.workspace.projects.add(project.key, title, cards=cards, trained_on=cards)


@action
def add_class(visit: Visit, is_for_no_class: bool = False) -> None:
    count, card = len(visit.cards.classes) + 1, Card()
    require_at_most(count, visit.server.quota.classes, "classes", "With this, the project")
    title, name = (
        (f"Added a card for “{NO_CLASS}”", NO_CLASS) if is_for_no_class else ("Added a class", "")
    )
    visit.change_cards(title, lambda cards: cards.with_class(card).renamed(card.id, name))
    visit.view.choices["cards page"] = count


@action
def rename_class(visit: Visit, id: str, typed: str) -> None:
    name, old = as_name(typed), visit.cards.card(id).name
    if name != old:
        title = f"Renamed “{old}” to “{name}”" if old else f"Named a class “{name}”"
        visit.change_cards(title, lambda cards: cards.renamed(id, name))


@action
def remove_class(visit: Visit, id: str) -> None:
    digests = tuple(visit.workspace.album.by_digest(visit.cards.card(id).pictures))
    visit.change_cards(
        f"Removed the class “{visit.cards.titles[id]}”",
        lambda cards: replace(cards.without_class(id), removed=cards.removed + digests),
    )


@action
def remove_all(visit: Visit) -> None:
    blank = Cards(tuple(Card() for _ in range(3)))
    visit.change_cards("Removed all classes and pictures", lambda _: blank)


@action
def merge_class(visit: Visit, id: str, into: str) -> None:
    title = f"Merged “{_title(visit, id)}” into “{_title(visit, into)}”"
    visit.change_cards(title, lambda cards: cards.merged(id, into))


@action
def move_pictures(visit: Visit, into: str, numbers: list[int]) -> None:
    """To a class, which confirms their label, to the "pile", or to the card for "none"."""
    count = _count(visit, numbers)

    def change(cards: Cards) -> Cards:
        cards, id = cards.with_class_called(NO_CLASS) if into == "none" else (cards, into)
        return cards.with_pictures(numbers, None if into == "pile" else id)

    title = (
        f"Moved {count} to the pile"
        if into == "pile"
        else f"Labelled {count} as “{_title(visit, into)}”"
    )
    visit.change_cards(title, change)


@action
def add_label(visit: Visit, id: str, numbers: list[int]) -> None:
    """They stay on their cards, and are on this one too."""
    title = f"Labelled {_count(visit, numbers)} as “{_title(visit, id)}” too"
    if id not in visit.cards.titles or not visit.cards.card(id).is_class:
        raise HybridCBMError("Choose a class that has a name or pictures.")
    visit.change_cards(title, lambda cards: cards.also_on(numbers, id))


@action
def remove_label(visit: Visit, id: str, numbers: list[int]) -> None:
    """They leave this card only. Those that are on no other go to the pile."""

    def change(cards: Cards) -> Cards:
        cards = cards.changed(
            id, pictures=tuple(n for n in cards.card(id).pictures if n not in numbers)
        )
        return cards.with_pictures(sorted(set(numbers) - set(cards.pictures)), None)

    visit.change_cards(f"Took {_count(visit, numbers)} off “{_title(visit, id)}”", change)


@action
def remove_pictures(visit: Visit, numbers: list[int]) -> None:
    digests = tuple(visit.workspace.album.by_digest(numbers))
    visit.change_cards(
        f"Removed {_count(visit, numbers)}",
        lambda cards: replace(cards.without_pictures(numbers), removed=cards.removed + digests),
    )


@action
def set_phrases(visit: Visit, id: str, typed: str) -> None:
    """One a line, or with semicolons between."""
    phrases = [tidy_phrase(line) for line in typed.replace(";", "\n").splitlines() if line.strip()]
    count = len(phrases) + sum(len(card.phrases) for card in visit.cards.classes if card.id != id)
    require_at_most(count, visit.server.quota.phrases, "phrases", "With these, the project")
    title = f"Changed the phrases of “{_title(visit, id)}”"
    visit.change_cards(title, lambda cards: cards.with_phrases(id, phrases))


@action
def set_option(visit: Visit, name: str, given: bool | str) -> None:
    """`name` is one of the `OPTIONS`."""
    value: Any = as_name(given) if isinstance(given, str) else given
    title, value = f"Changed “{OPTIONS[name]}”", type(getattr(Cards, name))(value)
    visit.change_cards(title, lambda cards: replace(cards, **{name: value}))


def _title(visit: Visit, id: str) -> str:
    if title := (visit.cards.titles | {"none": NO_CLASS}).get(id):
        return title
    raise HybridCBMError("That class has been removed." if id else "Choose a class first.")


def _count(visit: Visit, numbers: list[int]) -> str:
    """Such as "3 pictures". It refuses unless all of them are still in the project."""
    if not numbers:
        raise HybridCBMError("Tick some pictures first.")
    if set(numbers) - set(visit.cards.pictures):
        raise HybridCBMError("Some of those pictures have been removed, so nothing was changed.")
    return counted(len(numbers), "picture")
