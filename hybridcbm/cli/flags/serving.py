"""Flags of `hybridcbm app`."""

from argparse import ArgumentParser
from pathlib import Path

from hybridcbm.cli.flags.common import MODEL, TRANSLATOR, add_checker
from hybridcbm.config import DEFAULT_MODEL

MODELS_VARIABLE = "HYBRIDCBM_MODELS"


def app(command: ArgumentParser) -> None:
    usual = f"those in {MODELS_VARIABLE}, or {DEFAULT_MODEL}"
    command.add_argument("--model", help=f"{MODEL} (default: {usual})")
    command.add_argument("--revision", help="a branch, tag or commit of that Hub id")
    command.add_argument("--translator", help=f"{TRANSLATOR} (default: the model's)")
    add_checker(command)
    kept = "where your work is kept (default: HYBRIDCBM_WORKSPACE, or your data directory)"
    command.add_argument("--workspace", type=Path, metavar="DIR", help=kept)
    command.add_argument("--port", type=int, metavar="N", help="default: the first free from 7860")

    command.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: the best there is)")
    alone = "serve this one model's explanations, with no training, editing or loading"
    command.add_argument("--read-only", action="store_true", help=alone)
