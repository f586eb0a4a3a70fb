"""`hybridcbm edit`."""

from argparse import Namespace

from hybridcbm.classifier import HybridCBM
from hybridcbm.errors import HybridCBMError
from hybridcbm.store.files import require_writable
from hybridcbm.ui.views.parts import accuracy_change


def run(arguments: Namespace) -> None:
    before = model = HybridCBM.from_pretrained(arguments.model)
    if not (arguments.rename or arguments.remove or arguments.add):
        for index, concept in enumerate(model.concepts.entries):
            kind = "dynamic" if concept.is_dynamic else "static"
            classes = ", ".join(model.class_names[label] for label in concept.classes)
            weight = model.weights[:, index].max()
            print(f"{index:5}  {kind:7}  {weight:6.2f}  {concept.text} ({classes})")
        return
    if arguments.out is None:
        raise HybridCBMError("Give --out, for the edited model. It may be the model's own folder.")
    require_writable(arguments.out)

    def which(text: str) -> int | str:
        return int(text) if text.isdecimal() and text not in before.concepts.texts else text

    for concept, name in arguments.rename:
        model = model.rename_concept(which(concept), name)
    if arguments.remove:
        model = model.remove_concepts(*map(which, arguments.remove))
    for phrase, *classes in arguments.add:
        model = model.add_concept(phrase, *classes)
    if (arguments.remove or arguments.add) and model._model.data.has_pictures:
        model = model.refit_head()
    model.save_pretrained(arguments.out)
    print(f"{accuracy_change(before._model, model._model)}\nSaved to {arguments.out}")
