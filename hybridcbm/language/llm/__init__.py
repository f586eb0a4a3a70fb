"""Language models behind one interface: on an OpenAI-compatible server, or on this machine."""

from hybridcbm.language.llm.base import LanguageModel


def language_model(name: str, server: str | None = None) -> LanguageModel:
    """A model on `server` or, with none, a Hub id or a folder. It loads when first needed."""
    if server is not None:
        from hybridcbm.language.llm.served import ServedModel

        return ServedModel(name, server)
    from hybridcbm.language.llm.local import LocalModel

    return LocalModel(name)
