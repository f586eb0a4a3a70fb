"""`hybridcbm app` and `hybridcbm space`: the app on this machine, and on the Hub."""

import os
import signal
import tempfile
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from hybridcbm.cli.options import MODEL, REPEATS, add_checker, between
from hybridcbm.config import DEFAULT_MODEL
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import MB
from hybridcbm.runtime.files import workspace_dir

_MODELS = "HYBRIDCBM_MODELS"
_SECRET = "unless you give the Space a secret, HF_TOKEN, that may read it"


def app_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--model", help=f"{MODEL} (default: those in {_MODELS}, or {DEFAULT_MODEL})")
    add("--revision", help="a branch, tag or commit of that Hub id")
    add("--translator", help="a translator's folder or Hub id (default: the model's)")
    add_checker(add)
    add("--port", type=between(1, 65535), metavar="N", help="default: the first free from 7860")
    add("--device", help="cpu, cuda, cuda:N or mps (default: the best there is)")
    add = command.add_mutually_exclusive_group().add_argument
    add(
        "--workspace",
        type=Path,
        metavar="DIR",
        help="where your work is kept (default: HYBRIDCBM_WORKSPACE, or your data directory)",
    )
    add(
        "--read-only",
        action="store_true",
        help="serve this one model's explanations, with no training, editing or loading",
    )


def app(arguments: Namespace) -> None:
    """Serve the app on this machine."""
    if not arguments.read_only:
        _serve(arguments, arguments.workspace or workspace_dir())
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the pictures go too.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        _serve(arguments, Path(folder))


def _serve(arguments: Namespace, folder: Path) -> None:
    from hybridcbm.ui.library import Library
    from hybridcbm.ui.quota import Quota
    from hybridcbm.ui.server import Server
    from hybridcbm.ui.web import serve
    from hybridcbm.workbench.evaluation.judges import checker

    quota, judge = Quota.of_this_server(), checker(arguments.checker, arguments.server)
    library = Library(model_names(arguments), arguments.translator, quota, arguments.device)
    server = Server(library, folder, quota, judge, arguments.read_only, arguments.device)
    if not quota.is_public and (arguments.model or arguments.translator):
        server.start_with_first_model()
    try:
        blocks = serve(server, arguments.port)
    except OSError as error:
        port = arguments.port or 7860
        raise HybridCBMError(
            f"Port {port} is not available. Choose another with --port."
        ) from error
    threading.Thread(target=server.look_after, daemon=True).start()
    print(f"HybridCBM is at {blocks.local_url}", flush=True)
    try:
        blocks.block_thread()
    finally:
        server.workspaces.cancel_jobs()


def model_names(arguments: Namespace) -> list[str]:
    """The names of the app's models. Visitors start with the first."""
    from hybridcbm.runtime.sources import with_revision

    if arguments.model:
        return [with_revision(arguments.model, arguments.revision)]
    if arguments.revision:
        raise HybridCBMError("--revision needs --model, with a Hub id.")
    names = map(str.strip, os.getenv(_MODELS, "").split(","))
    return list(filter(None, names)) or [DEFAULT_MODEL]


def space_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("repo", metavar="REPO", help="owner/name")
    add("--model", metavar="ID", help="a Hub id or a bundled name; may repeat", **REPEATS)
    add("--private", action="store_true", help="make it private, as any private model does")
    add("--examples", type=Path, metavar="DIR", help="publish these pictures as the examples")


def space(arguments: Namespace) -> None:
    """Create or update a Space that serves the app."""
    from hybridcbm.runtime import hub
    from hybridcbm.runtime.sources import bundled
    from hybridcbm.store import CHECKPOINT, space_files
    from hybridcbm.ui.quota import PUBLIC

    on_hub = [name for name in arguments.model if name not in bundled(CHECKPOINT)]
    lacks = [line for name in on_hub for line in _lacking_on_a_space(name)]
    examples = space_files.example_files(arguments.examples) if arguments.examples else {}
    print(
        "The Space needs CPU hardware, and creating one needs a paid Hugging Face plan. The app "
        "does not run on the static or ZeroGPU Spaces of a free account.\n"
        "Not available on the Space:",
        "Your training pictures, and models in folders: visitors open only bundled and Hub models.",
        f"Training on over {PUBLIC.pictures:,} pictures, {PUBLIC.classes} classes or "
        f"{PUBLIC.zip_bytes // MB} MB.",
        "Lasting storage: visitors must download the models that they train.",
        *lacks,
        sep="\n  - ",
    )
    if examples:
        print(f"All its visitors will see {len(examples)} pictures from {arguments.examples}.")
    private = arguments.private or not all(map(hub.is_public, on_hub))
    space = hub.Repository.opened(arguments.repo, private, "space")
    space_files.upload(space, space_files.app_files() | examples)
    if arguments.model:
        space.set_variable(_MODELS, ",".join(arguments.model))
    if examples:
        space.set_variable(space_files.EXAMPLES_VARIABLE, space_files.EXAMPLES_FOLDER)
    who = "private" if space.is_private else "public"
    print(f"The Space is {who}, and is at {space.url} once the Hub has built it.")


def _lacking_on_a_space(name: str) -> Iterator[str]:
    """What visitors will not be able to do with this model of the Hub."""
    from hybridcbm.runtime.hub import is_public
    from hybridcbm.runtime.sources import from_hub, is_hub_id, is_path
    from hybridcbm.store import CHECKPOINT
    from hybridcbm.store.checkpoint import load_model

    if not is_hub_id(name) or CHECKPOINT.is_in(Path(name)):
        raise HybridCBMError(
            f"A Space cannot open {name} on this machine. Run `hybridcbm push {name} OWNER/NAME`, "
            "and give that id to --model."
        )
    model = load_model(from_hub(name, CHECKPOINT))
    if not is_public(name):
        yield f"{name}, which is private: the Space will not start {_SECRET}."
    if not model.data.has_pictures:
        yield f"Retraining {name}, and so its slider: it holds no embeddings of pictures."
    if is_path(model.data.space.encoder):
        yield f"Explaining with {name}: its encoder is a folder on another machine."
    if (translator := model.translator) and is_hub_id(translator) and not is_public(translator):
        yield f"Names from the translator {translator}, which is private, {_SECRET}."
