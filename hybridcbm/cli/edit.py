"""`hybridcbm edit`."""

from argparse import Namespace
from pathlib import Path

from hybridcbm.cli.data import gather_pictures, report_skipped
from hybridcbm.encoders.pictures import Picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.estimator.classifier import HybridCBM
from hybridcbm.method.accuracy import accuracy_of, change_line
from hybridcbm.method.notices import verdict_line
from hybridcbm.store import checkpoint


def run(arguments: Namespace) -> None:
    listed = model = HybridCBM.from_pretrained(arguments.model)
    changes_weights = arguments.remove or arguments.remove_from or arguments.add
    if not (changes_weights or arguments.rename or arguments.teach):
        print(*(_phrases(model) if arguments.phrases else _concepts(model)), sep="\n")
        return
    if arguments.out is None:
        raise HybridCBMError("Give --out, for the edited model. It may be the model's own folder.")
    checkpoint.CHECKPOINT.require_replaceable(arguments.out)
    lessons = [(name, _pictures(yes), _pictures(no)) for name, yes, no in arguments.teach]

    for concept, name in arguments.rename:
        model = model.rename_concept(_meant(concept, listed, model), name)
    for concept, owner in arguments.remove_from:
        model = model.remove_concepts(_meant(concept, listed, model), of=owner)
    if arguments.remove:
        model = model.remove_concepts(*(_meant(each, listed, model) for each in arguments.remove))
    for phrase, *classes in arguments.add:
        model = model.add_concept(phrase, *classes)
    if changes_weights and model._model.data.has_pictures:
        model = model.refit_head()
    for name, present, absent in lessons:
        model = _taught(model, _meant(name, listed, model), present, absent)
    checkpoint.require_replaceable(arguments.out, listed._model, model._model)
    model.save_pretrained(arguments.out)
    accuracy = accuracy_of(model._model, with_probe=False)
    print(
        change_line(listed._model, model._model),
        *(accuracy.lines[1:] if accuracy else ()),
        sep="\n",
    )
    print(f"Saved to {arguments.out}")


def _meant(text: str, listed: HybridCBM, model: HybridCBM) -> int | str:
    """A number is the concept's in the model as it was listed, whatever edits came before."""
    if not text.isdecimal() or text in model.concepts.texts or int(text) >= len(listed.concepts):
        return text
    id = listed.concepts[int(text)].id
    return model.concepts.ids.index(id) if id in model.concepts.ids else text


def _taught(
    model: HybridCBM, concept: int | str, present: list[Picture], absent: list[Picture]
) -> HybridCBM:
    model = model.teach_concept(concept, present, absent)
    taught = model.concepts.ids.index(model._model.decisions.lessons[-1].id)
    if unsure := model.to_ask_about(taught):
        print("Your answer on these would help it most:", *unsure, sep="\n  ")
    return model


def _concepts(model: HybridCBM) -> list[str]:
    lines = []
    for index, concept in enumerate(model.concepts.entries):
        classes = ", ".join(model.class_names[label] for label in concept.classes)
        weight = model.weights[:, index].max()
        line = f"{index:5}  {concept.kind:7}  {weight:6.2f}  {concept.text} ({classes})"
        if concept.edit:
            line += f"; {concept.edit}"
        elif concept.is_weak and concept.other_names:
            line += f"; other names: {', '.join(concept.other_names)}"
        lines.append(line)
    return lines


def _phrases(model: HybridCBM) -> list[str]:
    return list(map(verdict_line, model.phrase_verdicts())) or ["It has no phrases of yours."]


def _pictures(path: str) -> list[Picture]:
    pictures, skipped = gather_pictures([Path(path)])
    report_skipped(skipped)
    return pictures
