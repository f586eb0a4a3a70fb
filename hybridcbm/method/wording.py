"""The words in which every front end gives an explanation."""

from hybridcbm.method.bank import Concept
from hybridcbm.method.explanation import Evidence, Explanation

NONE_OF_THESE = "none of these"
OUT_OF_SCOPE = "This picture is unlike the training pictures of every class."
UNTESTED = "Untested: this model was made from class names alone, and has seen no picture."
REVIEW = "A person should check this answer: it has too little in its favour."


def answer(why: Explanation) -> str:
    """Each class with its probability. A picture that is out of scope is given neither."""
    return ", ".join(f"{e.class_name} {e.probability:.0%}" for e in why.found) or NONE_OF_THESE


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
    """A score under the training mean does not show that the thing is missing, so say only that."""
    return (
        evidence.concept.text if evidence.score >= 0 else f"low score for {evidence.concept.text}"
    )


def sighting(evidence: Evidence) -> str:
    """What the check found. Nothing for a concept with no name, or a low score."""
    if evidence.presence is None or evidence.score < 0:
        return ""
    return {True: "seen", False: "not seen", None: "cannot tell if seen"}[evidence.seen]


def trust_note(concept: Concept) -> str:
    """What a reader should know of a concept's name. Mostly nothing."""
    marks = ["renamed"] * (concept.edit == "renamed")
    return ", ".join(marks + ["weak name"] * (concept.is_weak and concept.edit == "renamed"))


def cut_off(why: Explanation, shown: list[Evidence]) -> str:
    """The terms that a screen leaves out, counted and summed. Empty if there are none."""
    indices = {each.index for each in shown}
    rest = [each.contribution for each in why.evidence if each.index not in indices]
    return (
        f"{len(rest)} smaller term{'s' * (len(rest) > 1)}, {sum(rest):+.2f} in all" if rest else ""
    )
