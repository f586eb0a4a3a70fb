"""Language models that say whether a phrase is true of a class, or of a picture."""

from collections.abc import Sequence
from dataclasses import dataclass

from hybridcbm.errors import HybridCBMError
from hybridcbm.language.llm.base import LanguageModel, PictureFile, Verdict
from hybridcbm.language.llm.registry import language_model

# The phrase comes last, so that a local model reads the rest once for all phrases.
ABOUT_A_CLASS = "Can a {name} have {phrase}?"
ABOUT_A_PICTURE = 'Is this description of the picture correct: "{phrase}"?'


@dataclass(frozen=True)
class TextJudge:
    model: LanguageModel

    def confirms(self, class_name: str, phrases: Sequence[str]) -> list[Verdict]:
        questions = [ABOUT_A_CLASS.format(name=class_name, phrase=phrase) for phrase in phrases]
        return self.model.verdicts(questions)


@dataclass(frozen=True)
class PictureJudge:
    model: LanguageModel

    def confirms(self, picture: PictureFile, phrases: Sequence[str]) -> list[Verdict]:
        questions = [ABOUT_A_PICTURE.format(phrase=phrase) for phrase in phrases]
        return self.model.verdicts(questions, picture)


def text_judge(model_name: str, server: str | None = None) -> TextJudge:
    return TextJudge(language_model(model_name, server))


def picture_judge(model_name: str, server: str | None = None) -> PictureJudge:
    return PictureJudge(language_model(model_name, server))


def checker(model_name: str | None, server: str | None) -> PictureJudge | None:
    """The vision-language model that the user chose to check reasons, if any."""
    if server and not model_name:
        raise HybridCBMError("A server needs a checker too: the model's name there.")
    return picture_judge(model_name, server) if model_name else None
