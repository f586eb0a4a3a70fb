"""The words in which every front end gives an explanation, and tells what became of each phrase."""

import logging
from collections import Counter
from collections.abc import Iterator

import numpy as np

from hybridcbm.encoders.space import directions, tensor
from hybridcbm.language.classes import first_few
from hybridcbm.limits import LISTED_IN_A_REPORT
from hybridcbm.method.bank import Concept, ConceptBank
from hybridcbm.method.explanation import Evidence, Explanation
from hybridcbm.method.presence import PresenceCheck
from hybridcbm.method.problem import Problem
from hybridcbm.method.selection import TWIN, grade, graded_candidates
from hybridcbm.method.trained import Model

log = logging.getLogger(__name__)
NONE_OF_THESE = "none of these"
OUT_OF_SCOPE = "This picture is unlike the training pictures of every class."
UNTESTED = "Untested: this model was made from class names alone, and has seen no picture."
REVIEW = "A person should check this answer: it has too little in its favour."

PhraseVerdict = dict[str, str]
"""`phrase`, `class`, `verdict`, and for a twin `twin_of`."""
# From the verdict that is nearest to being used, to the one that is furthest.
_VERDICTS = {
    "used": "used",
    "twin": "a twin of {twin_of!r}",
    "outdone": "not needed, as other concepts tell the class better",
    "true of every class": "true of every class, so it tells none apart",
    "not found": "not found in the pictures",
    "removed": "removed or renamed by you",
}
# The verdict on a phrase that is not used, by its grade in `selection.py`.
_BY_GRADE = ("outdone", "not found", "true of every class", "outdone")


def answer(why: Explanation) -> str:
    """Each class with its probability. A picture that is out of scope is given neither."""
    return (
        ", ".join(f"{own.class_name} {own.probability:.0%}" for own in why.found) or NONE_OF_THESE
    )


def remarks(why: Explanation) -> list[str]:
    """What a reader must know beside the answer."""
    lines = []
    if why.out_of_scope:
        lines.append(f"{OUT_OF_SCOPE} The least unlike class is {why.top_classes[0][0]}.")
    elif why.needs_review:
        lines.append(REVIEW)
    if why.also_shows:
        lines.append(f"Another part of the picture looks like {why.also_shows}.")
    return lines + [UNTESTED] * why.untested


def phrase(evidence: Evidence) -> str:
    """A term's text. A low score does not show that the thing is missing, so it says only that."""
    return "low score for " * (evidence.score < 0) + evidence.concept.text


def sighting(evidence: Evidence) -> str:
    """What the check found. Nothing for a concept with no name, or a low score."""
    if evidence.presence is None or evidence.score < 0:
        return ""
    return {True: "seen", False: "not seen", None: "cannot tell if seen"}[evidence.seen]


def trust_note(concept: Concept) -> str:
    """What a reader should know of a concept's name. Mostly nothing."""
    if concept.edit != "renamed":
        return ""
    return "renamed, weak name" if concept.is_weak else "renamed"


def cut_off(why: Explanation, shown: list[Evidence]) -> str:
    """The terms that a screen leaves out, counted and summed. Empty if there are none."""
    indices = {term.index for term in shown}
    rest = [term.contribution for term in why.evidence if term.index not in indices]
    return (
        f"{len(rest)} smaller term{'s' * (len(rest) > 1)}, {sum(rest):+.2f} in all" if rest else ""
    )


def verdict_line(verdict: PhraseVerdict) -> str:
    whose = f"{verdict['class']}: " if verdict["class"] else ""
    return f"{whose}{verdict['phrase']!r} is {_VERDICTS[verdict['verdict']].format(**verdict)}."


def own_verdicts(problem: Problem, model: Model) -> list[PhraseVerdict]:
    """What became of each phrase that the user listed or added, class by class.

    A phrase that was open to every class is given for each class that uses it. If none does, it is
    given once, with no class, and with the best verdict that it got.
    """
    candidates, standing = model.data.candidates, list(_VERDICTS)
    general = {
        text for text, own in zip(candidates.texts, candidates.classes, strict=True) if not own
    }
    every = (*_listed_verdicts(problem, model), *_added_verdicts(problem, model))
    latest = {(verdict["phrase"].casefold(), verdict["class"]): verdict for verdict in every}
    verdicts, told = [], set()
    for verdict in sorted(latest.values(), key=lambda own: standing.index(own["verdict"])):
        if verdict["phrase"] not in general or verdict["verdict"] == "used":
            verdicts.append(verdict)
        elif verdict["phrase"] not in told:
            verdicts.append(verdict | {"class": ""})
        told.add(verdict["phrase"])
    return sorted(verdicts, key=lambda own: own["class"])


