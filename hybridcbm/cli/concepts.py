"""`hybridcbm concepts`."""

from argparse import Namespace
from contextlib import closing

from hybridcbm import limits
from hybridcbm.cli.data import is_stored, named_listing, require_no_reading_flags, source_of
from hybridcbm.config import Config
from hybridcbm.data.datasets.catalogue import named_set
from hybridcbm.data.readers.class_files import read_classes
from hybridcbm.data.readers.classes import classes_of, from_entries
from hybridcbm.data.readers.listing import Listing
from hybridcbm.data.samples import samples_of
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import Class
from hybridcbm.language.llm.registry import language_model
from hybridcbm.language.llm.writer import ConceptWriter, require_replaceable, save
from hybridcbm.limits import PHRASES_A_CLASS
from hybridcbm.runtime.progress import ProgressBars
from hybridcbm.store import checkpoint


def run(arguments: Namespace) -> None:
    count, out, seed = arguments.per_class, arguments.out, Config(seed=arguments.seed).seed
    if not 1 <= count <= PHRASES_A_CLASS:
        raise HybridCBMError(f"--per-class must be between 1 and {PHRASES_A_CLASS}, not {count}.")
    if out.suffix.lower() != ".json":
        raise HybridCBMError(f"The phrases are saved as JSON, so {out} should end in .json.")
    require_replaceable(out)
    model = language_model(arguments.model, arguments.server)
    listing = _listing(arguments)
    classes = classes_of(listing, arguments.classes) if listing else _classes(arguments)
    if not 0 <= arguments.samples <= limits.SAMPLE_PICTURES or (arguments.samples and not listing):
        raise HybridCBMError(
            f"--samples takes up to {limits.SAMPLE_PICTURES}, and needs pictures as --data."
        )
    if not classes:
        raise HybridCBMError(f"{arguments.classes!r} has no class names.")
    limits.require_at_most(len(classes), limits.CLASSES, "classes", "The input")
    usual = named_set(arguments.dataset).super_class if arguments.dataset else ""
    samples = samples_of(listing, arguments.samples, seed) if listing and arguments.samples else {}
    writer = ConceptWriter(model, count, arguments.super_class or usual, seed, samples)
    with closing(ProgressBars()) as progress:
        phrases = writer.write(classes, progress)
    save(phrases, out)
    print(f"{sum(map(len, phrases.values()))} model-written phrases for {len(phrases)} classes")
    print(f"Saved to {out}. Read them, edit them, and train with --concepts {out}")


def _listing(arguments: Namespace) -> Listing | None:
    data = arguments.data
    if arguments.dataset:
        require_no_reading_flags(arguments.dataset, data, arguments)
        return named_listing(arguments.dataset, data, arguments.seed)
    return source_of(data, arguments).read() if data and not is_stored(data) else None


def _classes(arguments: Namespace) -> list[Class]:
    data = arguments.data
    if is_stored(data):
        if arguments.classes:
            raise HybridCBMError(f"{data[0]} is a model, so --classes does not apply.")
        return checkpoint.load(data[0]).data.classes
    if not arguments.classes:
        raise HybridCBMError("Give --dataset, --data or --classes, for the names of the classes.")
    return from_entries(read_classes(arguments.classes))
