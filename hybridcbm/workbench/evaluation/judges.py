"""A vision-language model that says whether a phrase is true of a picture."""

from collections.abc import Sequence
from dataclasses import dataclass

from hybridcbm.encoders.pictures import Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.llm import language_model
from hybridcbm.language.llm.base import LanguageModel, Verdict


@dataclass(frozen=True)
class PictureJudge:
    model: LanguageModel

    def confirms(self, picture: Picture, phrases: Sequence[str]) -> list[Verdict]:
        """Yes, no or None for each phrase."""
        # The phrase comes last, so that a local model reads the rest once for all phrases.
        questions = [f'Is this description of the picture correct: "{text}"?' for text in phrases]
        return self.model.verdicts(questions, picture)


def checker(model_name: str | None, server: str | None = None) -> PictureJudge | None:
    """The judge of that name, on the server or on this machine. None if no name is given."""
    if server and not model_name:
        raise HybridCBMError("A server needs a checker too: the model's name there.")
    return PictureJudge(language_model(model_name, server)) if model_name else None
