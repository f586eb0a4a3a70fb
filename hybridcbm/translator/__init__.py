"""The translator: from vectors to phrases."""

from hybridcbm.translator.model import Translator

__all__ = ["Translator"]
