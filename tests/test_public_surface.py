"""What released programs rely on. Add to these lists, and never take from them."""

import inspect
import re
from dataclasses import asdict

import pytest
from browsing import app
from gradio_client import Client, handle_file
from helpers import run_cli

import hybridcbm
from hybridcbm import Config, HybridCBM

SIGNATURES = {
    "HybridCBM": "*, backbone='google/siglip-base-patch16-224', candidates=None, classes=None, "
    "about=None, translator=None, check_names=False, encoder_mode=None, device=None, **settings",
    "HybridCBM.from_pretrained": "source, *, revision=None, device=None",
    "HybridCBM.fit": "self, X, y",
    "HybridCBM.save_pretrained": "self, folder",
    "HybridCBM.push_to_hub": "self, repo, *, private=False, embeddings=True",
    "HybridCBM.predict": "self, X",
    "HybridCBM.predict_proba": "self, X",
    "HybridCBM.transform": "self, X",
    "HybridCBM.get_feature_names_out": "self, input_features=None",
    "HybridCBM.out_of_scope": "self, X",
    "HybridCBM.explain": "self, X, *, top_k=5, of=None, versus=None, what_if=None, "
    "checker=None, server=None",
    "HybridCBM.presence": "self, X, phrases, *, checker=None, server=None",
    "HybridCBM.heat_map": "self, picture, concept",
    "HybridCBM.needs_review": "self, X",
    "HybridCBM.audit": "self",
    "HybridCBM.repair": "self, *, shortcuts=True, regions=(), relabel=None",
    "HybridCBM.to_torch": "self",
    "HybridCBM.rename_concept": "self, concept, name",
    "HybridCBM.remove_concepts": "self, *concepts",
    "HybridCBM.add_concept": "self, phrase, *classes",
    "HybridCBM.refit_head": "self",
    "HybridCBM.refit": "self, **settings",
    "HybridCBM.ground": "self",
    "load_backbone": "name='google/siglip-base-patch16-224', *, device=None, mode='exact'",
    "HybridCBM.export": "self, folder",
    "Translator.from_pretrained": "source=None, *, revision=None",
    "Translator.translate": "self, vectors, *, beams=1",
    "Translator.propose": "self, vectors, count",
    "Translator.save_pretrained": "self, folder",
    "Translator.push_to_hub": "self, repo, *, private=False",
}
SETTINGS = {
    **{"ratio": 0.5, "per_class": 10, "shots": None, "selection": "submodular", "solver": "fast"},
    **{"seed": 0, "grounded": False, "nec": 15, "min_fidelity": None, "balanced": False},
    **{"discriminability": 1.0, "orthogonality": 0.1, "alignment": 0.01},
    **{"alpha": 1.0, "beta": 0.1, "margin": None, "epochs": 5000, "batch_size": 512},
    **{"concept_lr": 1e-3, "head_lr": 5e-5, "score_scale": None, "needed_accuracy": None},
    "as_published": False,
}
EXPLANATION = "class_index class_name probability top_classes static dynamic absent remainder"
EXPLANATION += " bias logit out_of_scope untested reasons against seen_share needs_review"
EVIDENCE = "index score weight contribution presence seen"
CONCEPT = "text classes origin fidelity fidelity_split is_weak is_unnamed other_names edit"

