"""One thing that an audit found, and the record of one check."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from hybridcbm.encoders.pictures import Picture
from hybridcbm.method.decisions import Box


class Shown(NamedTuple):
    """A picture that illustrates a finding. It is None if the model does not know its file."""

    picture: Picture | None
    box: Box | None
    caption: str


@dataclass(frozen=True, eq=False)
class Finding:
    """`section` is its key in the JSON, and `fields` are what its entry holds beside id and text.

    One with a `headline` is a fault, and the verdict names it.
    """

    section: str
    id: str
    text: str
    fields: dict[str, Any]
    shown: Sequence[Shown] = ()
    headline: str | None = None


@dataclass(eq=False)
class Check:
    """What one check found, what it looked at and found clean, and what it could not look at."""

    findings: list[Finding] = field(default_factory=list)
    clean: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)


def finding_id(kind: str, *about: object) -> str:
    """It depends only on what the finding is about, so a later fit's audit gives the same."""
    return f"{kind.replace(' ', '-')}-{hashlib.sha256(ascii(about).encode()).hexdigest()[:8]}"


def short_name(name: str) -> str:
    """A file's name without its folders, on any system."""
    return PureWindowsPath(name).name


def listed(names: Sequence[str], most: int = 5) -> str:
    """Such as "a, b and c"."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
