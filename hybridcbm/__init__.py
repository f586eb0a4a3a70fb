"""HybridCBM: image classifiers that show their reasons."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hybridcbm.config import VERSION

if TYPE_CHECKING:
    from hybridcbm.classifier import HybridCBM
    from hybridcbm.config import Config
    from hybridcbm.encoders.registry import load_backbone
    from hybridcbm.errors import HybridCBMError
    from hybridcbm.language.translator.model import Translator

__version__ = VERSION
__all__ = ["Config", "HybridCBM", "HybridCBMError", "Translator", "load_backbone"]

_HOMES = {
    "Config": "config",
    "HybridCBM": "classifier",
    "HybridCBMError": "errors",
    "Translator": "language.translator.model",
    "load_backbone": "encoders.registry",
}


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, and `hybridcbm --help` needs none of it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'hybridcbm' has no attribute {name!r}")
    return getattr(import_module(f"hybridcbm.{_HOMES[name]}"), name)


class _WithAdvice(logging.Handler):
    """Passes a record on to `target` with its `advice`, if any, after its message.

    The record itself stays as it is, since the app shows warnings without their advice.
    """

    def __init__(self, target: logging.Handler | logging.Logger) -> None:
        super().__init__()
        self.target = target

    def emit(self, record: logging.LogRecord) -> None:
        text = f"{record.getMessage()} {getattr(record, 'advice', '')}".rstrip(" ")
        self.target.handle(logging.makeLogRecord(vars(record) | {"msg": text, "args": ()}))


def log_to(target: logging.Handler | logging.Logger) -> logging.Logger:
    """The package's logger, whose records from now on go only to `target`, with their advice."""
    log = logging.getLogger(__name__)
    log.handlers, log.propagate = [_WithAdvice(target)], False
    return log


log_to(logging.root)
