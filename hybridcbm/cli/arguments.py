"""Every command and flag."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import NoReturn

from hybridcbm.cli import concepts_flags, data_flags, hub_flags, reproduce_flags
from hybridcbm.config import CHOICES, DEFAULT_BACKBONE, DEFAULT_MODEL, Config
from hybridcbm.presets import PRESETS
from hybridcbm.version import __version__

_MODEL = "a bundled name, a folder or a Hub id"
_BACKBONE = f"RN50, ViT-L/14, ARCHITECTURE:TAG, a Hub id or a folder (default: {DEFAULT_BACKBONE})"
_TRANSLATOR = "a translator's folder or Hub id"
# Each of these sets the Config field of its name.
_SETTINGS: dict[str, dict[str, tuple[type, str]]] = {
    "model": {
        "ratio": (float, "share of the concepts that are dynamic"),
        "per_class": (int, "concepts a class"),
        "shots": (int, "training pictures a class (default: all)"),
        "selection": (str, "how static concepts are chosen"),
        "solver": (str, "paper is the slow reference"),
        "seed": (int, "seeds the splits, the sampling and the solver"),
        "grounded": (bool, "replace each dynamic vector by its name, and refit the head"),
    },
    "losses": {
        "discriminability": (float, "weight of this loss"),
        "orthogonality": (float, "weight of this loss"),
        "alignment": (float, "weight of this loss"),
        "alpha": (float, "weight of the class-name term"),
        "beta": (float, "weight of the between-class term"),
        "margin": (float, "wanted likeness to the class name (default: from the encoder or data)"),
    },
    "fast solver": {
        "nec": (int, "non-zero weights a class"),
        "min_fidelity": (float, "how near vectors stay to their names; 0 frees (default: chosen)"),
        "balanced": (bool, "weight all classes alike, whatever their size"),
    },
    "paper solver": {
        "epochs": (int, "passes over the training pictures"),
        "batch_size": (int, "pictures a step, over all processes"),
        "concept_lr": (float, "learning rate of the dynamic bank"),
        "head_lr": (float, "learning rate of the head"),
        "score_scale": (float, "factor on the scores (default: from the encoder or data)"),
    },
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def parser() -> ArgumentParser:
    root = _Parser(prog="hybridcbm", description="Image classifiers that show their reasons.")
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> ArgumentParser:
        # An abbreviation that works today could break when a flag is added.
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    _train(command("train", "Train a model."))
    _translator(command("translator", "Train a translator, which names dynamic concepts."))
    concepts_flags.add(command("concepts", "Ask a language model for candidate phrases."))
    reproduce_flags.add(command("reproduce", "Run the paper's experiments, with its baselines."))

    explain = command("explain", "Classify pictures, and say why.")
    explain.add_argument("model", help=_MODEL)
    explain.add_argument("pictures", nargs="+", type=Path, help="pictures, folders or zips")
    explain.add_argument("--json", action="store_true", help="print a JSON list")
    explain.add_argument("--out", type=Path, metavar="FILE", help="write a .csv or .html report")

    evaluate = command("evaluate", "Measure a model on its test split, or on other pictures.")
    evaluate.add_argument("model", help=f"{_MODEL}; or a translator's folder")
    captions = "for a translator, a file of captions"
    evaluate.add_argument("--data", nargs="+", help=f"{data_flags.PICTURES}; {captions}")
    data_flags.add_reading(evaluate)
    evaluate.add_argument("--json", action="store_true", help="print a JSON object")

    app = command("app", "Serve the app on this machine.")
    usual = f"those in {hub_flags.MODELS_VARIABLE}, or {DEFAULT_MODEL}"
    app.add_argument("--model", help=f"{_MODEL} (default: {usual})")
    app.add_argument("--revision", help="a branch, tag or commit of that Hub id")
    app.add_argument("--translator", help=f"{_TRANSLATOR} (default: the model's)")
    app.add_argument("--port", type=int, metavar="N", help="default: the first free from 7860")

    hub_flags.add_push(command("push", "Upload a model or a translator to the Hub."))
    hub_flags.add_space(command("space", "Create or update a Space that serves the app."))
    return root


def _train(train: ArgumentParser) -> None:
    train.add_argument(
        "--data",
        nargs="+",
        help=f"{data_flags.PICTURES}; or a model, for its embeddings (default: {DEFAULT_MODEL})",
    )
    data_flags.add_dataset(train)
    data_flags.add_concepts(train)
    data_flags.add_reading(train)
    train.add_argument("--out", type=Path, metavar="DIR", help="default: runs/NAME-OF-THE-DATA")
    train.add_argument(
        "--preset",
        choices=["paper"],
        help="the paper's encoder, solver and settings; a flag that you give wins",
    )
    train.add_argument("--backbone", help=_BACKBONE)
    train.add_argument("--translator", help=f"{_TRANSLATOR} (default: the bundled one)")
    train.add_argument(
        "--check-names",
        action=BooleanOptionalAction,
        help="embed and check the translator's own names (default: on pictures, not on embeddings)",
    )
    hub_flags.add_to_training(train)
    defaults = Config()
    for title, settings in _SETTINGS.items():
        group = train.add_argument_group(title)
        for name, (kind, text) in settings.items():
            flag, default = "--" + name.replace("_", "-"), getattr(defaults, name)
            if kind is bool:
                group.add_argument(flag, action="store_true", help=text)
                continue
            text += "" if default is None else f" (default: {default})"
            choices = CHOICES.get(name)
            shape = None if choices else "N" if kind is int else "X"
            # Left as None unless given, so that a flag can win over the preset.
            group.add_argument(flag, type=kind, choices=choices, metavar=shape, help=text)


def _translator(translator: ArgumentParser) -> None:
    files = {"nargs": "+", "type": Path, "metavar": "FILE", "action": "extend"}
    kinds = "COCO captions, ConceptNet assertions, concept files or plain text; may be gzipped"
    add = translator.add_argument
    add("--corpus", required=True, help=kinds, **files)  # type: ignore[arg-type]
    add("--draft-corpus", default=[], help="more, embedded by a cheap stand-in for SigLIP", **files)  # type: ignore[arg-type]
    add("--pictures", type=Path, metavar="FOLDER", help="the pictures of the COCO captions")
    add("--out", type=Path, metavar="DIR", required=True)
    add("--backbone", default=DEFAULT_BACKBONE, help=_BACKBONE)
    add("--preset", choices=PRESETS, default="small", help="size (default: %(default)s)")
    add("--epochs", type=int, metavar="N", help="default: the preset's")
    add("--held-out", type=float, default=0.02, metavar="X", help="share of the head nouns")
    add("--seed", type=int, default=0, metavar="N")
    hub_flags.add_to_training(translator, has_embeddings=False)
