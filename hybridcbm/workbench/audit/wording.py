"""All that an audit says. Each sentence is a format string, filled with a result's fields.

A list is written as "a, b and c". `{count:cat|cats}` counts, and `{path:file}` drops the folders.
"""

from collections.abc import Sequence
from pathlib import PureWindowsPath
from string import Formatter
from typing import Any

from hybridcbm.workbench.audit.checks import Finding, Note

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

_FINDINGS = {
    "suspect": "{classes}: {description}, in {share:.0%} of the pictures.",
    "moved": "Put on {tried:picture|pictures} of other classes, it fooled {fooled}.",
    "not moved": "It was not tried.",
    "hidden": "Hidden in {hidden} that have it, it weakened the right answer in {weakened} and "
    "lost it in {lost}.",
    "alone": "With the subject hidden, it made the model sure in {sure_alone} of {alone}.",
    "trait": "It is a trait of whole files.",
    "border": "It runs along all four edges.",
    "writing": "It looks like writing or a label.",
    "constant": "It is the very same in pictures that otherwise differ.",
    "question": "If it belongs to the class, dismiss this. If it does not, repair it.",
    "outside": "The model uses evidence outside the subject.",
    "surroundings": "With the subject hidden, what is left gives the right class for "
    "{accuracy:.0f}% of {pictures} pictures. With the subject it is {with_subject:.0f}%, and "
    "guessing gets {chance:.0f}%.",
    "given away": "It gives away {classes}.",
    "fact": "The classes go with {title}.",
    "idle fact": "The classes do not go with {title}.",
    "suspicion": "“{name}” is confirmed: it is seen in {seen_in} more than in {less_seen_in}.",
    "accuracy alone": "Alone, it gives the right class for {accuracy:.0f}% of the pictures, where "
    "guessing gets {chance:.0f}%.",
    "tells": "It tells {classes} from the rest.",
    "leaning": "The model is right on {right_against:.0f}% of the {against} pictures in which it "
    "points to another class, and on {right_with:.0f}% of the rest.",
    "leaning unknown": "Too few pictures go against it to show how much the model leans on it: "
    "add some that do.",
    "mislabelled": "{picture:file} is labelled {label}, but looks like {suggested}.",
    "confused": "The model cannot tell {classes[0]} from {classes[1]}: it takes {mistakes} of "
    "their {pictures} pictures for the other class.",
    "duplicate": "{captions} are copies, or show the same object.",
    "leak": "They are in different classes or splits.",
    "outlier": "{picture:file} is labelled {label}, but is unlike every class.",
    "thin": "{class} has {pictures:training picture|training pictures}.",
    "recall": "{recall}% of those that were held out are right.",
    "no recall": "None could be held out.",
}
_CAPTIONS = {
    "hidden and right": "Hidden, and the answer is the same",
    "hidden and lost": "Hidden, and no longer right",
    "fooled": "Moved to {label}, which it fooled",
    "still right": "{label}, still right",
    "no longer right": "{label}, no longer right",
    "most": "Most: {label}",
    "least": "Least: {label}",
    "mistake": "{names[0]}, taken for {names[1]}",
    "copy": "{picture:file} ({label}, {split})",
}
_CLEAN = {
    "needs the subject": "The model needs the subject: with that hidden, {with_subject:.0f}% right "
    "falls to {accuracy:.0f}%.",
    "no part": "No mark or other part off the subject fooled the model, in {count:class|classes}.",
    "no trait": "No colour cast, exposure, blur, grain, size or format fooled the model, in "
    "{count:class|classes}.",
    "idle facts": "The classes do not go with {titles}.",
    "even suspicion": "“{name}” is not confirmed: it does not differ clearly between the classes.",
    "no doubt": "No label is in doubt, of the {count} that were checked.",
    "no duplicate": "No picture is a copy of another.",
    "no leak": "{count:picture repeats|pictures repeat} another, but only within a class and a "
    "split, which flatters no figure.",
    "no outlier": "No picture is unlike every class.",
}
_NOT_CHECKED = {
    "several classes": "{check}: this check needs one class a picture.",
    "no pictures": "Shortcuts were not looked for: the training pictures are not on this machine.",
    "no regions": "Marks, surroundings and the subject's part: this model's encoder gives no "
    "regions of a picture.",
    "nothing to hide": "The accuracy with the subject hidden: nothing is held out.",
    "unclear subject": "Whether the model needs the subject: {pictures} pictures gave no clear "
    "answer.",
    "small classes": "Shortcuts of {classes}: that takes {least} distinct pictures of a class on "
    "this machine.",
    "untried": "{count:suspect|suspects}, neither proved nor cleared: the trials disagreed, had no "
    "picture to use, or stopped at about two encodings for each picture.",
    "few for facts": "What else goes with the classes: too few pictures.",
    "no columns": "Other columns: the model has no label table that has any.",
    "not in the files": "The {name}: the files record none.",
    "no files": "The {name}: the files are not on this machine.",
    "rare values": "Whether the classes go with {title}: too few pictures share a value to tell.",
    "few for suspicions": "“{name}”: this model has too few pictures to look in.",
    "unseen suspicion": "“{name}” is not confirmed: the encoder does not see it in these pictures. "
    "Either it is rare there, or the encoder cannot see it.",
    "few for labels": "Labels: no picture can be held out to check them.",
    "swapped": "Whether labels are swapped between classes that the model cannot tell apart.",
    "unanswered": "The labels of {count:picture|pictures} that cannot be held out, as a copy of a "
    "training picture or all that its class has.",
}
_ACCURACY = "The accuracy was {before:.1f}%, and is {after:.1f}% now."
_REPAIRS = {
    "repaired": "{classes}, {description}: of {tried} pictures, it fooled {before}, and now "
    "{after}.",
    "regions": "Regions that are ignored from now on: {count}.",
    "relabelled": "Labels changed: {relabelled}.",
    "accuracy": _ACCURACY,
    "flattered accuracy": _ACCURACY
    + " If its pictures show the shortcut too, the first figure was flattered.",
    "nothing to repair": "There was nothing to repair, so the model is as it was.",
}
# In the verdict, a finding with one of these sentences has a line of its own.
_HEADLINES = {
    **dict.fromkeys(
        ("trait", "border", "writing", "constant"),
        "A shortcut for {classes}: {description}. " + _FINDINGS["moved"],
    ),
    "question": "Should this decide the class? {classes}: {description}. Look at its pictures.",
    "outside": _FINDINGS["outside"] + " " + _FINDINGS["surroundings"],
    "suspicion": _FINDINGS["suspicion"],
}
# Those with one of these share a line, in which the second format names each.
_SUMMARIES = {
    "fact": (
        "The classes go with {names}. That is a fault unless it is what makes a class.",
        "{title}",
    ),
    "mislabelled": ("{count:label|labels} may be wrong.", ""),
    "confused": ("The model cannot tell {names}.", "{classes[0]} from {classes[1]}"),
    "leak": ("{count:picture has|pictures have} a copy in another class or split.", ""),
    "outlier": ("{count:picture is|pictures are} unlike every class.", ""),
    "thin": ("More pictures are needed of {names}.", "{class}"),
}
_SENTENCES = _FINDINGS | _CAPTIONS | _CLEAN | _NOT_CHECKED | _REPAIRS


