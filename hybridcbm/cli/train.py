"""`hybridcbm train`."""

import logging
from argparse import Namespace
from dataclasses import fields, replace
from functools import cache
from pathlib import Path

from hybridcbm import checkpoint, local_pictures
from hybridcbm.backbones import load_backbone
from hybridcbm.cli import push
from hybridcbm.cli.data import load_data, report_skipped
from hybridcbm.cli.launch import launched
from hybridcbm.config import DEFAULT_MODEL, Config
from hybridcbm.data.dataset import Prepared
from hybridcbm.data.first_model import first_model
from hybridcbm.evaluation import accuracy, names_report
from hybridcbm.explain import UNTESTED
from hybridcbm.features import Embedder
from hybridcbm.fitting import Fitter
from hybridcbm.named_sets.catalogue import paper_settings
from hybridcbm.records import SPLIT_NAMES, Model
from hybridcbm.training import RESUME

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    config, named = _config(arguments), arguments.dataset
    sources = arguments.data or ([] if named or arguments.classes else [DEFAULT_MODEL])
    title = named or (Path(sources[0]).resolve().stem if sources else "first")
    out = arguments.out or Path("runs") / title
    with launched(out) as (processes, progress):
        processes.on_main(lambda: push.check(arguments))

        @cache
        def encoders(name: str) -> Embedder:
            backbone = processes.each_locally(lambda: load_backbone(name, device=processes.device))
            push.check_encoder(backbone.space, arguments)
            return Embedder(backbone, processes, progress)

        loaded = load_data(sources, arguments, config, encoders, named)
        data = loaded.prepared.data
        if arguments.backbone:  # Stored embeddings take the name that their encoder has now.
            data = replace(data, space=loaded.embedder().backbone.space)
        push.check_encoder(data.space, arguments)
        processes.on_main(lambda: report_skipped(loaded.prepared.skipped, out))
        if data.has_pictures:
            if loaded.translator is None and config.dynamic_per_class:
                log.info("No translator for this encoder: names are the nearest candidates.")
            check = not loaded.is_stored if arguments.check_names is None else arguments.check_names
            fitter = Fitter(loaded.translator, progress, processes, processes.device)
            model = fitter.fit(data, config, loaded.embedder() if check else None, resume_dir=out)
        else:
            model = first_model(data, config, loaded.embedder())
        processes.on_main(lambda: _finish(model, loaded.prepared, out))
        processes.on_main(lambda: push.after_training(model, out, arguments))


def _config(arguments: Namespace) -> Config:
    flags = {field.name: getattr(arguments, field.name) for field in fields(Config)}
    preset = paper_settings(arguments.dataset) if arguments.preset else {}
    return Config(**preset | {name: value for name, value in flags.items() if value is not None})


def _finish(model: Model, prepared: Prepared, out: Path) -> None:
    checkpoint.save(model, out)
    local_pictures.remember(model.data, prepared.pictures.get("train", ()), out)
    RESUME.remove(out)
    config, dynamic = model.config, int(model.bank.is_dynamic.sum())
    counts = f"{len(model.data.class_names)} classes; {len(model.bank) - dynamic} static"
    if model.is_untested:
        print(f"{counts} concepts\n{UNTESTED}")
    else:
        print(
            f"{counts} and {dynamic} dynamic concepts (up to {config.static_per_class} and "
            f"{config.dynamic_per_class} a class)"
        )
        _print_figures(model)
    print(f"Saved to {out}")


def _print_figures(model: Model) -> None:
    held_out = [split for split in ("val", "test") if len(model.data.splits[split])]
    for split in held_out or ["train"]:
        pictures = model.data.splits[split]
        name = SPLIT_NAMES[split].capitalize()
        print(f"{name} accuracy: {accuracy(model, pictures):.1f}% of {len(pictures)} pictures")
    fidelity = names_report(model, pictures)["mean_fidelity"]
    if fidelity is not None:
        origin = model.bank[-1].origin
        print(
            f"Mean name fidelity: {fidelity:.2f} on {SPLIT_NAMES[split]} pictures ({origin} names)"
        )