READING = "--classes --pictures --path-column --label-column --group-by"
DATA_SETS = "imagenet cifar10 cifar100 food101 aircraft flowers102 cub ucf101 dtd ham10000 resisc45"
DATA_SETS += " ham10000-lesion"
FLAGS = {
    "train": f"--data --dataset --concepts {READING} --out --preset --backbone --translator "
    f"--from --about --encoder-mode --dry-run --check-names --no-check-names "
    f"--push-to-hub --private --no-embeddings {DATA_SETS} "
    "submodular random fast paper " + " ".join(f"--{name.replace('_', '-')}" for name in SETTINGS),
    "translator": "--corpus --draft-corpus --pictures --out --backbone --preset --epochs "
    "--held-out --seed --push-to-hub --private small paper tiny",
    "concepts": "--data --dataset --classes --model --server --super-class --per-class --out "
    "--seed --samples --about",
    "reproduce": f"--data --dataset --concepts {READING} --preset --backbone --translator --out "
    "--encoder-mode "
    "--quick --seeds --solver --methods --shots --ratios --text-judge --picture-judge --server "
    "--judged-classes curves methods interpretability ratios losses precision figures",
    "explain": "model pictures --json --out --checker --server",
    "evaluate": f"model --data {READING} --json",
    "app": "--model --revision --translator --port --workspace --checker --server --read-only",
    "export": "model --out",
    "audit": f"model --data {READING} --json --report --fix --ignore-region --relabel "
    "--needed-accuracy --out",
    "edit": "model --rename --remove --add --out",
    "push": "FOLDER REPO --private --no-embeddings",
    "space": "REPO --model --examples",
}
RETRAIN = "ratio per_class nec shots discriminability orthogonality alignment selection".split()


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_was_possible_still_is(name):
    member = hybridcbm
    for part in name.split("."):
        member = getattr(member, part)
    now = inspect.signature(member).parameters
    then = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    for place, (key, parameter) in enumerate(then.items()):
        assert (now[key].kind, now[key].default) == (parameter.kind, parameter.default)
        assert parameter.kind != parameter.POSITIONAL_OR_KEYWORD or list(now)[place] == key
    assert all(now[key].default is not inspect.Parameter.empty for key in now.keys() - then.keys())


def test_the_settings_and_the_error():
    assert SETTINGS.items() <= asdict(Config()).items()
    assert SETTINGS.items() <= HybridCBM().get_params().items()
    assert issubclass(hybridcbm.HybridCBMError, ValueError)


def test_the_members_of_a_model_and_of_its_explanations(trained, photos, tiny_encoder):
    model, picture = HybridCBM.from_pretrained(trained), next(photos.rglob("*.png"))
    count, concepts = len(model.concepts), model.concepts
    assert model.classes_.tolist() == model.class_names
    assert (model.weights.shape, model.bias.shape, model.config.per_class) == ((3, count), (3,), 4)
    assert len(concepts.texts) == len(concepts.vectors) == len(concepts.is_dynamic) == count
    (why,) = model.explain(picture)
    evidence = why.dynamic[0]
    for record, fields in (
        (why, f"{EXPLANATION} to_dict"),
        (evidence, f"{EVIDENCE} concept"),
        (concepts[0], f"{CONCEPT} is_dynamic"),
    ):
        assert [name for name in fields.split() if not hasattr(record, name)] == []
    assert set(EXPLANATION.split()) <= why.to_dict().keys()
    assert set(f"{EVIDENCE} {CONCEPT}".split()) <= why.to_dict()["dynamic"][0].keys()
    module = model.to_torch()
    assert [part.shape[1] for part in module(module.preprocess(picture)[None])] == [count, 3]
    encoder = hybridcbm.load_backbone(tiny_encoder)
    assert encoder.encode_images(pictures=[picture]).dtype == "float32"
    assert encoder.encode_text(phrases=["red"]).dtype == "float32"


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    code, out, _ = run_cli(command, "--help")
    assert code == 0
    assert set(FLAGS[command].split()) <= set(re.findall(r"[\w-]+", out))


def test_both_routes(trained, photos):
    with app("--model", trained) as address:
        client = Client(address, verbose=False)
        routes = client.view_api(return_format="dict")["named_endpoints"]
        takes = {name: [p["parameter_name"] for p in routes[name]["parameters"]] for name in routes}
        assert takes == {"/explain": ["picture"], "/retrain": RETRAIN}
        retrained = client.predict(ratio=1, api_name="/retrain")
        why = client.predict(handle_file(next(photos.rglob("*.png"))), api_name="/explain")
    gives = {"settings", "static", "dynamic", "accuracy", "accuracy_before", "measurable_change"}
    assert gives <= retrained.keys()
    assert set(RETRAIN) <= retrained["settings"].keys()
    assert set(EXPLANATION.split()) <= why.keys()
    assert (why["static"], retrained["static"]) == ([], 0)
