"""`hybridcbm concepts`."""

from argparse import Namespace
from contextlib import closing

from hybridcbm import limits
from hybridcbm.cli.arguments import MOST_PER_CLASS
from hybridcbm.cli.data import is_stored, named_listing
from hybridcbm.concepts.generate.writer import ConceptWriter, require_replaceable, save
from hybridcbm.config import Config
from hybridcbm.data.dataset import classes_in
from hybridcbm.data.datasets.catalogue import named_set
from hybridcbm.data.readers.class_files import read_classes
from hybridcbm.data.readers.classes import classes_of, from_entries
from hybridcbm.data.readers.source import DataSource
from hybridcbm.errors import HybridCBMError
from hybridcbm.llm.registry import language_model
from hybridcbm.model.classes import Class
from hybridcbm.runtime.progress import ProgressBars
from hybridcbm.store import checkpoint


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
    usual = named_set(arguments.dataset).super_class if arguments.dataset else ""
    writer = ConceptWriter(model, count, arguments.super_class or usual, seed)
    with closing(ProgressBars()) as progress:
        phrases = writer.write(classes, progress)
    save(phrases, out)
    print(f"{sum(map(len, phrases.values()))} model-written phrases for {len(phrases)} classes")
    print(f"Saved to {out}. Read them, edit them, and train with --concepts {out}")


def _classes(arguments: Namespace) -> list[Class]:
    data = arguments.data
    if arguments.dataset:
        return classes_of(named_listing(arguments.dataset, data, arguments.seed), arguments.classes)
    if is_stored(data):
        if arguments.classes:
            raise HybridCBMError(f"{data[0]} is a model, so --classes does not apply.")
        return classes_in(checkpoint.load(data[0]).data)
    if data:
        return classes_of(DataSource(data, classes=arguments.classes).read(), arguments.classes)
    if not arguments.classes:
        raise HybridCBMError("Give --dataset, --data or --classes, for the names of the classes.")
    return from_entries(read_classes(arguments.classes))
