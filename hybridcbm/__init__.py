"""HybridCBM: image classifiers that show their reasons."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hybridcbm.config import VERSION

if TYPE_CHECKING:
    from hybridcbm.config import Config
    from hybridcbm.encoders.registry import load_backbone
    from hybridcbm.errors import HybridCBMError
    from hybridcbm.estimator.classifier import HybridCBM
    from hybridcbm.language.translator.model import Translator

__version__ = VERSION
__all__ = ["Config", "HybridCBM", "HybridCBMError", "Translator", "load_backbone"]

_HOMES = {
    "Config": "config",
    "HybridCBM": "estimator.classifier",
    "HybridCBMError": "errors",
    "Translator": "language.translator.model",
    "load_backbone": "encoders.registry",
}


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, and `hybridcbm --help` needs none of it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'hybridcbm' has no attribute {name!r}")
    return getattr(import_module(f"hybridcbm.{_HOMES[name]}"), name)
