"""`hybridcbm train`."""

import logging
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields, replace
from functools import cache
from pathlib import Path

from hybridcbm import checkpoint
from hybridcbm.backbones import load_backbone
from hybridcbm.cli.launch import launched
from hybridcbm.config import DEFAULT_BACKBONE, Config
from hybridcbm.dataset import Candidates, Dataset
from hybridcbm.errors import HybridCBMError
from hybridcbm.evaluation import accuracy, names_report
from hybridcbm.features import Embedder
from hybridcbm.fitting import Fitter, find_translator, translator_of
from hybridcbm.records import SPLIT_NAMES, Model, TrainingData
from hybridcbm.sources import bundled
from hybridcbm.training import RESUME
from hybridcbm.translator import Translator

log = logging.getLogger(__name__)
# Loads the encoder of this name, once.
Encoders = Callable[[str], Embedder]
# The data, its translator, and the embedder with which to check names, if they are to be checked.
Inputs = tuple[TrainingData, Translator | None, Embedder | None]


def run(arguments: Namespace) -> None:
    config = Config(**{field.name: getattr(arguments, field.name) for field in fields(Config)})
    out = arguments.out or Path("runs") / Path(arguments.data).resolve().name
    with launched(out) as (processes, progress):

        @cache
        def encoders(name: str) -> Embedder:
            backbone = processes.each_locally(lambda: load_backbone(name, device=processes.device))
            return Embedder(backbone, processes, progress)

        read = _from_model if _is_model(arguments.data) else _from_pictures
        data, translator, checker = read(arguments, encoders)
        if translator is None and config.dynamic_per_class:
            log.info("No translator for this encoder: names are the nearest candidates.")
        fitter = Fitter(translator, progress, processes, processes.device)
        model = fitter.fit(data, config, checker, resume_dir=out)
        processes.on_main(lambda: _finish(model, out))


def _is_model(data: str) -> bool:
    if Path(data).is_dir():
        return checkpoint.CHECKPOINT.is_in(Path(data))
    if data not in bundled(checkpoint.CHECKPOINT):
        known = ", ".join(bundled(checkpoint.CHECKPOINT))
        raise HybridCBMError(f"There is no folder {data}, and it is not a bundled name ({known}).")
    return True


def _from_pictures(arguments: Namespace, encoders: Encoders) -> Inputs:
    dataset = Dataset.read(Path(arguments.data), arguments.concepts, arguments.seed)
    embedder = encoders(arguments.backbone or DEFAULT_BACKBONE)
    translator = find_translator(embedder.backbone.space, arguments.translator)
    return dataset.embed(embedder), translator, None if arguments.check_names is False else embedder


def _from_model(arguments: Namespace, encoders: Encoders) -> Inputs:
    model = checkpoint.load(arguments.data)
    data = model.data

    def embedder() -> Embedder:
        found = encoders(arguments.backbone or data.space.encoder)
        found.backbone.space.require(data.space, f"Each embedding in {arguments.data}")
        return found

    if arguments.backbone not in (None, data.space.encoder):
        embedder()
    if arguments.translator:
        translator = find_translator(data.space, arguments.translator)
        data = data.without_proposals()
    else:
        translator = translator_of(model)
    if arguments.concepts:
        candidates = Candidates.read(arguments.concepts, data.class_names)
        data = replace(data, candidates=candidates.embed(embedder()))
    return data, translator, embedder() if arguments.check_names else None


def _finish(model: Model, out: Path) -> None:
    checkpoint.save(model, out)
    RESUME.remove(out)
    data, config, dynamic = model.data, model.config, int(model.bank.is_dynamic.sum())
    print(
        f"{len(data.class_names)} classes; {len(model.bank) - dynamic} static and {dynamic} "
        f"dynamic concepts (up to {config.static_per_class} and {config.dynamic_per_class} a class)"
    )
    held_out = [split for split in ("val", "test") if len(data.splits[split])]
    for split in held_out or ["train"]:
        pictures = data.splits[split]
        name = SPLIT_NAMES[split].capitalize()
        print(f"{name} accuracy: {accuracy(model, pictures):.1f}% of {len(pictures)} pictures")
    fidelity = names_report(model, pictures)["mean_fidelity"]
    if fidelity is not None:
        origin = model.bank[-1].origin
        print(
            f"Mean name fidelity: {fidelity:.2f} on {SPLIT_NAMES[split]} pictures ({origin} names)"
        )
    print(f"Saved to {out}")
