"""`hybridcbm translator`."""

from argparse import Namespace
from dataclasses import replace

from hybridcbm.cli import push
from hybridcbm.cli.train import launched
from hybridcbm.config import Config
from hybridcbm.encoders.registry import load_backbone
from hybridcbm.errors import HybridCBMError
from hybridcbm.language import vocabulary
from hybridcbm.language.translator.model import TRANSLATOR
from hybridcbm.language.translator.presets import PRESETS
from hybridcbm.language.translator.training import TranslatorJob, train_translator

_EPOCHS_OF_VOCABULARY = 16  # It is a small corpus.


def run(arguments: Namespace) -> None:
    preset = PRESETS[arguments.preset]
    usual = preset.epochs if arguments.corpus else max(preset.epochs, _EPOCHS_OF_VOCABULARY)
    epochs = usual if arguments.epochs is None else arguments.epochs
    checked = Config(epochs=epochs, seed=arguments.seed)
    if not 0 <= arguments.held_out <= 0.5:
        raise HybridCBMError(f"--held-out must be between 0 and 0.5, not {arguments.held_out}.")
    job = TranslatorJob(
        arguments.corpus or vocabulary.files(),
        arguments.draft_corpus,
        arguments.pictures,
        replace(preset, epochs=checked.epochs),
        arguments.held_out,
        checked.seed,
        arguments.out,
    )
    with launched(job.out) as runtime:
        processes = runtime.processes
        processes.on_main(lambda: TRANSLATOR.require_replaceable(job.out))
        processes.on_main(lambda: push.check(arguments))
        translator = train_translator(
            job,
            lambda: load_backbone(arguments.backbone, device=processes.encoder_device),
            processes,
            runtime.progress,
        )
        if processes.is_main:
            loss = translator._report["held_out_loss"]
            print(
                "Held-out loss:", "nothing was held out" if loss is None else f"{loss:.2f} a token"
            )
            print(f"Saved to {job.out}")
        processes.on_main(lambda: push.after_training(translator, job.out, arguments))
