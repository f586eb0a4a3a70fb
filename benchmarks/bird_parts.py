"""Which part of a bird a phrase names, and where CUB's labellers saw that part."""

import csv
import re
from pathlib import Path

_SAME = {"bill": "beak", "chest": "breast", "cap": "crown", "feet": "leg"}
_HEAD = ("crown", "forehead", "nape", "eye")
Point = tuple[float, float]


class Parts:
    def __init__(self, path: Path) -> None:
        self._places: dict[tuple[str, str], list[Point]] = {}
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                key = Path(row["picture"]).name, row["part"].split()[-1]
                places = self._places.setdefault(key, [])
                places += [(float(row["x"]), float(row["y"]))] if row["visible"] == "1" else []
        self._known = {part for _, part in self._places} | {"head"}

    def places(self, picture: Path, phrase: str) -> list[Point] | None:
        """None unless the phrase names just one part. Empty if that is out of view."""
        words = (_SAME.get(word, word) for word in re.findall(r"[a-z]+", phrase.lower()))
        named = {word for each in words for word in (each, each.removesuffix("s"))} & self._known
        if len(named) != 1:
            return None
        parts = _HEAD if named == {"head"} else named
        return [place for part in parts for place in self._places[Path(picture).name, part]]
