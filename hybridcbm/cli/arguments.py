"""Every command and flag."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from hybridcbm.config import (
    CHOICES,
    DEFAULT_BACKBONE,
    DEFAULT_MODEL,
    ENCODER_MODES,
    VERSION,
    Config,
)
from hybridcbm.data.datasets.catalogue import NAMED_SETS
from hybridcbm.translator.presets import PRESETS

PICTURES = "class folders, a zip of them, label files, parquet files or a Hub data set"
MODELS_VARIABLE = "HYBRIDCBM_MODELS"
MOST_PER_CLASS = 500
EXPERIMENTS = {
    "curves": "Tables 1 and 7, Figures 3 and 6",
    "methods": "Table 2",
    "interpretability": "Table 3",
    "ratios": "Table 4",
    "losses": "Table 5",
    "precision": "Table 8",
    "figures": "Figures 4, 5 and 9",
}
DEFAULT_DATA = "cifar10"
TEXT_JUDGE, PICTURE_JUDGE = "google/flan-t5-base", "HuggingFaceTB/SmolVLM-256M-Instruct"

_MODEL = "a bundled name, a folder or a Hub id"
_BACKBONE = (
    f"RN50, ViT-B/32 or the like, ARCH:TAG, a Hub id or a folder (default: {DEFAULT_BACKBONE})"
)
_TRANSLATOR = "a translator's folder or Hub id"
_KEYS = "its key is read from HYBRIDCBM_SERVER_KEY, and OpenAI's own from OPENAI_API_KEY"
# Each of these sets the Config field of its name.
_SETTINGS: dict[str, dict[str, tuple[type, str]]] = {
    "model": {
        "ratio": (float, "share of the concepts that are dynamic"),
        "per_class": (int, "concepts a class"),
        "shots": (int, "training pictures a class (default: all)"),
        "selection": (str, "how static concepts are chosen"),
        "solver": (str, "paper follows the paper's training"),
        "seed": (int, "seeds the splits, the sampling and the solver"),
        "grounded": (bool, "replace each dynamic vector by its name, and refit the head"),
        "needed_accuracy": (float, "such as 0.95: mark the answers that a person must check"),
    },
    "losses": {
        "discriminability": (float, "weight of this loss"),
        "orthogonality": (float, "weight of this loss"),
        "alignment": (float, "weight of this loss; with the fast solver it acts only from about 1"),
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


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def parser() -> ArgumentParser:
    root = _Parser(prog="hybridcbm", description="Image classifiers that show their reasons.")
    root.add_argument("--version", action="version", version=VERSION)
    commands = root.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> ArgumentParser:
        # An abbreviation that works today could break when a flag is added.
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    _train(command("train", "Train a model."))
    _translator(command("translator", "Train a translator, which names dynamic concepts."))
    _concepts(command("concepts", "Ask a language model for candidate phrases."))
    _reproduce(command("reproduce", "Run the paper's experiments, with its baselines."))

    explain = command("explain", "Classify pictures, and say why.")
    explain.add_argument("model", help=_MODEL)
    explain.add_argument("pictures", nargs="+", type=Path, help="pictures, folders or zips")
    explain.add_argument("--json", action="store_true", help="print a JSON list")
    explain.add_argument("--out", type=Path, metavar="FILE", help="write a .csv or .html report")

    _add_checker(explain)

    evaluate = command("evaluate", "Measure a model on its test split, or on other pictures.")
    evaluate.add_argument("model", help=f"{_MODEL}; or a translator's folder")
    captions = "for a translator, a file of captions"
    evaluate.add_argument("--data", nargs="+", help=f"{PICTURES}; {captions}")
    _add_reading(evaluate)
    evaluate.add_argument("--json", action="store_true", help="print a JSON object")

    _audit(command("audit", "Find shortcuts, wrong labels and duplicates, and repair a model."))
    _edit(command("edit", "List, rename, remove and add a model's concepts."))

    app = command("app", "Serve the app on this machine.")
    usual = f"those in {MODELS_VARIABLE}, or {DEFAULT_MODEL}"
    app.add_argument("--model", help=f"{_MODEL} (default: {usual})")
    app.add_argument("--revision", help="a branch, tag or commit of that Hub id")
    app.add_argument("--translator", help=f"{_TRANSLATOR} (default: the model's)")
    _add_checker(app)
    kept = "where your work is kept (default: HYBRIDCBM_WORKSPACE, or your data directory)"
    app.add_argument("--workspace", type=Path, metavar="DIR", help=kept)
    app.add_argument("--port", type=int, metavar="N", help="default: the first free from 7860")

    alone = "serve this one model's explanations, with no training, editing or loading"
    app.add_argument("--read-only", action="store_true", help=alone)

    export = command("export", "Write a model as ONNX, with a script that needs no torch.")
    export.add_argument("model", help=_MODEL)
    export.add_argument("--out", type=Path, metavar="DIR", required=True)

    _push(command("push", "Upload a model or a translator to the Hub."))
    _space(command("space", "Create or update a Space that serves the app."))
    return root


def _train(train: ArgumentParser) -> None:
    train.add_argument(
        "--data",
        nargs="+",
        help=f"{PICTURES}; or a model, for its embeddings (default: {DEFAULT_MODEL})",
    )
    kept = "add --data to this model's pictures, and keep its edits and repairs"
    train.add_argument("--from", dest="earlier", metavar="MODEL", help=kept)
    _add_dataset(train)
    _add_concepts(train)
    _add_reading(train)
    train.add_argument("--out", type=Path, metavar="DIR", help="default: runs/NAME-OF-THE-DATA")
    train.add_argument(
        "--dry-run", action="store_true", help="say what was understood of the data, and stop"
    )
    train.add_argument(
        "--preset",
        choices=["paper"],
        help="the paper's encoder, solver and settings; a flag that you give wins",
    )
    train.add_argument("--backbone", help=_BACKBONE)
    mode = "default: fast for the default encoder on a CPU, from 100 pictures (not thumbnails)"
    train.add_argument("--encoder-mode", choices=ENCODER_MODES, help=mode)
    train.add_argument("--translator", help=f"{_TRANSLATOR} (default: the bundled one)")
    train.add_argument(
        "--check-names",
        action=BooleanOptionalAction,
        help="embed and check the translator's own names (default: on pictures, not on embeddings)",
    )
    _add_to_training(train)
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
    add("--corpus", help=f"{kinds} (default: the bundled vocabulary)", **files)  # type: ignore[arg-type]
    add("--draft-corpus", default=[], help="more, embedded by a cheap stand-in for SigLIP", **files)  # type: ignore[arg-type]
    add("--pictures", type=Path, metavar="FOLDER", help="the pictures of the COCO captions")
    add("--out", type=Path, metavar="DIR", required=True)
    add("--backbone", default=DEFAULT_BACKBONE, help=_BACKBONE)
    add("--preset", choices=PRESETS, default="small", help="size (default: %(default)s)")
    add("--epochs", type=int, metavar="N", help="default: the preset's")
    add("--held-out", type=float, default=0.02, metavar="X", help="share of the head nouns")
    add("--seed", type=int, default=0, metavar="N")
    _add_to_training(translator, has_embeddings=False)


def _audit(audit: ArgumentParser) -> None:
    add = audit.add_argument
    add("model", help=_MODEL)
    add("--data", nargs="+", help="the training pictures, if they have moved")
    add("--json", action="store_true", help="print a JSON object")
    add("--report", type=Path, metavar="FILE", help="write an .html report about the model")
    add = audit.add_argument_group("a repaired model, which needs --out").add_argument
    add("--fix", action="store_true", help="ignore the shortcuts that were found")
    edges = ("LEFT", "TOP", "RIGHT", "BOTTOM")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--ignore-region", nargs=4, type=_share, metavar=edges, help="edges from 0 to 1", **many)
    add("--relabel", nargs=2, metavar=("PICTURE", "CLASS"), help="may repeat", **many)
    add("--needed-accuracy", type=_share, metavar="X", help="mark the answers that need review")
    add("--out", type=Path, metavar="DIR")
    _add_reading(audit)


def _edit(edit: ArgumentParser) -> None:
    add = edit.add_argument
    add("model", help=f"{_MODEL}; with no edit, its concepts are listed")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--rename", nargs=2, metavar=("CONCEPT", "NAME"), help="by text or number", **many)
    add("--remove", metavar="CONCEPT", help="by text or number", **many)
    add("--add", nargs="+", metavar=("PHRASE", "CLASS"), help="each flag may repeat", **many)
    add("--out", type=Path, metavar="DIR", help="for the edited model")


def _add_reading(command: ArgumentParser, classes: str = "names for the labels or folders") -> None:
    """How to read `--data`, which each command describes for itself."""
    add = command.add_argument_group("reading the data").add_argument
    add("--classes", metavar="FILE", help=f"{classes}; or name,name,name")
    add("--pictures", type=Path, metavar="FOLDER", help="where a label file's pictures are")
    levels = "which of nested folders name the classes: 1 for the outermost, or all for each path"
    add("--class-level", type=_class_level, metavar="N", help=levels)
    add("--path-column", metavar="COLUMN", help="a heading, or a number from 1")
    add("--label-column", metavar="COLUMN", help="a heading, or a number from 1")
    add("--group-by", metavar="COLUMN", help="keep each lesion or product in one split")


def _add_dataset(command: ArgumentParser) -> None:
    command.add_argument(
        "--dataset",
        choices=NAMED_SETS,
        metavar="NAME",
        help=f"one of the paper's, with --data as its folder: {', '.join(NAMED_SETS)}",
    )


def _add_concepts(command: ArgumentParser) -> None:
    command.add_argument(
        "--concepts",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="phrases: JSON by class, CSV, or one a line (default: the bundled vocabulary)",
    )
    about = 'what the pictures are of, such as "coffee leaves" (default: worked out)'
    command.add_argument("--about", metavar="SUBJECT", help=about)


def _add_checker(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--checker", metavar="MODEL", help="a vision-language model that checks the reasons too")
    add("--server", metavar="URL", help=f"the OpenAI-compatible server that runs it; {_KEYS}")


def _add_to_training(command: ArgumentParser, has_embeddings: bool = True) -> None:
    add = command.add_argument_group("the Hub").add_argument
    add("--push-to-hub", dest="repo", metavar="REPO", help="upload the result to owner/name")
    _add_choices(add, has_embeddings)
    command.set_defaults(no_embeddings=False)


def _push(command: ArgumentParser) -> None:
    command.add_argument("folder", metavar="FOLDER", help="of a model or a translator")
    command.add_argument("repo", metavar="REPO", help="owner/name")
    _add_choices(command.add_argument)


def _space(command: ArgumentParser) -> None:
    add = command.add_argument
    add("repo", metavar="REPO", help="owner/name")
    add("--model", action="append", metavar="ID", help="a Hub id or a bundled name; may repeat")
    add("--examples", type=Path, metavar="DIR", help="publish these pictures as the examples")


def _add_choices(add: Callable[..., object], has_embeddings: bool = True) -> None:
    add("--private", action="store_true", help="create the repository as a private one")
    if has_embeddings:
        kept = "keep the pictures' embeddings back, so that the upload cannot be retrained"
        add("--no-embeddings", action="store_true", help=kept)


def _concepts(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("--data", nargs="+", default=[], help=f"{PICTURES}")
    _add_dataset(command)
    _add_reading(command, classes="class names, or names for --data")
    flag("--model", required=True, help="a Hub id or a folder; with --server, its name there")
    flag("--server", metavar="URL", help=f"an OpenAI-compatible server; {_KEYS}")
    flag("--super-class", "--about", metavar="WORD", help="what all the classes are, such as bird")
    flag("--samples", type=int, default=0, metavar="N", help="pictures a class to show the model")
    flag(
        "--per-class",
        type=int,
        default=50,
        metavar="N",
        help=f"phrases a class, up to {MOST_PER_CLASS} (default: %(default)s)",
    )
    flag("--out", type=Path, default="concepts.json", metavar="FILE", help="default: %(default)s")
    flag("--seed", type=int, default=0, metavar="N", help="another seed gives other replies")


def _reproduce(command: ArgumentParser) -> None:
    listed = "; ".join(f"{name} ({parts})" for name, parts in EXPERIMENTS.items())
    add = command.add_argument
    add("experiments", nargs="*", type=_experiment, metavar="experiment", help=f"default: {listed}")
    add(
        "--data",
        nargs="+",
        action="append",
        help=f"one data set, as for `train`; repeat the flag for more (default: {DEFAULT_DATA})",
    )
    add(
        "--dataset",
        nargs="+",
        action="append",
        metavar=("NAME", "FOLDER"),
        help=f"one of the paper's, and its folder; may repeat: {', '.join(NAMED_SETS)}",
    )
    _add_concepts(command)
    add("--preset", choices=["paper"], help="the paper's encoder, solver and settings")
    add("--backbone", help="the encoder, as for `train`")
    add("--encoder-mode", choices=ENCODER_MODES, help="default: exact")
    add("--translator", help="a translator's folder or Hub id (default: the bundled one)")
    add(
        "--out",
        type=Path,
        default=Path("runs/reproduce"),
        metavar="DIR",
        help="default: %(default)s",
    )
    add("--quick", action="store_true", help="a smoke test: small grids, no tuning, no judges")

    add = command.add_argument_group("what to run").add_argument
    add("--seeds", type=_count, metavar="N", help="how many (default: 3)")
    add("--solver", nargs="+", choices=CHOICES["solver"], help="one set of tables for each")
    add("--methods", nargs="+", metavar="NAME", help="the rivals in Table 2 (default: all)")
    add("--shots", nargs="+", type=_shots, metavar="N", help="default: 1 2 4 8 16 all")
    add("--ratios", nargs="+", type=_share, metavar="X", help="default: the paper's")

    add = command.add_argument_group("judges").add_argument
    add("--text-judge", metavar="MODEL", help=f"default: {TEXT_JUDGE}")
    add("--picture-judge", metavar="MODEL", help=f"default: {PICTURE_JUDGE}")
    add("--server", metavar="URL", help=f"an OpenAI-compatible server for your judges; {_KEYS}")
    add("--judged-classes", type=_count, metavar="N", help="a fixed sample (default: all)")
    _add_reading(command)


def _experiment(text: str) -> str:
    if text not in EXPERIMENTS:
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(EXPERIMENTS)}")
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) < 2**31:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _class_level(text: str) -> int | str:
    return text if text == "all" else _count(text)


def _shots(text: str) -> int | None:
    return None if text == "all" else _count(text)


def _share(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number between 0 and 1")
