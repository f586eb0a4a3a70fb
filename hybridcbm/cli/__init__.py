"""The `hybridcbm` command.

A command is a function of the parsed arguments, whose docstring is its help. The function that adds
its flags stands beside it. It imports what needs torch only when it runs, so `--help` is quick.
"""

import atexit
import gc
import io
import logging
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import closing
from typing import NoReturn

from hybridcbm import log_to
from hybridcbm.cli import app, concepts, evaluate, predict, reproduce_flags, share, train
from hybridcbm.config import VERSION
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.progress import ProgressBars, silent

_COMMANDS = {
    train.train: train.train_flags,
    predict.explain: predict.explain_flags,
    evaluate.evaluate: evaluate.evaluate_flags,
    concepts.edit: concepts.edit_flags,
    predict.sort: predict.sort_flags,
    evaluate.audit: evaluate.audit_flags,
    app.app: app.app_flags,
    share.export: share.export_flags,
    share.push: share.push_flags,
    app.space: app.space_flags,
    concepts.concepts: concepts.concepts_flags,
    train.translator: train.translator_flags,
    reproduce_flags.reproduce: reproduce_flags.reproduce_flags,
}
# Where torch's launcher, and those of MPI, number their processes.
_RANKS = ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def parser() -> ArgumentParser:
    root = _Parser(prog="hybridcbm", description="Image classifiers that show their reasons.")
    root.add_argument("--version", action="version", version=VERSION)
    commands = root.add_subparsers(dest="command", required=True)
    for run, add_flags in _COMMANDS.items():
        # An abbreviation that works today could break when a flag is added.
        command = commands.add_parser(
            run.__name__, help=run.__doc__, description=run.__doc__, allow_abbrev=False
        )
        command.set_defaults(run=run)
        add_flags(command)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status of a command. Its progress bars reach it as `arguments.progress`."""
    arguments = parser().parse_args(argv)
    # Torch and its like make a million lasting objects, which the collector would keep visiting.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Under a launcher every process meets the same failure, and one message is enough.
    is_main = all(os.getenv(name, "0") == "0" for name in _RANKS)
    log = log_to(logging.StreamHandler())
    log.setLevel("INFO" if is_main else "CRITICAL")
    try:
        with closing(ProgressBars()) as bars:
            arguments.progress = bars if is_main else silent
            arguments.run(arguments)
        return 0
    except HybridCBMError as error:
        log.error("error: %s", error)
    except BrokenPipeError:
        pass
    except OSError as error:
        log.error(
            "error: %s%s.", f"{error.filename}: " if error.filename else "", first_line(error)
        )
    except KeyboardInterrupt:
        log.error("Stopped. The same command goes on from what was saved.")
        return 130
    return 1
