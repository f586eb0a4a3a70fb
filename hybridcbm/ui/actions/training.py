"""From a project's cards to its model, under all that the user has decided."""

from dataclasses import replace

from hybridcbm.config import Config
from hybridcbm.data.candidates import Candidates
from hybridcbm.data.dataset import Dataset
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.data.readers.listing import Example, Listing
from hybridcbm.encoders.registry import usual_mode
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class, some
from hybridcbm.method.decisions import key_of_words
from hybridcbm.method.trained import Model
from hybridcbm.method.wording import UNTESTED
from hybridcbm.ui import figures
from hybridcbm.ui.actions import pile
from hybridcbm.ui.actions.steps import add_model
from hybridcbm.ui.actions.uploads import ADDING
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.messages import counted
from hybridcbm.ui.visit import Question, Visit
from hybridcbm.ui.workspace.cards import Card, Cards
from hybridcbm.workbench import editing


def train(visit: Visit) -> None:
    job = Job("Training", changes_model=True)
    _begin(visit)

    def work() -> None:
        cards = _cards_once_added(visit, job)
        config = _config(visit, cards)
        dataset = _dataset(visit, cards, config, job)
        pipeline = _pipeline(visit, dataset, job)
        earlier = _earlier(visit, cards, pipeline)
        model = visit.server.encodings.run(job, lambda: pipeline.train(dataset, config, earlier))
        count, accuracy = model.data.picture_count, figures.accuracy(model)
        title = f"Trained on {counted(count, 'picture')}" if count else "Trained from the names"
        notes = [accuracy.headline] if accuracy else [UNTESTED] * model.is_untested
        add_model(visit, model, title, notes, job, trained_on=cards)
        view = visit.view
        if (view.project, view.place) == (job.project, "pictures") and not cards.unsorted:
            view.focus.question = Question()
            view.go_to("explain")

    visit.start(job, work)


def propose(visit: Visit) -> None:
    """Add the bundled phrases that suit each class, but for those that the user has turned down."""
    job = Job("Proposing phrases")
    _begin(visit)

    def work() -> str | None:
        cards = replace(_cards_once_added(visit, job), base=None, learns_from_suggestions=False)
        own = tuple(replace(card, inherited=0) for card in cards.classes)
        if any(card.inherited for card in cards.classes):  # Its names will have to do.
            own = tuple(replace(card, pictures=()) for card in own)
        dataset = _dataset(visit, replace(cards, classes=own), Config(), job)
        dataset = replace(dataset, candidates=replace(dataset.candidates, by_code={}))
        pipeline = _pipeline(visit, dataset, job)
        data, _ = visit.server.encodings.run(job, lambda: pipeline.prepare(dataset, Config()))
        listed = list(zip(data.candidates.texts, data.candidates.classes, strict=True))
        with visit.workspace.db.transaction():
            job.require_wanted()
            before = after = visit.workspace.projects.get(job.project).step.cards or Cards()
            for label, id in enumerate(data.class_ids):
                if id in before.titles:
                    texts = [text for text, labels in listed if label in labels]
                    new = _not_turned_down(visit, card := before.card(id), texts)
                    after = after.with_phrases(id, [*card.phrases, *new])
            added = sum(len(card.phrases) for card in after.classes)
            added -= sum(len(card.phrases) for card in before.classes)
            if not added:
                return "There are no more phrases to propose."
            notes = ["Open a class, remove those that are wrong, and train.", *job.remarks]
            title = f"Proposed {counted(added, 'phrase')}"
            visit.workspace.projects.add(job.project, title, notes, cards=after)
            return None

    visit.start(job, work)


def _begin(visit: Visit) -> None:
    if visit.project.step.cards is not None:
        visit.require_idle()
    if not any(job.title == ADDING for job in visit.jobs):
        _used(visit.cards)
    visit.own_cards()


def _cards_once_added(visit: Visit, job: Job) -> Cards:
    job.wait_until(lambda: all(e.title != ADDING for e in visit.jobs), "Waiting for the pictures")
    return visit.workspace.projects.get(job.project).step.cards or Cards()


def _not_turned_down(visit: Visit, card: Card, texts: list[str]) -> list[str]:
    barred = visit.model.decisions.barred(card.id) if visit.has_model else set()
    barred |= set(map(key_of_words, (*card.rejected, *card.phrases)))
    return [text for text in texts if key_of_words(text) not in barred]


def _used(cards: Cards) -> list[Card]:
    if len(used := [card for card in cards.classes if not card.is_blank]) < 2:
        raise HybridCBMError("Training needs two classes or more. Add pictures to each card.")
    return used


def _config(visit: Visit, cards: Cards) -> Config:
    config = visit.model.config if visit.has_model else Config()
    # A model of names alone has no dynamic concepts, though nobody chose that.
    ratio = Config.ratio if visit.has_model and visit.model.is_untested else config.ratio
    return replace(config, ratio=ratio, solver="fast", balanced=cards.balanced, multi_label=None)


def _dataset(visit: Visit, cards: Cards, config: Config, job: Job) -> Dataset:
    used, titles = _used(cards), cards.titles
    if len({titles[card.id] for card in used}) < len(used):
        raise HybridCBMError("Two classes have one name. Rename one, or merge them.")
    placed = [(number, card.id) for card in used for number in card.pictures]
    guesses = {}
    if cards.learns_from_suggestions and visit.has_model:
        suggested = pile.sorted_by_model(visit, cards, job)["classes"]
        guesses = {number: id for id in titles for number in suggested.get(id, ())}
    placed += guesses.items()
    filled = {*(id for _, id in placed), *(card.id for card in used if card.inherited)}
    if filled and (empty := [titles[card.id] for card in used if card.id not in filled]):
        raise HybridCBMError(f"There are no pictures of {some(empty)}. Add some, or remove it.")
    guessed, examples = {*cards.guessed, *guesses}, []
    entries = visit.workspace.album.entries(dict(placed))
    for number, id in sorted(each for each in placed if each[0] in entries):
        entry, is_guessed = entries[number], number in guessed
        group = (entry.notes or {}).get(cards.group_by, "").casefold() or entry.family
        examples.append(
            Example(entry.path, titles[id], entry.split, group, entry.notes, is_guessed)
        )
    classes = [Class(titles[c.id], titles[c.id], c.parent, chosen=True, id=c.id) for c in used]
    phrases = {titles[card.id]: list(card.phrases) for card in used if card.phrases}
    listing = Listing("The project", examples, is_multi_label=len(examples) > len(entries))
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
    if not visit.has_model:
        return None
    model, decisions = visit.model, visit.model.decisions
    if cards.base:
        base = visit.workspace.shelf.load(cards.base)
        ids = base.data.class_ids
        labels = {at: ids.index(to.now) for at, to in decisions.relabels.items() if to.now in ids}
        names = tuple(cards.titles.get(id, id) for id in ids)
        data = replace(editing.relabelled(base, labels).data, class_names=names)
        return replace(base, data=data, decisions=replace(decisions, relabels={}))
    if not (decisions.count or decisions.dismissed):
        return None  # Its regions' projection may then be fitted afresh, to all the pictures.
    nothing = {name: split.take(slice(0)) for name, split in model.data.splits.items()}
    space, no_phrases = pipeline.embedder.encoder.space, model.data.candidates.take([])
    data = replace(model.data, splits=nothing, space=space, candidates=no_phrases, suggested=())
    return replace(model, data=data, decisions=replace(decisions, relabels={}))
