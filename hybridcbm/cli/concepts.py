"""`hybridcbm concepts`."""

from argparse import Namespace
from contextlib import closing

from hybridcbm import checkpoint, limits
from hybridcbm.cli.concepts_flags import MOST_PER_CLASS
from hybridcbm.cli.data import is_model
from hybridcbm.concept_writing import ConceptWriter, require_replaceable, save
from hybridcbm.config import Config
from hybridcbm.dataset import classes_in
from hybridcbm.errors import HybridCBMError
from hybridcbm.inputs.class_files import read_classes
from hybridcbm.inputs.classes import Class, classes_of, from_entries
from hybridcbm.inputs.source import DataSource
from hybridcbm.language_models import language_model
from hybridcbm.progress import ProgressBars


def run(arguments: Namespace) -> None:
    count, out, seed = arguments.per_class, arguments.out, Config(seed=arguments.seed).seed
    if not 1 <= count <= MOST_PER_CLASS:
        raise HybridCBMError(f"--per-class must be between 1 and {MOST_PER_CLASS}, not {count}.")
    if out.suffix.lower() != ".json":
        raise HybridCBMError(f"The phrases are saved as JSON, so {out} should end in .json.")
    require_replaceable(out)
    model = language_model(arguments.model, arguments.server)
    classes = _classes(arguments)
    if not classes:
        raise HybridCBMError(f"{arguments.classes!r} has no class names.")
    limits.require_at_most(len(classes), limits.CLASSES, "classes", "The input")
    with closing(ProgressBars()) as progress:
        writer = ConceptWriter(model, count, arguments.super_class or "", seed)
        phrases = writer.write(classes, progress)
    save(phrases, out)
    print(f"{sum(map(len, phrases.values()))} model-written phrases for {len(phrases)} classes")
    print(f"Saved to {out}. Read them, edit them, and train with --concepts {out}")


def _classes(arguments: Namespace) -> list[Class]:
    data = arguments.data
    if len(data) == 1 and is_model(data[0]):
        if arguments.classes:
            raise HybridCBMError(f"{data[0]} is a model, so --classes does not apply.")
        return classes_in(checkpoint.load(data[0]).data)
    if data:
        return classes_of(DataSource(data).read(), arguments.classes)
    if not arguments.classes:
        raise HybridCBMError("Give --data or --classes, for the names of the classes.")
    return from_entries(read_classes(arguments.classes))
