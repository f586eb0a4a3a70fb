"""`hybridcbm app`."""

import threading
from argparse import Namespace

from hybridcbm.errors import HybridCBMError
from hybridcbm.ui.allowance import Allowance
from hybridcbm.ui.page import Page
from hybridcbm.ui.server import Server


def run(arguments: Namespace) -> None:
    if arguments.port is not None and not 0 < arguments.port < 65536:
        raise HybridCBMError(f"--port must be between 1 and 65535, not {arguments.port}.")
    server = Server([arguments.model], arguments.translator, Allowance.of_this_server())
    page = Page(server)
    try:
        page.serve(arguments.port)
    except OSError as error:
        taken = f"Port {arguments.port} is" if arguments.port else "The usual ports are"
        raise HybridCBMError(f"{taken} not available. Choose another with --port.") from error
    threading.Thread(target=server.look_after, daemon=True).start()
    print(f"HybridCBM is at {page.blocks.local_url}", flush=True)
    page.blocks.block_thread()
