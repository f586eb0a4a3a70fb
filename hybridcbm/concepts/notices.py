"""Telling the user what became of their phrases, and of the classes that have none."""

import logging
from collections import Counter

import numpy as np

from hybridcbm.concepts.phrases import verdicts, why_it_cannot_count
from hybridcbm.model.classes import some
from hybridcbm.model.problem import Problem
from hybridcbm.model.trained import Model

log = logging.getLogger(__name__)
_LISTED = 40
_BECAUSE = {
    "used": "used",
    "not found": "not found in the pictures",
    "true of every class": "true of every class, so it tells none apart",
    "twin": "a twin of {twin_of!r}",
    "outdone": "not needed, as other phrases tell the class better",
    "removed": "removed or renamed by you",
}


def own_verdicts(problem: Problem, model: Model) -> list[dict[str, str]]:
    """Of the user's phrases: `phrase`, `class`, `verdict`, and `twin_of` for a twin.

    A phrase that is open to every class gets one answer, from the class where it did best.
    """
    data, best = model.data, dict[tuple[str, str], dict[str, str]]()
    suggested = {data.class_names[label] for label in data.suggested}
    general = {
        text
        for text, own in zip(data.candidates.texts, data.candidates.classes, strict=True)
        if not own
    }
    standing = ["used", "twin", "outdone", "true of every class", "not found", "removed"]
    answers = [
        each
        for each in verdicts(problem, model.bank, model.head.weights)
        if each["class"] not in suggested
    ]
    for each in sorted(answers, key=lambda each: standing.index(each["verdict"])):
        is_shared = each["phrase"] in general and each["verdict"] != "used"
        best.setdefault(
            (each["phrase"], "" if is_shared else each["class"]),
            each | {"class": ""} if is_shared else each,
        )
    used = {phrase for (phrase, _), each in best.items() if each["verdict"] == "used"}
    rows = [each for (phrase, name), each in best.items() if name or phrase not in used]
    return sorted(rows + _of_added(problem, model), key=lambda each: each["class"])


def verdict_line(answer: dict[str, str]) -> str:
    whose = f"{answer['class']}: " if answer["class"] else ""
    return f"{whose}{answer['phrase']!r} is {_BECAUSE[answer['verdict']].format(**answer)}."


def report_on_phrases(problem: Problem, model: Model) -> None:
    bank, names, wanted = model.bank, model.data.class_names, model.config.static_per_class
    counts = (bank.names.membership(len(names)) & ~bank.is_dynamic).sum(1)
    if few := [
        f"{name} ({count})" for name, count in zip(names, counts, strict=True) if count < wanted
    ]:
        message = "Fewer than %d phrases were found in the pictures of %d classes, so those have fewer static concepts: %s."
        log.warning(message, wanted, len(few), some(few))
    if unnamed := sum(concept.is_unnamed for concept in bank.entries):
        log.info(
            "%d dynamic concepts are unnamed, as no name held up. Their crops show them.", unnamed
        )
    if len(model.data.suggested) < len(names) and model.config.solver == "fast" and wanted:
        _report_verdicts(own_verdicts(problem, model))
    warn_of_idle_phrases(problem, model)


def warn_of_idle_phrases(problem: Problem, model: Model) -> None:
    for each in _of_added(problem, model):
        if each["verdict"] != "used":
            log.warning("Your phrase has no weight. %s", verdict_line(each))


def _report_verdicts(answers: list[dict[str, str]]) -> None:
    if len(answers) <= _LISTED:
        log.info("Your phrases:\n%s", "\n".join(f"  {verdict_line(each)}" for each in answers))
        return
    counts = ", ".join(
        f"{count} {verdict}"
        for verdict, count in Counter(each["verdict"] for each in answers).most_common()
    )
    log.info("Your phrases: %s. `hybridcbm edit MODEL --phrases` lists them.", counts)


def _of_added(problem: Problem, model: Model) -> list[dict[str, str]]:
    bank, answers = model.bank, []
    for index in np.flatnonzero([each.id.startswith("added") for each in bank.entries]).tolist():
        for label in bank[index].classes:
            is_used = model.head.weights[label, index] > 0
            verdict = "used" if is_used else why_it_cannot_count(problem, label, bank.take([index]))
            answers.append(
                {
                    "phrase": bank[index].text,
                    "class": model.data.class_names[label],
                    "verdict": verdict,
                }
            )
    return answers
