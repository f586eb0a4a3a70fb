"""Reading candidate phrases."""

import json
from pathlib import Path

from hybridcbm.errors import HybridCBMError, first_line

_EXAMPLE = '{"cat": ["pointed ears", "long whiskers"], "dog": ["wet nose"]}'


def read_concept_file(path: Path) -> dict[str, list[str]]:
    """Read a JSON object of phrases by class. A class that is listed twice keeps both lists."""
    try:
        # Pairs, because a dict would silently keep only the last of two equal keys.
        pairs = json.loads(path.read_bytes(), object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        cause = f"{error.msg}, at line {error.lineno}. It should be JSON like {_EXAMPLE}"
        raise HybridCBMError(f"Cannot read the concept file {path}: {cause}.") from error
    except (OSError, UnicodeError) as error:
        cause = first_line(error) if isinstance(error, OSError) else "it is not saved as UTF-8"
        raise HybridCBMError(f"Cannot read the concept file {path}: {cause}.") from error
    if not isinstance(pairs, tuple):
        raise HybridCBMError(f"{path} should list phrases by class, like {_EXAMPLE}.")
    by_class: dict[str, list[str]] = {}
    for name, phrases in pairs:
        if not isinstance(phrases, list) or not all(isinstance(each, str) for each in phrases):
            raise HybridCBMError(f"{path}: {name!r} should have a list of phrases in quotes.")
        tidy = (" ".join(phrase.split()) for phrase in phrases)
        by_class.setdefault(name.strip(), []).extend(filter(None, tidy))
    if not any(by_class.values()):
        raise HybridCBMError(f"{path} has no phrases.")
    return by_class
