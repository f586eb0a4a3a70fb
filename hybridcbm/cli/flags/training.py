"""Flags of the commands that train a model or a translator, or write phrases."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from pathlib import Path

from hybridcbm.cli.flags.common import (
    BACKBONE,
    KEYS,
    PICTURES,
    TRANSLATOR,
    add_concepts,
    add_dataset,
    add_reading,
    count_or_all,
)
from hybridcbm.cli.flags.publishing import add_to_training
from hybridcbm.config import CHOICES, DEFAULT_BACKBONE, DEFAULT_MODEL, ENCODER_MODES, Config
from hybridcbm.language.translator.presets import PRESETS
from hybridcbm.limits import PHRASES_A_CLASS

# Each of these sets the Config field of its name.
SETTINGS: dict[str, dict[str, tuple[Callable[[str], object], str]]] = {
    "model": {
        "ratio": (float, "share of the concepts that are dynamic"),
        "per_class": (int, "concepts a class"),
        "shots": (count_or_all, "training pictures a class, or all (default: all)"),
        "selection": (str, "how static concepts are chosen"),
        "solver": (str, "paper follows the paper's training"),
        "seed": (int, "seeds the splits, the sampling and the solver"),
        "grounded": (bool, "replace each dynamic vector by its name, and refit the head"),
        "min_fidelity": (
            float,
            "show a name as a likeness unless it follows its concept this closely",
        ),
        "needed_accuracy": (float, "such as 0.95: mark the answers that a person must check"),
        "multi_label": (bool, "a picture may have several classes (default: as a table says)"),
    },
    "losses": {
        "discriminability": (float, "weight of this loss"),
        "orthogonality": (float, "weight of this loss"),
        "alignment": (float, "weight of this loss"),
    },
    "fast solver": {
        "nec": (int, "non-zero weights a class"),
        "regions": (
            bool,
            "look at the parts of a picture; without, it is one region (default: on)",
        ),
        "tiles": (int, "read a picture in N tiles along its longer side (default: as they help)"),
        "balanced": (bool, "weight all classes alike, whatever their size"),
    },
    "paper solver": {
        "alpha": (float, "weight of the class-name term"),
        "beta": (float, "weight of the between-class term"),
        "margin": (float, "wanted likeness to the class name (default: from the encoder or data)"),
        "epochs": (int, "the most passes over the training pictures"),
        "batch_size": (int, "pictures a step, over all processes"),
        "concept_lr": (float, "learning rate of the dynamic bank"),
        "head_lr": (float, "learning rate of the head"),
        "score_scale": (float, "factor on the scores (default: from the encoder or data)"),
        "as_published": (
            bool,
            "the paper's own schedule: hours on a large set, poor on a small one",
        ),
    },
}


def train(command: ArgumentParser) -> None:
    command.add_argument(
        "--data",
        nargs="+",
        help=f"{PICTURES}; or a model, to fit it again (default: {DEFAULT_MODEL})",
    )
    kept = "add --data to this model's pictures, and keep all your decisions about it"
    command.add_argument("--from", dest="earlier", metavar="MODEL", help=kept)
    add_dataset(command)
    add_concepts(command)
    labels = "a table that says which concepts each picture shows, or CUB's attribute labels"
    command.add_argument("--concept-labels", type=Path, metavar="TABLE", help=labels)
    add_reading(command)
    command.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder in runs/")
    command.add_argument(
        "--dry-run", action="store_true", help="say what was understood of the data, and stop"
    )
    command.add_argument(
        "--preset",
        choices=["paper"],
        help="the paper's encoder, solver and settings; a flag that you give wins",
    )
    command.add_argument("--backbone", help=BACKBONE)
    mode = "default: fast for the default encoder on a CPU, from 100 pictures (not thumbnails)"
    command.add_argument("--encoder-mode", choices=ENCODER_MODES, help=mode)
    command.add_argument("--translator", help=f"{TRANSLATOR} (default: the bundled one)")
    command.add_argument(
        "--check-names",
        action=BooleanOptionalAction,
        help="embed and check the translator's own names (default: on pictures, not on embeddings)",
    )
    add_to_training(command)
    defaults = Config()
    for title, settings in SETTINGS.items():
        group = command.add_argument_group(title)
        for name, (kind, text) in settings.items():
            flag, default = "--" + name.replace("_", "-"), getattr(defaults, name)
            if kind is bool:
                group.add_argument(flag, action=BooleanOptionalAction, help=text)
                continue
            text += "" if default is None else f" (default: {default})"
            choices = CHOICES.get(name)
            shape = None if choices else "X" if kind is float else "N"
            # Left as None unless given, so that a flag can win over the preset.
            group.add_argument(flag, type=kind, choices=choices, metavar=shape, help=text)


def translator(command: ArgumentParser) -> None:
    files = {"nargs": "+", "type": Path, "metavar": "FILE", "action": "extend"}
    kinds = "COCO captions, ConceptNet assertions, concept files or plain text; may be gzipped"
    add = command.add_argument
    add("--corpus", help=f"{kinds} (default: the bundled vocabulary)", **files)  # type: ignore[arg-type]
    add("--draft-corpus", default=[], help="more, to learn from but not to remember", **files)  # type: ignore[arg-type]
    add("--pictures", type=Path, metavar="FOLDER", help="the pictures of the COCO captions")
    add("--out", type=Path, metavar="DIR", required=True)
    add("--backbone", default=DEFAULT_BACKBONE, help=BACKBONE)
    add("--preset", choices=PRESETS, default="small", help="size (default: %(default)s)")
    add("--epochs", type=int, metavar="N", help="default: the preset's")
    add("--held-out", type=float, default=0.02, metavar="X", help="share of the head nouns")
    add("--seed", type=int, default=0, metavar="N")
    add_to_training(command, has_embeddings=False)


def concepts(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("--data", nargs="+", default=[], help=f"{PICTURES}")
    add_dataset(command)
    add_reading(command, classes="class names, or names for --data")
    flag("--model", required=True, help="a Hub id or a folder; with --server, its name there")
    flag("--server", metavar="URL", help=f"an OpenAI-compatible server; {KEYS}")
    flag("--super-class", "--about", metavar="WORD", help="what all the classes are, such as bird")
    flag("--samples", type=int, default=0, metavar="N", help="pictures a class to show the model")
    flag(
        "--per-class",
        type=int,
        default=50,
        metavar="N",
        help=f"phrases a class, up to {PHRASES_A_CLASS} (default: %(default)s)",
    )
    flag("--out", type=Path, default="concepts.json", metavar="FILE", help="default: %(default)s")
    flag("--seed", type=int, default=0, metavar="N", help="another seed gives other replies")
