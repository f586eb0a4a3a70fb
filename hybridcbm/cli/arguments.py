"""The commands. Each has its flags in `flags/`, and runs from the module of its name."""

from argparse import ArgumentParser
from typing import NoReturn

from hybridcbm.cli.flags import auditing, publishing, reproducing, serving, sorting, training, using
from hybridcbm.config import VERSION

_COMMANDS = {
    training.train: "Train a model.",
    using.explain: "Classify pictures, and say why.",
    using.evaluate: "Measure a model on its held-out pictures, or on others.",
    using.edit: "List, rename, remove, add and teach a model's concepts.",
    sorting.sort: "Copy a pile of pictures into a folder for each class.",
    auditing.audit: "Find shortcuts, wrong labels and duplicates, and repair a model.",
    serving.app: "Serve the app on this machine.",
    publishing.export: "Write a model as ONNX, with a script that needs no torch.",
    publishing.push: "Upload a model or a translator to the Hub.",
    publishing.space: "Create or update a Space that serves the app.",
    training.concepts: "Ask a language model for candidate phrases.",
    training.translator: "Train a translator, which names dynamic concepts.",
    reproducing.reproduce: "Run the paper's experiments, with its baselines.",
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def parser() -> ArgumentParser:
    root = _Parser(prog="hybridcbm", description="Image classifiers that show their reasons.")
    root.add_argument("--version", action="version", version=VERSION)
    commands = root.add_subparsers(dest="command", required=True)
    for add_flags, summary in _COMMANDS.items():
        # An abbreviation that works today could break when a flag is added.
        name = add_flags.__name__
        add_flags(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return root
