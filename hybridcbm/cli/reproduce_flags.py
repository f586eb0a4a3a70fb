"""The flags of `hybridcbm reproduce`, apart from its module since that imports torch."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from importlib import import_module
from pathlib import Path

from hybridcbm.cli.options import KEYS, add_phrases, add_reading, count, share
from hybridcbm.config import CHOICES, ENCODER_MODES
from hybridcbm.data.catalogue import NAMED_SETS

EXPERIMENTS = {
    "curves": "Tables 1 and 7, Figures 3 and 6",
    "methods": "Table 2",
    "interpretability": "Table 3",
    "ratios": "Table 4",
    "losses": "Table 5",
    "precision": "Table 8",
    "figures": "Figures 4, 5 and 9",
    "corrections": "accuracy as concepts are corrected",
}
DEFAULT_DATA = "cifar10"
TEXT_JUDGE, PICTURE_JUDGE = "google/flan-t5-base", "HuggingFaceTB/SmolVLM-256M-Instruct"


def reproduce(arguments: Namespace) -> None:
    """Run the paper's experiments, with its baselines."""
    import_module("hybridcbm.cli.reproduce").run(arguments)


def reproduce_flags(command: ArgumentParser) -> None:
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
    add_phrases(add)
    labels = "for `corrections`: a table that says which concepts each picture shows"
    add("--concept-labels", type=Path, metavar="TABLE", help=labels)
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
    add("--seeds", type=count, metavar="N", help="how many (default: 3)")
    add("--solver", nargs="+", choices=CHOICES["solver"], help="one set of tables for each")
    add("--methods", nargs="+", metavar="NAME", help="the rivals in Table 2 (default: all)")
    add("--shots", nargs="+", type=_number_of_shots, metavar="N", help="default: 1 2 4 8 16 all")
    add("--ratios", nargs="+", type=share, metavar="X", help="default: the paper's")

    add = command.add_argument_group("judges").add_argument
    add("--text-judge", metavar="MODEL", help=f"default: {TEXT_JUDGE}")
    add("--picture-judge", metavar="MODEL", help=f"default: {PICTURE_JUDGE}")
    add("--server", metavar="URL", help=f"an OpenAI-compatible server for your judges; {KEYS}")
    add("--judged-classes", type=count, metavar="N", help="a fixed sample (default: all)")
    add_reading(command)


def _experiment(text: str) -> str:
    if text not in EXPERIMENTS:
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(EXPERIMENTS)}")
    return text


def _number_of_shots(text: str) -> int | None:
    return None if text == "all" else count(text)
