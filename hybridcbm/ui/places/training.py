"""From a project's cards to its model, and from the model to classes for the unsorted pile."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from hybridcbm.config import Config
from hybridcbm.data.candidates import Candidates
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.encoders.registry import usual_mode
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, first_few
from hybridcbm.method.decisions import key_of_words
from hybridcbm.method.trained import Model
from hybridcbm.method.wording import UNTESTED
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.library import mark_of
from hybridcbm.ui.parts import PAGE_SIZE, action
from hybridcbm.ui.places.uploads import ADDING
from hybridcbm.ui.visit import Question, Visit
from hybridcbm.ui.workspace.cards import Card, Cards
from hybridcbm.workbench import editing, sorting
from hybridcbm.workbench.audit.wording import counted


@action
def train(visit: Visit) -> None:
    job = _begin(visit, Job("Training", changes_model=True))

    def work() -> None:
        cards = _cards_once_added(visit, job)
        config = visit.model.config if visit.has_model else Config()
        if visit.has_model and visit.model.is_untested:  # It has no dynamic concepts by no choice.
            config = replace(config, ratio=Config().ratio)
        config = replace(
            config,
            solver="fast",
            balanced=cards.balanced,
            tiles=cards.tiles or None,
            multi_label=None,
        )
        dataset = _dataset(visit, cards, config, job)
        pipeline = _pipeline(visit, dataset, job)
        earlier = _earlier(visit, cards, pipeline) if visit.has_model else None
        model = visit.server.encodings.run(job, pipeline.train, dataset, config, earlier)
        accuracy = figures.accuracy(model)
        notes = [accuracy.headline] if accuracy else [UNTESTED] * model.is_untested
        if model.tiles > 1:
            notes.append(f"It reads a picture in tiles, {model.tiles} along its longer side.")
        visit.add_model(model, f"Trained {learnt_from(model)}", notes, job, trained_on=cards)
        view = visit.view
        if (view.project, view.place) == (job.project, "pictures") and not cards.unsorted:
            view.question = Question()
            view.go_to("explain")

    visit.start(job, work)


def learnt_from(model: Model) -> str:
    """Such as "on 12 pictures, and held out 6"."""
    train, total = model.data.splits["train"], model.data.picture_count
    if not total:
        return "from the names"
    used = train.few_shot(model.config.shots, model.config.seed).once_each()
    held_out, others = total - len(train.once_each()), len(model.data.others or ())
    return (
        f"on {counted(len(used), 'picture')}"
        + f" and {others:,} of no class" * bool(others)
        + f", with {held_out:,} more held out" * bool(held_out)
    )


@action
def propose(visit: Visit) -> None:
    """Add the bundled phrases that suit each class, but for those that the user has turned down."""
    job = _begin(visit, Job("Proposing phrases"))

    def work() -> str | None:
        cards = _cards_once_added(visit, job)
        if any(card.inherited for card in cards.classes):  # Its names will have to do.
            cards = cards.without_pictures(cards.pictures)
        bare = tuple(replace(card, inherited=0, phrases=()) for card in cards.classes)
        cards = replace(cards, classes=bare, base=None, learns_from_suggestions=False)
        dataset = _dataset(visit, cards, Config(), job)
        prepare = _pipeline(visit, dataset, job).prepare
        data, _ = visit.server.encodings.run(job, prepare, dataset, Config())
        proposed = defaultdict(list)
        for text, labels in zip(data.candidates.texts, data.candidates.classes, strict=True):
            for label in labels:
                proposed[data.class_ids[label]].append(text)
        with visit.workspace.db.transaction():
            job.require_wanted()
            cards, added = visit.latest_cards(), 0
            for card in cards.classes:
                barred = set(map(key_of_words, (*card.rejected, *card.phrases)))
                barred |= visit.model.decisions.barred(card.id) if visit.has_model else set()
                new = [text for text in proposed[card.id] if key_of_words(text) not in barred]
                cards, added = cards.with_phrases(card.id, [*card.phrases, *new]), added + len(new)
            if not added:
                return "There are no more phrases to propose."
            notes = ["Open a class, remove those that are wrong, and train.", *job.remarks]
            title = f"Proposed {counted(added, 'phrase')}"
            visit.workspace.projects.add(job.project, title, notes, cards=cards)
            return None

    visit.start(job, work)


@action
def suggest_classes(visit: Visit) -> None:
    job = Job("Suggesting classes")
    visit.require_idle(job.title)
    visit.start(job, lambda: visit.keep("pile", _sorted_by_model(visit, visit.cards, job)))


def suggestions(visit: Visit) -> dict[str, Any] | None:
    """What `suggest_classes` found, if that is of this model and covers the whole pile."""
    found = visit.kept("pile")
    is_current = found and visit.has_model and found["model"] == mark_of(visit.model)
    return found if is_current and set(visit.cards.unsorted) <= set(found["pictures"]) else None


def _sorted_by_model(visit: Visit, cards: Cards, job: Job) -> dict[str, Any]:
    """The pile's numbers in `groups`, the surest first, and `hints` of each one's likeliest class.

    A group is a class's id, "next" for the most useful to label, "unsure" or "none".
    """
    model, paths = visit.model, visit.workspace.album.paths(cards.unsorted)
    numbers, embedder = list(paths), visit.pipeline(job).embedder
    pile = visit.server.encodings.run(
        job, sorting.score_pile, model, list(paths.values()), embedder
    )
    answers = zip(numbers, sorting.suggestions(pile), strict=True)
    groups, hints = defaultdict(list), {}
    for number, answer in sorted(answers, key=lambda pair: -(pair[1].probability or 0)):
        if answer.class_index is None:
            groups["none"].append(number)
        elif answer.status == "sure" and len(answer.class_indices) == 1:
            groups[model.data.class_ids[answer.class_index]].append(number)
        else:
            groups["unsure"].append(number)
            hints[number] = [model.data.class_ids[label] for label in answer.class_indices]
    groups["next"] = [numbers[at] for at in sorting.to_label_next(pile, PAGE_SIZE)]
    return {"model": mark_of(model), "pictures": numbers, "groups": groups, "hints": hints}


def _begin(visit: Visit, job: Job) -> Job:
    if visit.project.step.cards is not None:
        visit.require_idle()
        visit.require_idle(job.title)
    if not _is_adding(visit):
        _classes(visit.cards)
    visit.own_cards()
    return job


def _is_adding(visit: Visit) -> bool:
    return any(job.title == ADDING for job in visit.jobs)


def _cards_once_added(visit: Visit, job: Job) -> Cards:
    job.wait_until(lambda: not _is_adding(visit), "Waiting for the pictures")
    return visit.latest_cards()


def _classes(cards: Cards) -> list[Card]:
    if len(used := [card for card in cards.classes if card.is_class]) < 2:
        raise HybridCBMError("Training needs two classes or more. Add pictures to each card.")
    return used


def _dataset(visit: Visit, cards: Cards, config: Config, job: Job) -> Dataset:
    used, titles = _classes(cards), cards.titles
    if len({titles[card.id] for card in used}) < len(used):
        raise HybridCBMError("Two classes have one name. Rename one, or merge them.")
    placed = [(number, card.id) for card in used for number in card.pictures]
    guesses = {}
    if cards.learns_from_suggestions and visit.has_model:
        groups = _sorted_by_model(visit, cards, job)["groups"]
        guesses = {number: card.id for card in used for number in groups[card.id]}
    placed += guesses.items()
    filled = {*(id for _, id in placed), *(card.id for card in used if card.inherited)}
    if filled and (empty := [titles[card.id] for card in used if card.id not in filled]):
        raise HybridCBMError(
            f"There are no pictures of {first_few(empty)}. Add some, or remove it."
        )
    guessed, entries = {*cards.guessed, *guesses}, visit.workspace.album.entries(cards.pictures)

    def example(number: int, id: str) -> Example:
        path, split, family, notes = entries[number]
        group = (notes or {}).get(cards.group_by, "").casefold() or family
        return Example(path, titles[id], split, group, notes, number in guessed)

    examples = [example(*pair) for pair in sorted(placed) if pair[0] in entries]
    others = [
        example(n, card.id) for card in cards.classes if not card.is_class for n in card.pictures
    ]
    is_multi_label = len(dict(placed)) < len(placed)
    listing = Listing("The project", examples, others=others, is_multi_label=is_multi_label)
    classes = [Class(titles[c.id], titles[c.id], c.parent, chosen=True, id=c.id) for c in used]
    phrases = {titles[card.id]: list(card.phrases) for card in used if card.phrases}
    candidates = Candidates(phrases, [], cards.about or None)
    if cards.base:
        return Dataset(listing, classes, candidates, [])
    return replace(Dataset.of(listing, classes, config), candidates=candidates)


def _pipeline(visit: Visit, dataset: Dataset, job: Job) -> Pipeline:
    server, space, translator = visit.server, visit.encoder.space, visit.project.translator
    if not visit.cards.base:
        pictures = [example.picture for example in dataset.listing.examples]
        space = replace(space, mode=usual_mode(space.encoder, pictures, server.device))
    return server.pipeline(space, translator, job, server.embedder(visit.workspace, space, job))


def _earlier(visit: Visit, cards: Cards, pipeline: Pipeline) -> Model | None:
    """What carries the decisions over. Its only pictures are those that the cards cannot show."""
    model, decisions = visit.model, replace(visit.model.decisions, relabels={})
    if cards.base:
        base, relabels = visit.workspace.shelf.load(cards.base), model.decisions.relabels
        ids = base.data.class_ids
        labels = {at: ids.index(to.now) for at, to in relabels.items() if to.now in ids}
        names = tuple(cards.titles.get(id, id) for id in ids)
        data = replace(editing.relabel_pictures(base, labels).data, class_names=names)
        return replace(base, data=data, decisions=decisions)
    if not (model.decisions.count or decisions.dismissed):
        return None  # Its regions' projection may then be fitted afresh, to all the pictures.
    if model.has_regions and cards.tiles not in (0, model.tiles):
        raise HybridCBMError(
            "Your edits to the concepts hold only for the tiles that they were made on. Set the "
            "tiles back, or restore a step from before the edits."
        )
    nothing = {name: split.take(slice(0)) for name, split in model.data.splits.items()}
    space, no_phrases = pipeline.embedder.encoder.space, model.data.candidates.take([])
    data = replace(
        model.data, splits=nothing, others=None, space=space, candidates=no_phrases, suggested=()
    )
    return replace(model, data=data, decisions=decisions)
