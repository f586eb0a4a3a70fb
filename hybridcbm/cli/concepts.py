"""`hybridcbm edit` and `hybridcbm concepts`: a model's concepts, and phrases for a new one."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from hybridcbm import limits
from hybridcbm.cli import options
from hybridcbm.cli.options import REPEATS
from hybridcbm.config import Config
from hybridcbm.data.catalogue import named_set
from hybridcbm.errors import HybridCBMError


def edit_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", help=f"{options.MODEL}; with no edit, its concepts are listed")
    add("--phrases", action="store_true", help="list your phrases, each as used or with why not")
    add(
        "--crops",
        nargs="+",
        metavar=("FILE", "CONCEPT"),
        help="write an .html page of these concepts, or of all, as crops of the training pictures",
    )
    add("--out", type=Path, metavar="DIR", help="for the edited model")
    add = command.add_argument_group(
        "edits, which may repeat; a CONCEPT is a text or a number"
    ).add_argument
    add("--rename", nargs=2, metavar=("CONCEPT", "NAME"), help="changes no answer", **REPEATS)
    add("--remove", metavar="CONCEPT", help="no later fit brings it back", **REPEATS)
    add(
        "--remove-from",
        nargs=2,
        metavar=("CONCEPT", "CLASS"),
        help="take a concept that classes share from one of them",
        **REPEATS,
    )
    add("--add", nargs="+", metavar=("PHRASE", "CLASS"), help="a static concept", **REPEATS)
    add(
        "--teach",
        nargs=3,
        metavar=("NAME", "WITH", "WITHOUT"),
        help="a concept, from a folder of pictures that show it and one of pictures that do not",
        **REPEATS,
    )


def edit(arguments: Namespace) -> None:
    """List, show, rename, remove, add and teach a model's concepts."""
    changes_weights = arguments.remove or arguments.remove_from or arguments.add
    has_edits = changes_weights or arguments.rename or arguments.teach
    if not (has_edits or arguments.phrases or arguments.crops):
        _list_concepts(arguments.model)
        return
    if has_edits and not (out := arguments.out):
        raise HybridCBMError("Give --out, for the edited model. It may be the model's own folder.")

    from hybridcbm.cli.data import open_classifier, report_skipped
    from hybridcbm.method.accuracy import accuracy_of, change_line
    from hybridcbm.method.wording import verdict_line
    from hybridcbm.store import checkpoint
    from hybridcbm.workbench import reporting
    from hybridcbm.workbench.sorting import pictures_under

    original = edited = open_classifier(arguments)
    id_by_number = {str(number): id for number, id in enumerate(original.concepts.ids)}

    def meant(text: str) -> int | str:
        """A number is the concept's as it was listed, whatever edits came before."""
        bank, id = edited.concepts, id_by_number.get(text)
        return bank.ids.index(id) if id in bank.ids and text not in bank.texts else text

    if arguments.phrases:
        lines = "\n".join(map(verdict_line, original.phrase_verdicts()))
        print(lines or "It has no phrases of yours.")
    if arguments.crops:
        page, *shown = arguments.crops
        reporting.require_writable(Path(page), reporting.CONCEPTS)
        indices = [original._concept(meant(text)) for text in shown or id_by_number]
        reporting.write_concepts(Path(page), original._model, original._encoder, indices)
        print(f"Wrote {page}")
    if not has_edits:
        return

    checkpoint.CHECKPOINT.require_replaceable(out)
    for concept, name in arguments.rename:
        edited = edited.rename_concept(meant(concept), name)
    for concept, owner in arguments.remove_from:
        edited = edited.remove_concepts(meant(concept), of=owner)
    if arguments.remove:
        edited = edited.remove_concepts(*map(meant, arguments.remove))
    for words in arguments.add:
        edited = edited.add_concept(*words)
    if changes_weights and edited._model.data.has_pictures:
        edited = edited.refit_head()
    for name, *folders in arguments.teach:
        (present, skipped), (absent, more) = (pictures_under([folder]) for folder in folders)
        report_skipped(skipped + more)
        edited = edited.teach_concept(meant(name), present, absent)
        taught = edited.concepts.ids.index(edited._model.decisions.lessons[-1].id)
        if unsure := edited.to_ask_about(taught):
            print("Your answer on these would help it most:", *unsure, sep="\n  ")
    before, after = original._model, edited._model
    checkpoint.require_replaceable(out, before, after)
    edited.save_pretrained(out)
    accuracy = accuracy_of(after, with_probe=False)
    notes = accuracy.lines[1:] if accuracy else []
    print(change_line(before, after), *notes, f"Saved to {out}", sep="\n")


