"""How far a model's concept names can be believed, on its test pictures."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from claims import Attributes

from hybridcbm import load_backbone
from hybridcbm.concepts import wording
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.evaluation.reports import accuracy, names_report
from hybridcbm.model.trained import Model
from hybridcbm.pipeline import Pipeline
from hybridcbm.store import checkpoint
from hybridcbm.translator.corpus import CorpusReader
from hybridcbm.translator.model import translator_of


def true_claims(model: Model, attributes: Attributes, classes: range, whole_bird: bool) -> str:
    """Among each class's five largest positive weights."""
    verdicts: dict[str, list[bool]] = {"static": [], "dynamic": []}
    for label in classes:
        weights, species = model.head.weights[label], model.data.class_names[label]
        for index in np.argsort(-weights)[:5]:
            if weights[index] > 0:
                concept = model.bank[index]
                kind = "dynamic" if concept.is_dynamic else "static"
                verdicts[kind] += attributes.verdicts(species, concept.text, whole_bird)
    verdicts["all"] = verdicts["static"] + verdicts["dynamic"]
    return "; ".join(
        f"{kind} {sum(each)} of {len(each)} ({sum(each) / max(len(each), 1):.0%})"
        for kind, each in verdicts.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--corpus", type=Path, nargs="+", help="the translator's, to count copies")
    parser.add_argument("--attributes", type=Path, help="CUB's attributes by species")
    arguments = parser.parse_args()
    stored = checkpoint.load(arguments.model)
    pipeline = Pipeline(
        translator_of(stored),
        load_embedder=lambda: Embedder(load_backbone(stored.data.space.encoder)),
    )
    model = pipeline.fit(stored.data, stored.config, check_names=True)
    data, test = model.data, model.data.splits["test"]

    def show(title: str, which: Model) -> None:
        figures = {"accuracy": accuracy(which, test)} | names_report(which, test)
        print(f"{title}:", ", ".join(f"{key} {value:.3f}" for key, value in figures.items()))

    show("checked names", model)
    show("without the decoder", pipeline.fit(data.without_proposals(), model.config))
    show("no minimum fidelity", pipeline.fit(data, replace(model.config, min_fidelity=0)))
    print(f"grounded accuracy: {accuracy(pipeline.ground(model), test):.1f}")

    dynamic = [concept for concept in model.bank.entries if concept.is_dynamic]
    texts = tuple(concept.text for concept in dynamic)
    own = wording.mentions(data.class_names, texts)[
        [c.classes[0] for c in dynamic], range(len(texts))
    ]
    print(
        f"distinct within a class: {len({(c.text, c.classes) for c in dynamic}) / len(texts):.0%}"
    )
    print(f"contain their class's name: {own.mean():.0%}")
    print(f"weak: {np.mean([concept.is_weak for concept in dynamic]):.0%}")
    print(f"also among the candidates: {np.isin(texts, data.candidates.texts).mean():.0%}")
    print(f"written by the decoder: {np.isin(texts, data.proposals.texts).mean():.0%}")
    if arguments.corpus:
        corpus = {each.text for path in arguments.corpus for each in CorpusReader().read(path)}
        print(f"copied whole from the corpus: {np.mean([text in corpus for text in texts]):.0%}")
    if arguments.attributes:
        attributes, count = Attributes(arguments.attributes), len(data.class_names)
        print("true claims:", true_claims(model, attributes, range(count), True))
        print("  odd-numbered rows only:", true_claims(model, attributes, range(1, count, 2), True))
        print("  without plumage or body:", true_claims(model, attributes, range(count), False))


if __name__ == "__main__":
    main()
