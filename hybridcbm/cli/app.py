"""`hybridcbm app`."""

import os
import signal
import tempfile
import threading
from argparse import Namespace
from pathlib import Path

from hybridcbm.cli.flags.serving import MODELS_VARIABLE
from hybridcbm.config import DEFAULT_MODEL
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.files import workspace_dir
from hybridcbm.runtime.sources import with_revision
from hybridcbm.ui.library import Library
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.server import Server
from hybridcbm.ui.web import serve
from hybridcbm.workbench.evaluation.judges import checker


def run(arguments: Namespace) -> None:
    if arguments.port is not None and not 0 < arguments.port < 65536:
        raise HybridCBMError(f"--port must be between 1 and 65535, not {arguments.port}.")
    if not arguments.read_only:
        _serve(arguments, arguments.workspace or workspace_dir())
    elif arguments.workspace:
        raise HybridCBMError("--read-only keeps no work, so it takes no --workspace.")
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the pictures go too.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            _serve(arguments, Path(folder))


def _serve(arguments: Namespace, folder: Path) -> None:
    quota, judge = Quota.of_this_server(), checker(arguments.checker, arguments.server)
    library = Library(offered(arguments), arguments.translator, quota, arguments.device)
    server = Server(library, folder, quota, judge, arguments.read_only, arguments.device)
    if not quota.is_public and (arguments.model or arguments.translator):
        server.start_with_first_model()
    try:
        blocks = serve(server, arguments.port)
    except OSError as error:
        taken = f"Port {arguments.port} is" if arguments.port else "The usual ports are"
        raise HybridCBMError(f"{taken} not available. Choose another with --port.") from error
    threading.Thread(target=server.look_after, daemon=True).start()
    print(f"HybridCBM is at {blocks.local_url}", flush=True)
    try:
        blocks.block_thread()
    finally:
        server.workspaces.cancel_jobs()


def offered(arguments: Namespace) -> list[str]:
    """The first is the model that visitors start with."""
    if arguments.model:
        return [with_revision(arguments.model, arguments.revision)]
    if arguments.revision:
        raise HybridCBMError("--revision needs --model, with a Hub id.")
    listed = (name.strip() for name in os.environ.get(MODELS_VARIABLE, "").split(","))
    return list(filter(None, listed)) or [DEFAULT_MODEL]