def _list_concepts(name: str) -> None:
    """Print them from the manifest and the weights alone, which is far quicker than loading."""
    from pydantic import TypeAdapter

    from hybridcbm.method.bank import Concept
    from hybridcbm.runtime.sources import locate
    from hybridcbm.store import CHECKPOINT

    lines = ["number  kind     weight  name (classes)"]
    with CHECKPOINT.read(locate(name, CHECKPOINT), copy_only="model") as (manifest, groups):
        weights = groups["model"]["weights"].max(0)
        for at, concept in enumerate(
            TypeAdapter(list[Concept]).validate_python(manifest["concepts"])
        ):
            classes = ", ".join(manifest["class_names"][label] for label in concept.classes)
            line = f"{at:6}  {concept.kind:7}  {weights[at]:6.2f}  {concept.text} ({classes})"
            if concept.edit:
                line += f"; {concept.edit}"
            elif concept.is_weak and concept.other_names:
                line += f"; other names: {', '.join(concept.other_names)}"
            lines.append(line)
    print(*lines, sep="\n")


def concepts_flags(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--data", nargs="+", default=[], help=f"{options.PICTURES}, or a model; or give --classes")
    options.add_dataset(options.add_reading(command))
    add("--model", required=True, help="a Hub id or a folder; with --server, its name there")
    add("--server", metavar="URL", help=f"an OpenAI-compatible server; {options.KEYS}")
    add("--super-class", "--about", metavar="WORD", help="what all the classes are, such as bird")
    add(
        "--samples",
        type=options.between(0, limits.SAMPLE_PICTURES),
        default=0,
        metavar="N",
        help="pictures a class to show the model",
    )
    add(
        "--per-class",
        type=options.between(1, limits.PHRASES_A_CLASS),
        default=50,
        metavar="N",
        help="phrases a class (default: %(default)s)",
    )
    add("--out", type=Path, default="concepts.json", metavar="FILE", help="default: %(default)s")
    add("--seed", default=0, metavar="N", help="another seed gives other replies")


def concepts(arguments: Namespace) -> None:
    """Ask a language model for candidate phrases."""
    from hybridcbm.cli.data import is_stored, read_listing
    from hybridcbm.data.gathering import samples_of
    from hybridcbm.language.llm import language_model
    from hybridcbm.language.llm.writer import ConceptWriter, require_replaceable, save
    from hybridcbm.store import checkpoint

    out, named, config = arguments.out, arguments.dataset, Config(seed=arguments.seed)
    if out.suffix.lower() != ".json":
        raise HybridCBMError(f"The phrases are saved as JSON, so {out} should end in .json.")
    require_replaceable(out)
    model, listing, samples = language_model(arguments.model, arguments.server), None, {}
    if named or not is_stored(arguments.data):
        listing, classes = read_listing(arguments.data, arguments, config, named)
    elif arguments.classes:
        raise HybridCBMError("--data is a model, so --classes does not apply.")
    else:
        classes = checkpoint.load_model(*arguments.data).data.classes
    if not classes:
        raise HybridCBMError(f"{arguments.classes!r} has no class names.")
    limits.require_at_most(len(classes), limits.CLASSES, "classes", "The input")
    if arguments.samples:
        if not (listing and listing.examples):
            raise HybridCBMError("--samples needs pictures as --data.")
        samples = samples_of(listing, arguments.samples, config.seed)
    subject = arguments.super_class or (named_set(named).super_class if named else "")
    writer = ConceptWriter(model, arguments.per_class, subject, config.seed, samples)
    save(phrases := writer.write(classes, arguments.progress), out)
    print(
        f"{sum(map(len, phrases.values()))} model-written phrases for {len(phrases)} classes\n"
        f"Saved to {out}. Read them, edit them, and train with --concepts {out}"
    )