def _listed_verdicts(problem: Problem, model: Model) -> Iterator[PhraseVerdict]:
    """A verdict on each candidate of each class whose phrases the user gave."""
    data, is_static = problem.data, ~model.bank.is_dynamic
    meanings, listed = directions(data.candidates.vectors, data.reference), data.class_candidates
    for label in sorted(set(range(problem.class_count)) - set(data.suggested)):
        used = model.bank.take(np.flatnonzero(is_static & (model.head.weights[label] > 0)))
        used_texts = {*used.texts, *(concept.former_text for concept in used.entries)}
        used_meanings = directions(used.name_vectors, data.reference)
        for row in np.flatnonzero(listed[label]):
            text, likeness = data.candidates.texts[row], used_meanings @ meanings[row]
            why = {"verdict": _BY_GRADE[graded_candidates(problem)[1][label, row]]}
            if text in used_texts:
                why = {"verdict": "used"}
            elif not problem.open_candidates[label, row]:
                why = {"verdict": "removed"}
            elif why["verdict"] == "outdone" and (likeness > TWIN).any():
                why = {"verdict": "twin", "twin_of": used.texts[likeness.argmax()]}
            yield {"phrase": text, "class": data.class_names[label], **why}


def _added_verdicts(problem: Problem, model: Model) -> Iterator[PhraseVerdict]:
    """A verdict on each phrase that the user added to a class by name."""
    for index, concept in enumerate(model.bank.entries):
        # One that was renamed since is still known by its id.
        is_added = concept.edit == "added" or concept.id.startswith("added")
        for label in concept.classes if is_added and concept.kind == "static" else ():
            verdict = "used"
            if model.head.weights[label, index] <= 0:
                verdict = _BY_GRADE[grade(problem, label, model.bank.take([index]))[1]]
            yield {
                "phrase": concept.text,
                "class": model.data.class_names[label],
                "verdict": verdict,
            }


def report_on_phrases(problem: Problem, model: Model) -> None:
    """Log what a user should know of a new model's concepts."""
    data, wanted = model.data, model.config.static_per_class
    static = model.bank.names.membership(problem.class_count) & ~model.bank.is_dynamic
    counts = zip(data.class_names, static.sum(1), strict=True)
    few = [f"{name} ({count})" for name, count in counts if count < wanted]
    # With a table of concept labels, the user has said what there is.
    if few and not any(lesson.family for lesson in model.decisions.lessons):
        log.warning(
            "Fewer than %d phrases were found in the pictures of %d classes, so those have fewer "
            "static concepts: %s.",
            wanted,
            len(few),
            first_few(few),
        )
    if not model.has_regions:  # No phrase was then dropped as absent.
        _warn_of_unseen_phrases(problem, model.bank, static)
    if weak := sum(concept.likeness for concept in model.bank.entries):
        log.info("%d dynamic concepts have a doubtful name, which is shown as a likeness.", weak)
    has_own_phrases = len(data.suggested) < problem.class_count
    if has_own_phrases and not wanted:
        log.info("At this ratio a class has no static concept, so none of your phrases is one.")
    elif has_own_phrases and model.config.solver == "fast":
        verdicts = own_verdicts(problem, model)
        if len(verdicts) <= LISTED_IN_A_REPORT:
            log.info("Your phrases:\n  %s", "\n  ".join(map(verdict_line, verdicts)))
        else:
            tally = Counter(own["verdict"] for own in verdicts).most_common()
            summary = ", ".join(f"{count} {verdict}" for verdict, count in tally)
            log.info("Your phrases: %s. `hybridcbm edit MODEL --phrases` lists them.", summary)
    warn_of_idle_phrases(problem, model)


def warn_of_idle_phrases(problem: Problem, model: Model) -> None:
    """Say why a phrase that the user added by name does not count for its class."""
    for verdict in _added_verdicts(problem, model):
        if verdict["verdict"] != "used":
            log.warning("Your phrase has no weight. %s", verdict_line(verdict))


def _warn_of_unseen_phrases(problem: Problem, bank: ConceptBank, static: np.ndarray) -> None:
    """Name the classes whose best phrase is unlikely in half of their pictures, if most are."""
    data, poor = problem.data, []
    for label, own in enumerate(static & bank.where(lambda concept: not concept.is_class_name)):
        if data.reference and own.any():
            check = PresenceCheck(data.reference, bank.name_vectors[own])
            if check(tensor(problem.pictures_of(label).vectors)).amax(1).median() < 0.1:
                poor.append(data.class_names[label])
    if 2 * len(poor) > problem.class_count:  # One class alone may only be hard for the check.
        log.warning(
            "The phrases fit %d of the %d classes badly: %s. Most of their pictures show none of "
            "them. Give phrases that say what sets these classes apart.",
            len(poor),
            problem.class_count,
            first_few(poor),
        )
