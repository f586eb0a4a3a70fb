"""The names that the manual shows, which programs rely on. Defaults are free to change."""

import inspect
import re
from dataclasses import asdict

import pytest
from browsing import app
from gradio_client import Client, handle_file
from helpers import run_cli
from manual import text_of

import hybridcbm
from hybridcbm import Config, HybridCBM

# The parameters in order. Those in brackets may be left out, and those after a star need a name.
SIGNATURES = {
    "HybridCBM": "* [backbone candidates classes about translator check_names encoder_mode device]",
    "HybridCBM.from_pretrained": "source * [revision device]",
    "HybridCBM.fit": "X y [groups concept_labels]",
    "HybridCBM.save_pretrained": "folder",
    "HybridCBM.push_to_hub": "repo * [private embeddings]",
    "HybridCBM.predict": "X",
    "HybridCBM.predict_proba": "X",
    "HybridCBM.score": "X y [sample_weight]",
    "HybridCBM.evaluate": "[X y] * [details]",
    "HybridCBM.transform": "X",
    "HybridCBM.get_feature_names_out": "[input_features]",
    "HybridCBM.out_of_scope": "X",
    "HybridCBM.explain": "X * [top_k of versus what_if checker server]",
    "HybridCBM.presence": "X phrases * [checker server]",
    "HybridCBM.heat_map": "picture [concept]",
    "HybridCBM.crops": "concept [count]",
    "HybridCBM.needs_review": "X",
    "HybridCBM.audit": "[suspicions] * [report name step]",
    "HybridCBM.dismiss": "",
    "HybridCBM.repair": "* [shortcuts regions relabel]",
    "HybridCBM.to_torch": "",
    "HybridCBM.rename_concept": "concept name",
    "HybridCBM.remove_concepts": "* [of]",
    "HybridCBM.add_concept": "phrase",
    "HybridCBM.teach_concept": "name present absent",
    "HybridCBM.to_ask_about": "concept [X count]",
    "HybridCBM.phrase_verdicts": "",
    "HybridCBM.refit_head": "",
    "HybridCBM.refit": "",
    "HybridCBM.extend": "X y [groups]",
    "HybridCBM.ground": "",
    "HybridCBM.sort": "X [out]",
    "HybridCBM.to_label_next": "X [count]",
    "HybridCBM.export": "folder [crops]",
    "load_backbone": "[name] * [device mode]",
    "Translator.from_pretrained": "[source] * [revision]",
    "Translator.translate": "vectors * [beams]",
    "Translator.propose": "vectors count",
    "Translator.save_pretrained": "folder",
    "Translator.push_to_hub": "repo * [private]",
}
SETTINGS = "ratio per_class shots selection solver seed grounded nec min_fidelity balanced regions"
SETTINGS += " discriminability orthogonality alignment alpha beta margin epochs batch_size"
SETTINGS += " concept_lr head_lr score_scale needed_accuracy as_published"
REPORT = "split pictures accuracy accuracy_interval probe to_review balanced_accuracy classes wrong"
REPORT += " confusions out_of_scope confirmed_reasons seen_share absence_share calibration_error"
REPORT += " nec left_out in_no_fold unmeasured_classes concepts"
REPORT += " mean_fidelity within_class_fidelity names_only_accuracy dynamic_share bank random_bank"
EXPLANATION = "class_index class_name probability top_classes static dynamic absent remainder"
EXPLANATION += " bias logit out_of_scope untested reasons against seen_share needs_review"
EXPLANATION += " evidence versus also_shows"
EVIDENCE = "index score weight contribution presence seen box"
CONCEPT = "text classes origin fidelity fidelity_split is_weak is_unnamed other_names edit id"

