"""`hybridcbm app`."""

import threading
from argparse import Namespace
from dataclasses import replace

from hybridcbm import checkpoint
from hybridcbm.errors import HybridCBMError
from hybridcbm.fitting import Fitter, find_translator, translator_of
from hybridcbm.ui.page import Page
from hybridcbm.ui.service import Service


def run(arguments: Namespace) -> None:
    if arguments.port is not None and not 0 < arguments.port < 65536:
        raise HybridCBMError(f"--port must be between 1 and 65535, not {arguments.port}.")
    model = checkpoint.load(arguments.model)
    if arguments.translator:
        translator = find_translator(model.data.space, arguments.translator)
        model = Fitter(translator).rename(replace(model, data=model.data.without_proposals()))
    else:
        translator = translator_of(model)
    service = Service(model, translator)
    page = Page(service)
    try:
        page.serve(arguments.port)
    except OSError as error:
        taken = f"Port {arguments.port} is" if arguments.port else "The usual ports are"
        raise HybridCBMError(f"{taken} not available. Choose another with --port.") from error
    threading.Thread(target=service.warm_up, daemon=True).start()
    print(f"HybridCBM is at {page.blocks.local_url}", flush=True)
    page.blocks.block_thread()
