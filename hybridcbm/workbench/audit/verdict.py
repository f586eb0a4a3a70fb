"""The few lines that come first: what was found, what is clean, and what was not checked."""

from collections.abc import Sequence

from hybridcbm.workbench.audit.finding import Finding, counted, listed
from hybridcbm.workbench.audit.strays import crosses_a_line

TITLES = {"found": "Found", "clean": "Checked, and clean", "not_checked": "Not checked"}
SECTIONS = {
    "shortcuts": "Shortcuts that the model uses",
    "questions": "Decides a class, and only you can say whether it should",
    "surroundings": "With the subject hidden",
    "associations": "What else goes with the classes",
    "harmless": "Goes with a class, but hardly fools the model",
    "untried": "Goes with a class, and is neither proved nor cleared",
    "mislabelled": "Probable wrong labels",
    "confused": "Classes that the model cannot tell apart",
    "duplicates": "Duplicates",
    "outliers": "Unlike every class",
    "needs_pictures": "Classes that need more pictures",
}


def found_lines(findings: Sequence[Finding]) -> list[str]:
    """A line for each shortcut and suspicion, and one for each other kind of finding."""

    def of(section: str) -> list[Finding]:
        return [each for each in findings if each.section == section]

    lines = [each.headline for section in SECTIONS for each in of(section) if each.headline]
    facts = [e.fields for e in of("associations") if e.fields["confirmed"] and not e.headline]
    if facts:
        names = [f"“{e['name']}”" if e["source"] == "column" else f"the {e['name']}" for e in facts]
        lines.append(
            f"The classes go with {listed(names)}. That is a fault unless it is what makes a class."
        )
    if doubted := of("mislabelled"):
        lines.append(f"{counted(len(doubted), 'label')} may be wrong.")
    if pairs := [" from ".join(each.fields["classes"]) for each in of("confused")]:
        lines.append(f"The model cannot tell {listed(pairs, 3)}.")
    if crossing := sum(map(crosses_a_line, of("duplicates"))):
        lines.append(
            f"{counted(crossing, 'picture has', 'pictures have')} a copy in another class or split."
        )
    if strays := of("outliers"):
        lines.append(f"{counted(len(strays), 'picture is', 'pictures are')} unlike every class.")
    if thin := [each.fields["class"] for each in of("needs_pictures")]:
        lines.append(f"More pictures are needed of {listed(thin)}.")
    return lines
