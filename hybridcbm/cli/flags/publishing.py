"""Flags of the commands by which a model leaves this machine."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from pathlib import Path

from hybridcbm.cli.flags.common import MODEL


def export(command: ArgumentParser) -> None:
    command.add_argument("model", help=MODEL)
    command.add_argument("--out", type=Path, metavar="DIR", required=True)
    shown = "add crops of the training pictures, which show what each concept is"
    command.add_argument("--crops", action="store_true", help=shown)


def push(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="FOLDER", help="of a model or a translator")
    command.add_argument("repo", metavar="REPO", help="owner/name")
    _add_choices(command.add_argument)


def space(command: ArgumentParser) -> None:
    add = command.add_argument
    add("repo", metavar="REPO", help="owner/name")
    add("--model", action="append", metavar="ID", help="a Hub id or a bundled name; may repeat")
    add("--private", action="store_true", help="make it private, as any private model does")
    add("--examples", type=Path, metavar="DIR", help="publish these pictures as the examples")


def add_to_training(command: ArgumentParser, has_embeddings: bool = True) -> None:
    add = command.add_argument_group("the Hub").add_argument
    add("--push-to-hub", dest="repo", metavar="REPO", help="upload the result to owner/name")
    _add_choices(add, has_embeddings)
    command.set_defaults(embeddings=None)


def _add_choices(add: Callable[..., object], has_embeddings: bool = True) -> None:
    add("--private", action="store_true", help="create the repository as a private one")
    if has_embeddings:
        sent = (
            "send the pictures' embeddings too, so that the upload can be retrained (default: only "
            "to a private repository, or those of a public data set)"
        )
        add("--embeddings", action=BooleanOptionalAction, help=sent)
