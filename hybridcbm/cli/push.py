"""`hybridcbm push`, and the push that ends a training run."""

import shlex
from argparse import Namespace
from pathlib import Path

from hybridcbm.cli.data import is_translator
from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.translator.model import Translator
from hybridcbm.method.trained import Model
from hybridcbm.runtime.hub import Repository
from hybridcbm.runtime.sources import is_hub_id
from hybridcbm.store.loading import load_model
from hybridcbm.workbench.sharing import public_encoder, push_model


def run(arguments: Namespace) -> None:
    folder = Path(arguments.folder)
    if is_hub_id(arguments.folder) and not folder.exists():  # Perhaps the two were swapped.
        raise HybridCBMError(f"There is no folder {folder}.")
    if is_translator(arguments.folder):
        _push(Translator.from_pretrained(arguments.folder), arguments)
    else:
        _push(load_model(arguments.folder), arguments)


def check(arguments: Namespace) -> None:
    """Fail before a long run, not after it."""
    if arguments.repo is None:
        if arguments.private or arguments.embeddings is not None:
            raise HybridCBMError("--private, --embeddings and --no-embeddings need --push-to-hub.")
        return
    Repository.opened(arguments.repo, arguments.private)


def check_encoder(space: EmbeddingSpace, arguments: Namespace) -> None:
    if arguments.repo:
        public_encoder(space)


def after_training(result: Model | Translator, out: Path, arguments: Namespace) -> None:
    if arguments.repo is None:
        return
    words = ["hybridcbm", "push", str(out), arguments.repo]
    words += ["--private"] * arguments.private
    words += {True: ["--embeddings"], False: ["--no-embeddings"], None: []}[arguments.embeddings]
    advice = f"The result is safe in {out}. To try again: {shlex.join(words)}"
    try:
        _push(result, arguments)
    except HybridCBMError as error:
        raise HybridCBMError(f"{error} {advice}") from error
    except KeyboardInterrupt as error:
        raise HybridCBMError(f"The push was stopped. {advice}") from error


def _push(result: Model | Translator, arguments: Namespace) -> None:
    if isinstance(result, Translator):
        url = result.push_to_hub(arguments.repo, private=arguments.private)
    else:
        url = push_model(result, arguments.repo, arguments.private, arguments.embeddings)
    print(f"Pushed to {url}")
