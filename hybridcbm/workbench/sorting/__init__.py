"""Sorting a pile of pictures: what a model makes of each, and which to label next."""

from hybridcbm.workbench.sorting.folders import require_free, write_folders
from hybridcbm.workbench.sorting.pile import Pile, Suggestion, look_at, pictures_under, suggestions
from hybridcbm.workbench.sorting.to_label import to_label_next

__all__ = [
    "Pile",
    "Suggestion",
    "look_at",
    "pictures_under",
    "require_free",
    "suggestions",
    "to_label_next",
    "write_folders",
]
