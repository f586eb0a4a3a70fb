"""The pieces of a Hub card. Whatever a user wrote stays text in it."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from huggingface_hub import CardData, RepoCard
from yaml import YAMLError

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.guard import digest_of

_OURS = re.compile(r"<!-- HybridCBM wrote the passages ([0-9a-f ]*) -->")


def card(metadata: CardData, *blocks: str) -> str:
    return "\n\n".join([f"---\n{metadata.to_yaml()}\n---", *blocks]) + "\n"


def merged(new: str, earlier: str) -> tuple[str, int]:
    """The new card with all that a person wrote in the earlier one, and how many things that is.

    A card ends with the digests of the fields and passages that we wrote, to be known by.
    """
    listed = {digest for found in _OURS.findall(earlier) for digest in found.split()}
    (fields, passages), (old_fields, old_passages) = _parts(new), _parts(_OURS.sub("", earlier))
    digests = [*map(_digest, fields.items()), *map(_digest, passages)]
    ours = listed.union(digests)
    their_fields = {key: own for key, own in old_fields.items() if _digest((key, own)) not in ours}
    theirs = [each for each in old_passages if _digest(each) not in ours]
    note = f"<!-- HybridCBM wrote the passages {' '.join(digests)} -->"
    text = card(CardData(**fields | their_fields), *passages, *theirs, note)
    return text, len(their_fields) + len(theirs)


def _parts(text: str) -> tuple[dict[str, Any], list[str]]:
    try:
        parsed = RepoCard(text.replace("\r\n", "\n"), ignore_metadata_errors=True)
    except (ValueError, YAMLError) as error:
        raise HybridCBMError(f"its card has a faulty header ({first_line(error)})") from error
    passages = (each.strip("\n") for each in parsed.text.split("\n\n"))
    return parsed.data.to_dict(), [each for each in passages if each.strip()]


def _digest(part: object) -> str:
    return digest_of(json.dumps(part, sort_keys=True, default=str).encode())[:8]


def plain(text: str) -> str:
    """As character references, which no dialect of Markdown takes for markup, links or maths."""
    return "".join(
        each if each.isalnum() or each in " ,'-" else f"&#{ord(each)};"
        for each in " ".join(text.split())
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
