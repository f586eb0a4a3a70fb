"""What the model makes of the unsorted pictures."""

from collections import defaultdict
from typing import Any

from hybridcbm.budgets import A_PAGE
from hybridcbm.ui.jobs import Job
from hybridcbm.ui.visit import Visit
from hybridcbm.ui.workspace.cards import Cards
from hybridcbm.workbench import sorting

SUGGESTING = "Suggesting classes"


def known(visit: Visit) -> dict[str, Any] | None:
    """What `sorted_by_model` gave, if it is of this model and covers the whole pile."""
    version, found = visit.workspace.result(visit.project.key, "pile")
    is_current = found and version == visit.project.step.model
    return found if is_current and set(visit.cards.unsorted) <= set(found["pictures"]) else None


def suggest(visit: Visit) -> None:
    if any(job.title == SUGGESTING for job in visit.jobs):
        return
    job = Job(SUGGESTING)

    def work() -> None:
        found = sorted_by_model(visit, visit.cards, job)
        visit.workspace.keep_result(job.project, "pile", str(visit.project.step.model), found)

    visit.start(job, work)


def sorted_by_model(visit: Visit, cards: Cards, job: Job) -> dict[str, Any]:
    """Lists of pictures' numbers: those that it is sure of by `classes`, the surest first.

    `next` are the most useful to label, `unsure` and `none` are the rest, and `hints` has the
    likeliest class of each unsure one.
    """
    model, paths = visit.model, visit.workspace.album.paths(cards.unsorted)
    numbers, embedder = list(paths), visit.pipeline(job).embedder
    pile = visit.server.encodings.run(
        job, lambda: sorting.look_at(model, list(paths.values()), embedder)
    )
    answers = dict(zip(numbers, sorting.suggestions(pile), strict=True))
    classes, unsure, none, hints = defaultdict(list), [], [], {}
    for number in sorted(numbers, key=lambda number: -(answers[number].probability or 0)):
        if (label := answers[number].class_index) is None:
            none.append(number)
        elif answers[number].status == "sure" and len(answers[number].class_indices) == 1:
            classes[model.data.class_ids[label]].append(number)
        else:
            unsure.append(number)
            hints[str(number)] = model.data.class_ids[label]
    useful = [numbers[at] for at in sorting.to_label_next(pile, A_PAGE)]
    lists = {"pictures": numbers, "next": useful, "unsure": unsure, "none": none}
    return lists | {"classes": classes, "hints": hints}
