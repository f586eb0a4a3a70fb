"""Telling the user what became of their phrases, and of the classes that have none."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hybridcbm.budgets import LISTED_IN_A_REPORT
from hybridcbm.encoders.space import directions, tensor
from hybridcbm.language.classes import some
from hybridcbm.method.bank import ConceptBank
from hybridcbm.method.presence import PresenceCheck
from hybridcbm.method.problem import STUDIED, Problem
from hybridcbm.method.selection import TWIN, assess, least_telling, telling
from hybridcbm.method.trained import Model

log = logging.getLogger(__name__)
PhraseVerdict = dict[str, str]
"""`phrase`, `class`, `verdict`, and for a twin `twin_of`."""
# A class is badly described if its best phrase has under this chance in half of its pictures.
_UNLIKELY = 0.1
# From the verdict that is nearest to being used, to the one that is furthest.
_WORDING = {
    "used": "used",
    "twin": "a twin of {twin_of!r}",
    "outdone": "not needed, as other concepts tell the class better",
    "true of every class": "true of every class, so it tells none apart",
    "not found": "not found in the pictures",
    "removed": "removed or renamed by you",
}


def own_verdicts(problem: Problem, model: Model) -> list[PhraseVerdict]:
    """What became of each phrase that the user listed or added, class by class.

    A phrase that was open to every class is given for each class that uses it. If none does, it is
    given once, with no class, and with the best verdict that it got.
    """
    data, added = model.data, _of_added_phrases(problem, model)
    from_vocabulary = {data.class_names[label] for label in data.suggested}
    pairs = zip(data.candidates.texts, data.candidates.classes, strict=True)
    open_to_all = {text for text, classes in pairs if not classes}
    told = {(each["phrase"].casefold(), each["class"]) for each in added}
    listed, unused = list(added), dict[str, list[PhraseVerdict]]()
    for each in verdicts(problem, model.bank, model.head.weights):
        if each["class"] in from_vocabulary or (each["phrase"].casefold(), each["class"]) in told:
            continue
        if each["phrase"] in open_to_all and each["verdict"] != "used":
            unused.setdefault(each["phrase"], []).append(each)
        else:
            listed.append(each)
    answered, standing = {each["phrase"] for each in listed}, list(_WORDING)
    for phrase, own in unused.items():
        if phrase not in answered:
            listed.append(
                min(own, key=lambda each: standing.index(each["verdict"])) | {"class": ""}
            )
    return sorted(listed, key=lambda each: (each["class"], standing.index(each["verdict"])))


def verdict_line(verdict: PhraseVerdict) -> str:
    whose = f"{verdict['class']}: " if verdict["class"] else ""
    return f"{whose}{verdict['phrase']!r} is {_WORDING[verdict['verdict']].format(**verdict)}."


def report_on_phrases(problem: Problem, model: Model) -> None:
    """Log what a user should know of a new model's concepts."""
    data, config = model.data, model.config
    _warn_of_few_static_concepts(model)
    if not model.has_regions:
        _warn_of_unseen_phrases(model)
    if weak := sum(concept.likeness for concept in model.bank.entries):
        log.info("%d dynamic concepts have a doubtful name, which is shown as a likeness.", weak)
    has_own_phrases = len(data.suggested) < len(data.class_names)
    if has_own_phrases and not config.static_per_class:
        log.info("At this ratio a class has no static concept, so none of your phrases is one.")
    elif has_own_phrases and config.solver == "fast":
        _report_verdicts(own_verdicts(problem, model))
    warn_of_idle_phrases(problem, model)


def warn_of_idle_phrases(problem: Problem, model: Model) -> None:
    """Say why a phrase that the user added by name does not count for its class."""
    for each in _of_added_phrases(problem, model):
        if each["verdict"] != "used":
            log.warning("Your phrase has no weight. %s", verdict_line(each))


def _warn_of_few_static_concepts(model: Model) -> None:
    """Not where a table of concept labels gives them: the user has then said what there is."""
    if any(lesson.family for lesson in model.decisions.lessons):
        return
    wanted = model.config.static_per_class
    pairs = zip(model.data.class_names, _static_by_class(model).sum(1), strict=True)
    if few := [f"{name} ({count})" for name, count in pairs if count < wanted]:
        log.warning(
            "Fewer than %d phrases were found in the pictures of %d classes, so those have fewer "
            "static concepts: %s.",
            *(wanted, len(few), some(few)),
        )


