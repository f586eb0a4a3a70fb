"""`hybridcbm export` and `hybridcbm push`, and the push that ends a training run."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import hybridcbm
from hybridcbm.cli.options import MODEL, Add
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.files import require_writable

if TYPE_CHECKING:
    from hybridcbm.language.translator.model import Translator
    from hybridcbm.method.trained import Model


def export_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=MODEL)
    add("--out", type=Path, metavar="DIR", required=True)
    add("--crops", action="store_true", help="add crops of your pictures, which show each concept")


def export(arguments: Namespace) -> None:
    """Write a model as ONNX, with a script that needs no torch."""
    from hybridcbm.cli.data import open_classifier

    require_writable(out := arguments.out)
    open_classifier(arguments).export(out, arguments.crops)
    folder = shlex.quote(str(out))
    print(
        f"Wrote {out}. With Python 3.10 or later:\n"
        f"  pip install -r {folder}/requirements.txt\n"
        f"  python {folder}/predict.py PICTURE..."
    )


def push_flags(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="FOLDER", help="of a model or a translator")
    command.add_argument("repo", metavar="REPO", help="owner/name")
    _add_choices(command.add_argument, has_embeddings=True)


def add_push_flags(command: ArgumentParser, has_embeddings: bool = True) -> None:
    """Add `--push-to-hub` and its choices to a command that trains."""
    add = command.add_argument_group("the Hub").add_argument
    add("--push-to-hub", dest="repo", metavar="REPO", help="upload the result to owner/name")
    _add_choices(add, has_embeddings)
    command.set_defaults(embeddings=None)


def _add_choices(add: Add, has_embeddings: bool) -> None:
    add("--private", action="store_true", help="create the repository as a private one")
    if has_embeddings:
        add(
            "--embeddings",
            action=BooleanOptionalAction,
            help="send the pictures' embeddings too, so that the upload can be retrained (default: "
            "only to a private repository, or those of a public data set)",
        )


def push(arguments: Namespace) -> None:
    """Upload a model or a translator to the Hub."""
    from hybridcbm.cli.data import is_translator
    from hybridcbm.runtime.sources import is_hub_id
    from hybridcbm.store.checkpoint import load_model

    name = arguments.folder
    if is_hub_id(name) and not Path(name).exists():  # Perhaps the two were swapped.
        raise HybridCBMError(f"There is no folder {name}.")
    load = hybridcbm.Translator.from_pretrained if is_translator(name) else load_model
    _push(load(name), arguments)


def require_repository(arguments: Namespace) -> None:
    """Fail before a long run, and not after it, if its result could not be pushed."""
    from hybridcbm.runtime.hub import Repository

    if arguments.repo is not None:
        Repository.opened(arguments.repo, arguments.private)
    elif arguments.private or arguments.embeddings is not None:
        raise HybridCBMError("--private, --embeddings and --no-embeddings need --push-to-hub.")


def push_after_training(result: Model | Translator, out: Path, arguments: Namespace) -> None:
    if arguments.repo is None:
        return
    try:
        _push(result, arguments)
    except (HybridCBMError, KeyboardInterrupt) as error:
        flags = ["--private"] * arguments.private
        flags += {True: ["--embeddings"], False: ["--no-embeddings"]}.get(arguments.embeddings, [])
        again = shlex.join(["hybridcbm", "push", str(out), arguments.repo, *flags])
        advice = f"The result is safe in {out}. To try again: {again}"
        raise HybridCBMError(str(error) or "The push was stopped.", advice) from error


def _push(result: Model | Translator, arguments: Namespace) -> None:
    from hybridcbm.workbench.sharing import push_model

    if isinstance(result, hybridcbm.Translator):
        url = result.push_to_hub(arguments.repo, private=arguments.private)
    else:
        url = push_model(result, arguments.repo, arguments.private, arguments.embeddings)
    print(f"Pushed to {url}")