def say(sentence: str, /, **fields: Any) -> str:
    """The sentence that has this name, filled in."""
    return _fill(_SENTENCES[sentence], **fields)


def text_of(finding: Finding) -> str:
    return " ".join(say(sentence, **finding.fields) for sentence in finding.sentences)


def verdict(findings: list[Finding], notes: list[Note], dismissed: int) -> dict[str, list[str]]:
    """The few lines that come first: what was found, what is clean, and what was not checked."""
    found = [
        _fill(line, **finding.fields)
        for sentence, line in _HEADLINES.items()
        for finding in findings
        if sentence in finding.sentences
    ]
    for sentence, (line, name) in _SUMMARIES.items():
        if names := [_fill(name, **own.fields) for own in findings if sentence in own.sentences]:
            found.append(_fill(line, count=len(names), names=names))
    if dismissed:
        found.append(f"{counted(dismissed, 'finding')} that you dismissed.")
    clean, not_checked = (
        [say(sentence, **fields) for sentence, fields in notes if sentence in kind]
        for kind in (_CLEAN, _NOT_CHECKED)
    )
    return {"found": found, "clean": clean, "not_checked": not_checked}


class _Formatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if "|" in format_spec:
            return counted(value, *format_spec.split("|"))
        if format_spec == "file":
            return short_name(value)
        return listed(value) if isinstance(value, list) else format(value, format_spec)


_fill = _Formatter().format


def short_name(name: str) -> str:
    """A file's name without its folders, on any system."""
    return PureWindowsPath(name).name


def listed(names: Sequence[str], most: int = 5) -> str:
    """The names as in "a, b and c"."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
