"""One pipeline behind every front end, and the two registries that it draws on."""

import shutil

import numpy as np
from helpers import COLOURS, run_cli, shape_picture
from visitor import Visitor, server_for

from hybridcbm import Config, HybridCBM, config, load_backbone
from hybridcbm.encoders import registry
from hybridcbm.encoders.open_clip_encoder import OpenClipEncoder
from hybridcbm.model.trained import Head
from hybridcbm.pipeline import Pipeline
from hybridcbm.solvers import paper
from hybridcbm.solvers.base import Solution, Solver
from hybridcbm.store import checkpoint


def test_python_the_command_line_and_the_app_give_one_model(tmp_path):
    rng, data = np.random.default_rng(0), tmp_path / "data"
    for name in ("red", "blue"):
        for split, count in (("train", 4), ("test", 1)):
            (folder := data / split / f"{name}_ball").mkdir(parents=True)
            for number in range(count):
                shape_picture(COLOURS[name], "circle", rng, 64).save(folder / f"{number}.png")
    assert run_cli("train", "--data", data, "--out", tmp_path / "model").code == 0
    expected = checkpoint.load(tmp_path / "model")

    paths = sorted(data.glob("train/*/*"), reverse=True)
    in_python = HybridCBM(check_names=True).fit(paths, [path.parent.name for path in paths])

    visitor = Visitor(server_for("cifar10", tmp_path / "workspace"))
    assert visitor.do("add_pictures", shutil.make_archive(data, "zip", data)) == []
    assert visitor.do("train") == []

    for model in (in_python._model, visitor.workspace.history.in_use().model):
        assert model.bank.texts == expected.bank.texts
        assert model.bank[-1].origin == expected.bank[-1].origin == "checked"
        assert np.array_equal(model.head.weights, expected.head.weights)


def solve_with_ones(pool, runtime):
    static = pool.problem.data.candidates
    head = Head(np.ones((6, len(static))), np.zeros(6), np.zeros(len(static)))
    return Solution(static, static.vectors[:0], head)


ONES = Solver(solve_with_ones, paper.refit_head)


def test_a_solver_takes_one_line_to_add(data, monkeypatch):
    monkeypatch.setitem(config.SOLVERS, "ones", f"{__name__}:ONES")
    assert (Pipeline().fit(data, Config(solver="ones")).head.weights == 1).all()
    assert "ones" in run_cli("train", "--help").out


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
