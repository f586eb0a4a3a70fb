"""Whatever is done to a model, in whatever order, it stays what it says it is."""

import json
import tempfile

import numpy as np
import pytest
from helpers import COLOURS, run_cli
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from hybridcbm import HybridCBM, Translator, load_backbone
from hybridcbm.model.space import unit
from hybridcbm.pipeline import Pipeline

PLACES = st.integers(0, 99)


@pytest.fixture(scope="module")
def translator(tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other-translator")
    lines = [f"{look} {thing}" for look in COLOURS for thing in ("coin", "moon", "lid", "wheel")]
    (folder / "corpus.txt").write_text("\n".join(lines))
    flags = ["--corpus", folder / "corpus.txt", "--backbone", tiny_encoder, "--preset", "tiny"]
    assert run_cli("translator", *flags, "--epochs", 1, "--held-out", 0, "--out", folder).code == 0
    return Translator.from_pretrained(folder)


class Edits(RuleBasedStateMachine):
    def __init__(self, model, translator, encoder):
        super().__init__()
        self.model, self.translator, self.encoder = model, translator, encoder
        self.solver, self.pictures = model.config.solver, model._model.data.splits["test"].vectors
        self.removed, self.fresh = set(), (f"phrase {number}" for number in range(999))
        self.history = [{text} for text in model.concepts.names.texts]

    def become(self, model, predicts_the_same=False):
        if predicts_the_same:
            before, after = (each.predict_proba(self.pictures) for each in (self.model, model))
            assert after == pytest.approx(before, abs=1e-6)
        self.model = model

    @rule(place=PLACES)
    def rename(self, place):
        index, text = place % len(self.model.concepts), next(self.fresh)
        self.become(self.model.rename_concept(index, text), predicts_the_same=True)
        self.history[index].add(text)
        assert self.model.concepts[index].text == text

    @precondition(lambda self: len(self.model.concepts) > 6 and len(self.removed) < 8)
    @rule(place=PLACES)
    def remove(self, place):
        index = place % len(self.model.concepts)
        self.become(self.model.remove_concepts(index))
        self.removed |= self.history.pop(index)

    @rule(label=st.integers(0, 2))
    def add(self, label):
        text = next(self.fresh)
        self.become(self.model.add_concept(text, label), predicts_the_same=True)
        self.history.insert(self.model.concepts.texts.index(text), {text})

    @rule()
    def refit_head(self):
        before = self.model.concepts
        self.become(self.model.refit_head())
        assert self.model.concepts.entries == before.entries
        assert np.array_equal(self.model.concepts.vectors, before.vectors)
        self.has_its_solvers_head()

    @rule()
    def refit(self):
        self.become(self.model.refit())
        self.history = [{text} for text in self.model.concepts.names.texts]
        assert not self.removed.intersection(self.model.concepts.names.texts)
        self.has_its_solvers_head()

    @rule()
    def ground(self):
        texts = list(self.model.concepts.names.texts)
        self.become(self.model.ground())
        assert (self.model.config.grounded, self.model.concepts.texts) == (True, texts)
        phrases = unit(self.encoder.encode_text(texts))
        assert self.model.concepts.vectors == pytest.approx(phrases, abs=2e-3)
        self.has_its_solvers_head()

    @rule()
    def rename_with_another_translator(self):
        before = self.model.concepts
        renamed = Pipeline(self.translator).rename(self.model._model)
        self.become(self.model._with(renamed), predicts_the_same=True)
        for index, (old, new) in enumerate(zip(before.entries, renamed.bank.entries, strict=True)):
            assert new.classes == old.classes
            if old.edit or old.origin in ("phrase", "grounded"):
                assert new == old
            else:
                assert new.origin in ("provisional", "unnamed") and new.phrase not in self.removed
                self.history[index] = {new.phrase}

    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self.model.save_pretrained(folder)
            loaded = HybridCBM.from_pretrained(folder)
        loaded._encoders = self.model._encoders
        assert loaded.concepts.entries == self.model.concepts.entries
        assert loaded.config == self.model.config
        self.become(loaded, predicts_the_same=True)

    def has_its_solvers_head(self):
        assert self.model.config.solver == self.solver
        most = np.count_nonzero(self.model.weights, axis=1).max()
        assert most == len(self.model.concepts) if self.solver == "paper" else most <= 4

    @invariant()
    def stays_whole(self):
        concepts = self.model.concepts
        assert concepts.is_dynamic.tolist() == sorted(concepts.is_dynamic)
        names = unit(self.encoder.encode_text(concepts.names.texts))
        assert unit(concepts.name_vectors) == pytest.approx(names, abs=2e-3)
        assert self.model._model.data.splits["train"].files is not None


@pytest.mark.parametrize("solver", ["fast", "paper"])
def test_any_order_of_edits(trained, translator, tiny_encoder, solver):
    model = HybridCBM.from_pretrained(trained).refit(solver=solver, nec=4, epochs=3)
    encoder = load_backbone(tiny_encoder)
    run_state_machine_as_test(
        lambda: Edits(model, translator, encoder),
        settings=settings(max_examples=15, stateful_step_count=14, derandomize=True, deadline=None),
    )


def test_a_renamed_concept_of_an_earlier_file_stays_away_once_deleted(trained, tmp_path):
    model = HybridCBM.from_pretrained(trained)
    model.rename_concept(0, "mine").save_pretrained(tmp_path)
    fields = json.loads((tmp_path / "hybridcbm.json").read_bytes())
    del fields["former_texts"]
    (tmp_path / "hybridcbm.json").write_text(json.dumps(fields))
    again = HybridCBM.from_pretrained(tmp_path).remove_concepts("mine").refit()
    assert model.concepts[0].text not in again.concepts.texts