READING = "--classes --pictures --path-column --label-column --group-by --class-level"
DATA_SETS = "imagenet cifar10 cifar100 food101 aircraft flowers102 cub ucf101 dtd ham10000 resisc45"
DATA_SETS += " ham10000-lesion"
FLAGS = {
    "train": f"--data --dataset --concepts {READING} --out --preset --backbone --translator "
    f"--from --about --encoder-mode --dry-run --check-names --no-check-names "
    f"--push-to-hub --private --no-embeddings {DATA_SETS} "
    "--embeddings --no-regions --no-grounded --concept-labels submodular random fast paper "
    + " ".join(f"--{name.replace('_', '-')}" for name in SETTINGS.split()),
    "translator": "--corpus --draft-corpus --pictures --out --backbone --preset --epochs "
    "--held-out --seed --push-to-hub --private small paper tiny",
    "concepts": "--data --dataset --classes --model --server --super-class --per-class --out "
    "--seed --samples --about",
    "reproduce": f"--data --dataset --concepts {READING} --preset --backbone --translator --out "
    "--encoder-mode "
    "--quick --seeds --solver --methods --shots --ratios --text-judge --picture-judge --server "
    "--judged-classes curves methods interpretability ratios losses precision figures",
    "explain": "model pictures --json --out --checker --server --versus",
    "evaluate": f"model --data {READING} --json --details",
    "app": "--model --revision --translator --port --workspace --checker --server --read-only "
    "--device",
    "export": "model --out --crops",
    "sort": "model pictures --out",
    "audit": f"model --data {READING} --json --report --fix --ignore-region --relabel "
    "--needed-accuracy --out --suspect --repair --dismiss",
    "edit": "model --rename --remove --remove-from --add --teach --phrases --crops --out",
    "push": "FOLDER REPO --private --embeddings --no-embeddings",
    "space": "REPO --model --examples",
}
RETRAIN = "ratio per_class nec shots discriminability orthogonality alignment selection".split()
REFERENCE = text_of("docs/reference.md")


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_was_possible_still_is(name):
    member = hybridcbm
    for part in name.split("."):
        member = getattr(member, part)
    now = {k: v for k, v in inspect.signature(member).parameters.items() if k != "self"}
    by_place, _, by_name = SIGNATURES[name].partition("*")
    in_order, needed = re.findall(r"\w+", by_place), by_place.partition("[")[0].split()
    assert list(now)[: len(in_order)] == in_order
    assert set(re.findall(r"\w+", by_name)) <= now.keys()
    for key, parameter in now.items():
        takes_many = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        assert key in needed or takes_many or parameter.default is not parameter.empty


def test_every_call_in_the_manuals_tables_exists():
    cells = re.findall(r"^\| ([^|]+) \|", REFERENCE, re.M)
    calls = [call for cell in cells for call in re.findall(r"`[\w.]*?(\w+)\(([^`]*)\)`", cell)]
    assert {name for name, _ in calls} == {name.rpartition(".")[2] for name in SIGNATURES}
    for name, arguments in calls:
        owners = (hybridcbm, HybridCBM, hybridcbm.Translator)
        members = filter(callable, (getattr(owner, name, None) for owner in owners))
        named = set(re.findall(r"(\w+)=", arguments)) - set(SETTINGS.split())
        assert any(named <= inspect.signature(each).parameters.keys() for each in members), name


def test_the_manual_lists_every_field_that_is_guarded():
    shown = set(re.findall(r"`(\w+)`", REFERENCE))
    assert set(f"{REPORT} {EXPLANATION} {EVIDENCE} {CONCEPT}".split()) - shown == set()


def test_the_manual_gives_each_setting_with_its_default():
    shown = dict(re.findall(r"^\| `--([\w-]+)` \| `?([\w.-]+)`? \| .* \|$", REFERENCE, re.M))
    for name, default in asdict(Config()).items():
        as_shown = shown[name.replace("_", "-")]
        if isinstance(default, bool):
            assert as_shown == ("on" if default else "off"), name
        elif default is not None:
            assert as_shown == str(default), name


def test_every_setting_is_a_named_keyword_with_the_same_default():
    keywords = inspect.signature(HybridCBM).parameters
    assert {name: keywords[name].default for name in asdict(Config())} == asdict(Config())
    assert HybridCBM().get_params().keys() == keywords.keys()
    assert repr(HybridCBM(nec=5)) == "HybridCBM(nec=5)"


def test_the_settings_and_the_error():
    assert set(SETTINGS.split()) <= asdict(Config()).keys() & HybridCBM().get_params().keys()
    assert issubclass(hybridcbm.HybridCBMError, ValueError)


@pytest.mark.slow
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
    assert set(REPORT.split()) <= model.evaluate().keys()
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


@pytest.mark.slow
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
