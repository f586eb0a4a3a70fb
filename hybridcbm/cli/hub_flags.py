"""The flags that concern the Hub."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

MODELS_VARIABLE = "HYBRIDCBM_MODELS"


def add_to_training(command: ArgumentParser, has_embeddings: bool = True) -> None:
    add = command.add_argument_group("the Hub").add_argument
    add("--push-to-hub", dest="repo", metavar="REPO", help="upload the result to owner/name")
    _add_choices(add, has_embeddings)
    command.set_defaults(no_embeddings=False)


def add_push(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="FOLDER", help="of a model or a translator")
    command.add_argument("repo", metavar="REPO", help="owner/name")
    _add_choices(command.add_argument)


def add_space(command: ArgumentParser) -> None:
    add = command.add_argument
    add("repo", metavar="REPO", help="owner/name")
    add("--model", action="append", metavar="ID", help="a Hub id or a bundled name; may repeat")
    add("--examples", type=Path, metavar="DIR", help="publish these pictures as the examples")


def _add_choices(add: Callable[..., object], has_embeddings: bool = True) -> None:
    add("--private", action="store_true", help="create the repository as a private one")
    if has_embeddings:
        kept = "keep the pictures' embeddings back, so that the upload cannot be retrained"
        add("--no-embeddings", action="store_true", help=kept)
