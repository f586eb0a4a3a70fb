"""The `hybridcbm` command. Heavy imports wait until the arguments have been accepted."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from hybridcbm import log_to
from hybridcbm.cli.arguments import parser
from hybridcbm.errors import HybridCBMError, first_line


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Under a launcher every process meets the same failure, and one message is enough.
    ranks = ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")
    speaks = all(os.environ.get(name, "0") == "0" for name in ranks)
    log = log_to(logging.StreamHandler())
    log.setLevel(logging.INFO if speaks else logging.CRITICAL)
    try:
        import_module(f"hybridcbm.cli.{arguments.command}").run(arguments)
    except HybridCBMError as error:
        log.error("error: %s", error)
        return 1
    except BrokenPipeError:
        return 1
    except OSError as error:
        log.error(
            "error: %s%s.", f"{error.filename}: " if error.filename else "", first_line(error)
        )
        return 1
    except KeyboardInterrupt:
        log.error("Stopped. The same command goes on from what was saved.")
        return 130
    return 0


def main_for_training() -> int:
    """`train_accelerate.py` trains a model, unless its first word is `translator`."""
    words = sys.argv[1:]
    return main(words if words[:1] in (["translator"], ["train"]) else ["train", *words])
