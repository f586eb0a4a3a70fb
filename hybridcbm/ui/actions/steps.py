"""Changes to a project's model, each of which ends as a step of its history."""

from collections.abc import Callable, Sequence
from typing import Any

from hybridcbm.errors import HybridCBMError
from hybridcbm.method.accuracy import change_line
from hybridcbm.method.trained import Model
from hybridcbm.ui import figures
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace.cards import Cards

CardsChange = Callable[[Cards], Cards]


def add_model(
    visit: Visit,
    model: Model,
    title: str,
    notes: Sequence[str] = (),
    job: Job | None = None,
    on_cards: CardsChange | None = None,
    then: Callable[[str], object] = lambda _: None,
    **fields: Any,
) -> None:
    """Go on with this model, which was made from the visit's. The cards stay as they are now.

    `on_cards` makes the same change to the cards that has been made to the model. `then` is
    given the new model's name, and what it records is saved with the step.
    """
    workspace, key = visit.workspace, visit.project.key
    stored, accuracy = workspace.shelf.save(model), figures.accuracy(model)
    fields = {"basis": stored, "accuracy": accuracy and accuracy.accuracy} | fields
    try:
        with workspace.db.transaction():
            now = workspace.projects.get(key).step
            if job:
                job.require_wanted()
            if now.model != visit.project.step.model:
                raise HybridCBMError("The model was changed meanwhile, so this was not kept.")
            if on_cards and now.cards and now.trained_on:
                fields |= {"cards": on_cards(now.cards), "trained_on": on_cards(now.trained_on)}
            remarks = [*notes, *dict.fromkeys(job.remarks if job else ())]
            workspace.projects.add(key, title, remarks, model=stored, **fields)
            then(stored)
            if job:
                job.changes_model, job.config = False, None
    except BaseException:
        workspace.shelf.remove([stored])
        raise


def edit_model(visit: Visit, model: Model, title: str, notes: Sequence[str] = ()) -> None:
    """For a change that took no time to make."""
    visit.require_idle()
    visit.own()
    add_model(visit, model, title, notes)
    visit.refresh()


def start_fit(visit: Visit, job: Job, title: str, fit: Callable[[], Model], **fields: Any) -> None:
    """Only a later retrain may take the place of a job that changes the model."""
    visit.model.data.require_pictures("this needs them")
    visit.require_idle(but_for_a_retrain=job.config is not None)
    visit.own()
    for earlier in (each for each in visit.jobs if each.config):
        earlier.is_replaced = True
        earlier.cancelled.set()
    job.changes_model = True

    def work() -> None:
        model = fit()
        add_model(visit, model, title, [change_line(visit.model, model)], job, **fields)

    visit.start(job, work)
