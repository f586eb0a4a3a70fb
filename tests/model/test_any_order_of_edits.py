"""Whatever is done to a model, in whatever order, every decision still holds."""

import tempfile
from itertools import count

import numpy as np
import pytest
from helpers import COLOURS, labelled_files, save_textured, succeeds

from hybridcbm import HybridCBM, Translator, load_backbone
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.space import unit
from hybridcbm.method.accuracy import held_out_for_tuning
from hybridcbm.method.calibration import review_threshold
from hybridcbm.method.data import named_pictures

pytestmark = pytest.mark.slow
NEEDED = 0.8
# Every run takes each of these steps, in an order of its own.
STEPS = [
    *("rename", "rename", "rename", "remove", "remove", "add", "teach", "relabel", "repair"),
    *("refit_head", "refit", "refit", "ground", "unground", "grow", "translate"),
    *("save_and_load", "save_and_load"),
]


@pytest.fixture(scope="module")
def translator(tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other-translator")
    lines = [f"{look} {thing}" for look in COLOURS for thing in ("coin", "moon", "lid", "wheel")]
    (folder / "corpus.txt").write_text("\n".join(lines))
    flags = ["--corpus", folder / "corpus.txt", "--backbone", tiny_encoder, "--preset", "tiny"]
    succeeds("translator", *flags, "--epochs", 1, "--held-out", 0, "--out", folder)
    return Translator.from_pretrained(folder)


class User:
    """Edits a model, and notes apart from it what they have decided."""

    def __init__(self, model, translator, encoder, folder, rng):
        self.model, self.translator, self.encoder = model, translator, encoder
        self.folder, self.rng, self.fresh = folder, rng, (f"own phrase {n}" for n in count())
        self.pictures = labelled_files(save_textured(folder / "unseen", COLOURS, 2, seed=7))[0]
        self.solver, self.has_regions = model.config.solver, model.has_regions
        # By id: a concept's name, whether it is dynamic, and the names of its classes.
        self.kept = {}
        self.gone, self.labels, self.repairs = [], {}, 0

    def become(self, model, predicts_the_same=False):
        if predicts_the_same:
            before, after = (each.predict_proba(self.pictures) for each in (self.model, model))
            assert after == pytest.approx(before, abs=1e-5)
        self.model = model

    def any_concept(self):
        index = int(self.rng.integers(len(self.model.concepts)))
        return index, self.model.concepts[index]

    def owners(self, concept):
        return {self.model.class_names[label] for label in concept.classes}

    def keep(self, text):
        concept = self.model.concepts[self.model.concepts.texts.index(text)]
        owners = None if concept.origin == "taught" else self.owners(concept)
        self.kept[concept.id] = text, concept.is_dynamic, owners

    def rename(self):
        (index, old), text = self.any_concept(), next(self.fresh)
        self.become(self.model.rename_concept(index, text), predicts_the_same=True)
        self.gone.append((old.text, self.owners(old)))
        self.keep(text)

    def remove(self):
        index, old = self.any_concept()
        self.become(self.model.remove_concepts(index))
        self.gone.append((old.text, self.owners(old)))
        self.kept.pop(old.id, None)

    def add(self):
        text = next(self.fresh)
        self.become(self.model.add_concept(text, self.rng.choice(list(COLOURS))), True)
        self.keep(text)

    def teach(self):
        text = next(self.fresh)
        self.become(self.model.teach_concept(text, self.pictures[:2], self.pictures[2:]))
        self.keep(text)

    def relabel(self):
        file = next(each for _, each in named_pictures(self.model._model.data) if "/red/" in each)
        self.become(self.model.repair(shortcuts=False, relabel={file: "blue"}))
        self.labels[file] = "blue"

    def repair(self):
        self.become(self.model.repair(shortcuts=False, regions=[(0.8, 0.8, 1, 1)]))
        self.repairs += 1

    def refit_head(self):
        before = self.model.concepts
        self.become(self.model.refit_head())
        assert self.model.concepts.texts == before.texts
        assert np.array_equal(self.model.concepts.vectors, before.vectors)

    def refit(self):
        self.become(self.model.refit(ratio=self.rng.choice([0, 0.25, 0.5, 0.75, 1])))

    def ground(self):
        self.become(self.model.ground())
        bank = self.model.concepts
        # A class's name is embedded as its prompt, and is shown as "looks like".
        entries = enumerate(bank.entries)
        named = [at for at, e in entries if e.origin != "taught" and not e.is_class_name]
        phrases = unit(self.encoder.encode_text(bank.texts))
        assert bank.vectors[named] == pytest.approx(phrases[named], abs=2e-3)

    def unground(self):
        self.become(self.model.refit(grounded=False))
        assert all(each.edit or each.origin != "grounded" for each in self.model.concepts.entries)

    def grow(self):
        """With a new class, and with the model's own pictures under the labels that they had."""
        more = save_textured(self.folder / "more", {"amber": (230, 180, 20)}, 3, seed=8)
        paths = [*more.glob("*/*"), *self.labels]
        self.become(self.model.extend(paths, ["amber"] * 3 + ["red"] * len(self.labels)))

    def translate(self):
        renamed = Pipeline(self.translator).rename(self.model._model)
        self.become(self.model._with(renamed), predicts_the_same=True)

    def save_and_load(self):
        folder = tempfile.mkdtemp(dir=self.folder)
        self.model.save_pretrained(folder)
        loaded = HybridCBM.from_pretrained(folder)
        loaded._encoders = self.model._encoders
        assert loaded.concepts.entries == self.model.concepts.entries
        assert loaded.config == self.model.config
        self.become(loaded, predicts_the_same=True)

    def check(self):
        model, concepts = self.model._model, self.model.concepts
        assert (model.config.solver, model.has_regions) == (self.solver, self.has_regions)
        assert concepts.is_dynamic.tolist() == sorted(concepts.is_dynamic)
        assert len(set(concepts.ids)) == len(concepts)
        if model.config.grounded:
            assert {each.origin for each in concepts.entries} <= {"phrase", "grounded", "taught"}
        self.check_concepts()
        for file, name in self.labels.items():
            row = list(map(str, model.data.pictures.files)).index(file)
            assert model.data.class_names[model.data.pictures.labels[row]] == name
        assert len(model.decisions.repairs) == self.repairs
        for concept, probe in zip(concepts.entries, concepts.probes, strict=True):
            for ignored in model.layout.ignored(model.decisions):
                assert abs(unit(probe) @ unit(ignored)) < 0.02, concept
        self.check_review()

    def check_concepts(self):
        concepts = self.model.concepts
        for id, (text, is_dynamic, owners) in self.kept.items():
            found = [each for each in concepts.entries if each.text == text]
            if not found and is_dynamic and not self.model.config.dynamic_per_class:
                continue
            assert [(each.id, each.is_dynamic) for each in found] == [(id, is_dynamic)]
            assert owners in (None, self.owners(found[0]))
            name = unit(self.encoder.encode_text([text]))[0]
            assert unit(concepts.name_vectors[concepts.ids.index(id)]) == pytest.approx(
                name, abs=2e-3
            )
        for text, owners in self.gone:
            assert not any(
                each.text == text and self.owners(each) & owners for each in concepts.entries
            )

    def check_review(self):
        """The threshold is that of the folds, and they hold no concept that the model lacks."""
        model = self.model._model
        assert model.config.needed_accuracy == NEEDED
        assert model.review_below == pytest.approx(
            review_threshold(held_out_for_tuning(model), NEEDED), abs=1e-5
        )
        removed = {each.concept_id for each in model.decisions.removals} - set(model.bank.ids)
        static = {id for id, (_, is_dynamic, _) in self.kept.items() if not is_dynamic}
        assert model.folds
        for fold in model.folds:
            assert not removed & set(fold.fit.bank.ids)
            assert static <= set(fold.fit.bank.ids)


@pytest.mark.parametrize(
    ("settings", "seed"),
    [({}, 0), ({"regions": False}, 2), ({"solver": "paper"}, 3)],
    ids=str,
)
def test_any_order_of_edits(
    trained_with_regions, translator, tiny_encoder, tmp_path, settings, seed
):
    start = HybridCBM.from_pretrained(trained_with_regions)
    model = start.refit(needed_accuracy=NEEDED, epochs=3, **settings)
    rng = np.random.default_rng(seed)
    user = User(model, translator, load_backbone(tiny_encoder), tmp_path, rng)
    for step in rng.permutation(STEPS):
        print(step)  # A failure shows the steps that led to it.
        getattr(user, step)()
        user.check()
