"""`hybridcbm space`."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from hybridcbm.cli.flags.serving import MODELS_VARIABLE
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import MB
from hybridcbm.runtime import hub
from hybridcbm.runtime.sources import bundled, from_hub, is_hub_id, is_path
from hybridcbm.store import checkpoint, space_files
from hybridcbm.store.checkpoint import CHECKPOINT
from hybridcbm.ui.quota import PUBLIC

_NEEDS_A_PLAN = (
    "The Space needs CPU hardware, and creating one needs a paid Hugging Face plan. The app does "
    "not run on the static or ZeroGPU Spaces of a free account."
)
_SECRET = "unless you give the Space a secret, HF_TOKEN, that may read it"


def run(arguments: Namespace) -> None:
    models = arguments.model or []
    lacks = [*_always_lacking(), *(line for name in models for line in _lacking_for(name))]
    examples = space_files.example_files(arguments.examples) if arguments.examples else {}
    print(_NEEDS_A_PLAN)
    print("Not available on the Space:", *(f"  - {line}" for line in lacks), sep="\n")
    if examples:
        print(f"All its visitors will see {len(examples)} pictures from {arguments.examples}.")
    private = arguments.private or any(
        is_hub_id(name) and not hub.is_public(name) for name in models
    )
    space = hub.Repository.opened(arguments.repo, private, "space")
    space_files.upload(space, space_files.app_files() | examples)
    if models:
        space.set_variable(MODELS_VARIABLE, ",".join(models))
    if examples:
        space.set_variable(space_files.EXAMPLES_VARIABLE, space_files.EXAMPLES_FOLDER)
    who = "private" if space.is_private else "public"
    print(f"The Space is {who}, and is at {space.url} once the Hub has built it.")


def _always_lacking() -> list[str]:
    return [
        "Your training pictures, and models in folders: visitors open only bundled and Hub models.",
        f"Training on over {PUBLIC.pictures:,} pictures, {PUBLIC.classes} classes or "
        f"{PUBLIC.zip_bytes // MB} MB.",
        "Lasting storage: visitors must download the models that they train.",
    ]


def _lacking_for(name: str) -> Iterator[str]:
    if name in bundled(CHECKPOINT):
        return
    if not is_hub_id(name) or CHECKPOINT.is_in(Path(name)):
        raise HybridCBMError(
            f"A Space cannot open {name} on this machine. Run `hybridcbm push {name} OWNER/NAME`, "
            "and give that id to --model."
        )
    model = checkpoint.load(from_hub(name, CHECKPOINT))
    if not hub.is_public(name):
        yield f"{name}, which is private: the Space will not start {_SECRET}."
    if not model.data.has_pictures:
        yield f"Retraining {name}, and so its slider: it holds no embeddings of pictures."
    if is_path(model.data.space.encoder):
        yield f"Explaining with {name}: its encoder is a folder on another machine."
    if model.translator and is_hub_id(model.translator) and not hub.is_public(model.translator):
        yield f"Names from the translator {model.translator}, which is private, {_SECRET}."
