"""One pipeline behind every front end, and the registry of encoders that it draws on."""

import numpy as np
import pytest
from helpers import COLOURS, labelled_files, save_textured, succeeds
from visitor import Visitor, server_for

from hybridcbm import HybridCBM, load_backbone
from hybridcbm.encoders import registry
from hybridcbm.encoders.open_clip_encoder import OpenClipEncoder
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.store.checkpoint import load_model
from hybridcbm.ui.places import training


@pytest.mark.slow
def test_python_the_command_line_and_the_app_give_one_model(tmp_path):
    data = save_textured(tmp_path / "data", {f"{c}_flag": COLOURS[c] for c in ("red", "blue")}, 4)
    succeeds("train", "--data", data, "--out", tmp_path / "model")
    expected = load_model(tmp_path / "model")
    assert expected.has_regions

    paths, labels = labelled_files(data)
    in_python = HybridCBM().fit(paths[::-1], labels[::-1])

    visitor = Visitor(server_for("cifar10", tmp_path / "workspace"))
    assert visitor.add(data) == []
    assert visitor.do(training.train) == []

    for model in (in_python._model, visitor.model):
        assert model.bank.texts == expected.bank.texts
        assert np.array_equal(model.head.weights, expected.head.weights)
        assert accuracy_of(model) == accuracy_of(expected)


def test_an_encoder_takes_one_line_to_add(tiny_encoder, monkeypatch):
    class Nicknamed(OpenClipEncoder):
        @classmethod
        def recognises(cls, name):
            return name == "tiny"

        def _load(self):
            self.name = str(tiny_encoder)
            return super()._load()

    monkeypatch.setattr(registry, "ENCODERS", [*registry.ENCODERS, Nicknamed])
    assert load_backbone("tiny").space.matches(load_backbone(tiny_encoder).space)
