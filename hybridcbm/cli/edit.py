"""`hybridcbm edit`."""

from argparse import Namespace
from pathlib import Path

from hybridcbm.cli.data import gather_pictures, report_skipped
from hybridcbm.concepts.notices import verdict_line
from hybridcbm.encoders.pictures import Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.estimator.classifier import HybridCBM
from hybridcbm.evaluation.accuracy import change_line
from hybridcbm.explain.wording import kind
from hybridcbm.store.files import require_writable


def run(arguments: Namespace) -> None:
    before = model = HybridCBM.from_pretrained(arguments.model)
    if not (arguments.rename or arguments.remove or arguments.add or arguments.teach):
        print(*(_phrases(model) if arguments.phrases else _concepts(model)), sep="\n")
        return
    if arguments.out is None:
        raise HybridCBMError("Give --out, for the edited model. It may be the model's own folder.")
    require_writable(arguments.out)
    lessons = [
        (name, _pictures(present), _pictures(absent)) for name, present, absent in arguments.teach
    ]

    def which(text: str) -> int | str:
        """A number is the concept's in the model as it was listed, whatever edits came before."""
        if (
            not text.isdecimal()
            or text in model.concepts.texts
            or int(text) >= len(before.concepts)
        ):
            return text
        wanted = before.concepts[int(text)].id
        return model.concepts.ids.index(wanted) if wanted in model.concepts.ids else text

    for concept, name in arguments.rename:
        model = model.rename_concept(which(concept), name)
    if arguments.remove:
        model = model.remove_concepts(*map(which, arguments.remove))
    for phrase, *classes in arguments.add:
        model = model.add_concept(phrase, *classes)
    if (arguments.remove or arguments.add) and model._model.data.has_pictures:
        model = model.refit_head()
    for name, present, absent in lessons:
        concept = which(name)
        id = None if isinstance(concept, str) else model.concepts[concept].id
        model = model.teach_concept(concept, present, absent)
        taught = model.concepts.ids.index(id) if id else " ".join(name.split())
        if unsure := model.to_ask_about(taught):
            print("Your answer on these would help it most:", *unsure, sep="\n  ")
    model.save_pretrained(arguments.out)
    print(f"{change_line(before._model, model._model)}\nSaved to {arguments.out}")


def _concepts(model: HybridCBM) -> list[str]:
    lines = []
    for index, concept in enumerate(model.concepts.entries):
        classes = ", ".join(model.class_names[label] for label in concept.classes)
        guesses = f"; guesses: {', '.join(concept.other_names)}" * bool(
            concept.is_unnamed and concept.other_names
        )
        weight = model.weights[:, index].max()
        lines.append(
            f"{index:5}  {kind(concept):7}  {weight:6.2f}  {concept.text} ({classes}){guesses}"
        )
    return lines


def _phrases(model: HybridCBM) -> list[str]:
    return list(map(verdict_line, model.phrase_verdicts())) or ["It has no phrases of yours."]


def _pictures(path: str) -> list[Picture]:
    pictures, skipped = gather_pictures([Path(path)])
    report_skipped(skipped)
    return pictures
