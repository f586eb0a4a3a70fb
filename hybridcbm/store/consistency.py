"""What must hold of a stored model. Checksums guard the tensors, but a manifest can be edited."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from hybridcbm.method.bank import Concept
from hybridcbm.method.model import Fit
from hybridcbm.method.trained import Model
from hybridcbm.store.earlier_grid import EarlierGrid


def require_consistent(model: Model) -> None:
    """Raises a ValueError that names the first part which does not fit."""
    _require_type(model, Model, "model")
    data, count = model.data, len(model.data.class_names)
    lengths = {len(data.class_codes), len(set(data.class_ids)), len(data.labels) or count}
    _require(lengths == {count}, "the classes' names, codes, ids and labels do not match")
    for labels in (data.suggested, *data.candidates.classes, *data.proposals.classes):
        _require_classes(labels, count)
    for fit in (model.fit, *(fold.fit for fold in model.folds)):
        _require_scorable(fit, count)
    for each in model.decisions.kept:
        _require(each.concept.reach > 0, f"the concept {each.concept.text!r} cannot be scored")


def _require_scorable(fit: Fit, class_count: int) -> None:
    bank, layout = fit.bank, fit.layout
    width = layout.width + (1 + len(layout.looks) if isinstance(layout, EarlierGrid) else 0)
    _require(bank.probes.shape == (len(bank), width), "the concepts do not fit the regions")
    for concept in bank.entries:
        _require_classes(concept.classes, class_count)
        _require(
            concept.reach > 0 and _has_its_parts(concept),
            f"the concept {concept.text!r} cannot be scored",
        )


def _has_its_parts(concept: Concept) -> bool:
    if concept.origin == "taught":
        return concept.calibration is not None
    return bool(concept.classes) or not concept.is_dynamic


def _require_classes(labels: Iterable[int], count: int) -> None:
    for label in labels:
        _require(0 <= label < count, f"there is no class {label}")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _require_type(value: Any, kind: Any, name: str) -> None:
    _require(_is_a(value, kind, name), f"{name!r} holds a wrong kind of value")


def _is_a(value: Any, kind: Any, name: str) -> bool:
    """Whether the value fits its annotation. A record's own fields are required to."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return value in parts
    if origin in (Union, UnionType):
        return any(_is_a(value, part, name) for part in parts)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        kinds = parts[:1] * len(value) if parts[-1] is Ellipsis else parts
        pairs = zip(value, kinds, strict=False)
        return len(value) == len(kinds) and all(_is_a(each, own, name) for each, own in pairs)
    if origin in (Mapping, dict):
        # Another kind of mapping holds arrays, which came with a checksum.
        items = value.items() if isinstance(value, dict) else ()
        return isinstance(value, Mapping) and all(
            _is_a(key, parts[0], name) and _is_a(each, parts[1], name) for key, each in items
        )
    if kind is Any:
        return True
    if not isinstance(value, (int, float) if kind is float else origin or kind):
        return False
    for field, its_kind in _annotations(kind).items():
        _require_type(getattr(value, field), its_kind, field)
    return True


@cache
def _annotations(kind: type) -> dict[str, Any]:
    """Of a dataclass or a named tuple. Any other type has none."""
    names = [each.name for each in fields(kind)] if is_dataclass(kind) else ()
    hints = get_type_hints(kind) if names or hasattr(kind, "_fields") else {}
    return {name: hints[name] for name in names or hints}