def _warn_of_unseen_phrases(model: Model) -> None:
    """Without regions no phrase is dropped as absent, so name the classes whose phrases may be."""
    bank, names, reference = model.bank, model.data.class_names, model.data.reference
    if reference is None:
        return
    train, poor = model.data.splits["train"].few_shot(STUDIED, 0), []
    is_name = np.array([each.is_class_name for each in bank.entries], bool)
    for label, static in enumerate(_static_by_class(model) & ~is_name):
        if static.any():
            check = PresenceCheck(reference, bank.name_vectors[static])
            chances = check(tensor(train.vectors[train.labels == label]), None)
            if chances.amax(1).median() < _UNLIKELY:
                poor.append(names[label])
    if 2 * len(poor) > len(names):  # One class alone may only be hard for the check.
        log.warning(
            "The phrases fit %d of the %d classes badly: %s. Most of their pictures show none of "
            "them. Give phrases that say what sets these classes apart.",
            *(len(poor), len(names), some(poor)),
        )


def _static_by_class(model: Model) -> np.ndarray:
    """Classes by concepts: whether the concept is one of the class's static ones."""
    return model.bank.names.membership(len(model.data.class_names)) & ~model.bank.is_dynamic


def _report_verdicts(listed: Sequence[PhraseVerdict]) -> None:
    if len(listed) <= LISTED_IN_A_REPORT:
        log.info("Your phrases:\n%s", "\n".join(f"  {verdict_line(each)}" for each in listed))
        return
    counts = Counter(each["verdict"] for each in listed).most_common()
    summary = ", ".join(f"{count} {verdict}" for verdict, count in counts)
    log.info("Your phrases: %s. `hybridcbm edit MODEL --phrases` lists them.", summary)


def _of_added_phrases(problem: Problem, model: Model) -> list[PhraseVerdict]:
    found = []
    for index, concept in enumerate(model.bank.entries):
        # One that was renamed since is still known by its id.
        is_added = concept.edit == "added" or concept.id.startswith("added")
        for label in concept.classes if is_added and concept.origin == "phrase" else ():
            verdict = "used"
            if model.head.weights[label, index] <= 0:
                verdict = why_it_cannot_count(problem, label, model.bank.take([index]))
            name = model.data.class_names[label]
            found.append({"phrase": concept.text, "class": name, "verdict": verdict})
    return found


def verdicts(problem: Problem, bank: ConceptBank, weights: np.ndarray) -> list[dict[str, str]]:
    """For each phrase that was listed for a class: whether it is used, and if not, why."""
    data, answers = problem.data, []
    listed = data.candidates.membership(problem.class_count)
    is_general = ~listed.any(0)
    for label, name in enumerate(data.class_names):
        used = [at for at in np.flatnonzero(weights[label] > 0) if not bank[at].is_dynamic]
        assessed, texts = assess(problem, label), [bank[at].text for at in used]
        names = {text for at in used for text in (bank[at].text, bank[at].former_text)}
        likeness = assessed.directions @ directions(bank.name_vectors[used], data.reference).T
        place_of = {row: at for at, row in enumerate(assessed.rows.tolist())}
        for row in np.flatnonzero(listed[label] | is_general).tolist():
            answer, at = {"phrase": data.candidates.texts[row], "class": name}, place_of.get(row)
            verdict = "outdone"
            if answer["phrase"] in names:
                verdict = "used"
            elif not problem.open_candidates[label, row]:
                verdict = "removed"
            elif at is not None and not assessed.is_found[at]:
                verdict = "not found"
            elif at is not None and not assessed.earns_a_place[at]:
                verdict = "true of every class"
            elif at is not None and used and likeness[at].max() > TWIN:
                verdict, answer["twin_of"] = "twin", texts[int(likeness[at].argmax())]
            answers.append(answer | {"verdict": verdict})
    return answers


def why_it_cannot_count(problem: Problem, label: int, concept: ConceptBank) -> str:
    """For one phrase that the user added, and that got no weight."""
    study, is_own = problem.study_of(label)
    how_telling = float(telling(tensor(problem.scores(concept, study)), is_own))
    if how_telling < 0:
        return "not found"
    return "true of every class" if how_telling < least_telling(len(study)) else "outdone"
