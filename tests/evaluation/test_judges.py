import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from chat_server import chat_server, failure
from helpers import COLOURS, refusal, run_cli, shape_picture, synthetic_data
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from hybridcbm import Config, HybridCBMError
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.language.llm import language_model
from hybridcbm.language.llm.base import INSTRUCTION
from hybridcbm.language.translator.corpus import Corpus
from hybridcbm.method.bank import Concept, ConceptBank
from hybridcbm.method.model import Head
from hybridcbm.method.pictures import FeatureSet, object_array
from hybridcbm.method.trained import Model
from hybridcbm.research.interpretability import precision_at_t, purity, semantics, separation
from hybridcbm.research.study import NotMeasured
from hybridcbm.workbench.evaluation.captions import caption_bleu
from hybridcbm.workbench.evaluation.judges import checker

pytestmark = pytest.mark.usefixtures("empty_cache", "no_key")
SMALL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture
def no_key(monkeypatch):
    for name in ("OPENAI_API_KEY", "HYBRIDCBM_SERVER_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def square():
    """Two classes along two axes, with three static concepts and one dynamic."""
    axes = np.eye(4, dtype=np.float32)
    data = replace(synthetic_data(classes=2, width=4), class_vectors=3 * axes[:2])
    entries = (
        Concept("a0", (0,)),
        Concept("shared", (0, 1)),
        Concept("b1", (1,)),
        Concept("c0", (0,), "checked"),
    )
    vectors = axes[[0, 2, 1, 3]]
    weights = np.array([[1, 3, -1, 1], [0, 1, 1, 0]], np.float32)
    head = Head(weights, np.zeros(2), np.zeros(4))
    bank = ConceptBank(entries, vectors, vectors, vectors)
    return Model(data, Config(), bank, head, data.layout(Config()), None)


@pytest.fixture
def pictures(tmp_path):
    paths = [tmp_path / f"{colour}.png" for colour in ("red", "blue")]
    for path in paths:
        shape_picture(COLOURS[path.stem], "circle", np.random.default_rng(0), 64).save(path)
    return paths


def downloadable(name):
    """The model's name. The test is skipped if it is not here, and there is no network."""
    try:
        hf_hub_download(name, "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip(f"{name} is not on this machine, and there is no network to fetch it")
    return name


def knowing(request):
    own = ("class0 have a0", "class1 have b1", "have shared")
    return "Yes." if any(part in request.text for part in own) else "No, it can't."


def test_purity_and_separation_follow_the_equations(square):
    assert purity(square, "static") == pytest.approx(50)
    assert separation(square, "static") == pytest.approx(50)
    assert purity(square, "dynamic") == pytest.approx(0)
    with pytest.raises(NotMeasured, match="too few classes"):
        separation(square, "dynamic")


def test_an_unnamed_concept_is_judged_by_its_guess_and_never_by_its_title(square):
    def unnamed(*guesses):
        concept = Concept("unnamed concept 1 of class0", (0,), "unnamed", other_names=guesses)
        return replace(square, bank=square.bank.changed(3, concept))

    with chat_server(lambda request: "yes") as server:
        judge = language_model("m", server.url)
        assert semantics(unnamed("a guess"), "dynamic", judge, [0]).undecided == "0 of 1"
        with pytest.raises(NotMeasured, match="no dynamic concepts"):
            semantics(unnamed(), "dynamic", judge, [0])
    assert [request.text.endswith("have a guess?") for request in server.requests] == [True]


def test_a_concept_without_words_lowers_the_figure(square):
    wordless = replace(square, bank=square.bank.changed(0, Concept("title", (0,), "unnamed")))
    with chat_server(lambda request: "yes") as server:
        judged = semantics(wordless, "dynamic", language_model("m", server.url), [0])
    assert (judged.value, judged.undecided) == (50, "1 of 2")


def test_a_fitted_model_gives_every_concept_to_a_class(model):
    assert all(concept.classes for concept in model.bank.entries)
    assert all(0 < purity(model, kind) < 100 for kind in ("static", "dynamic"))


def test_semantics_beside_shuffled_concepts_is_asked_once(square):
    with chat_server(knowing) as server:
        first = semantics(square, "static", language_model("m", server.url), [0, 1])
        again = semantics(square, "static", language_model("m", server.url), [0, 1])
        assert first == (100, 50, "0 of 4")
        assert again == first and len(server.requests) == 6
        assert all(request.body["temperature"] == 0 for request in server.requests)
        assert (
            semantics(square, "static", language_model("other", server.url), [0]).shuffled is None
        )
        assert len(server.requests) == 8


def test_an_undecided_reply_is_never_yes(square):
    with chat_server(lambda request: "Perhaps yes" if "a0" in request.text else "yes") as server:
        judged = semantics(square, "static", language_model("m", server.url), [0, 1])
    assert (judged.value, judged.undecided) == (75, "1 of 4")


def test_replies_are_read_by_their_first_word():
    read = {"**Yes**, it can": True, "<think>no</think> YES": True, "Answer: no": False}
    read |= dict.fromkeys(["Yesterday", "Not sure", "yes and no", "Yes/No", ""])
    with chat_server(lambda request: request.text.removeprefix(INSTRUCTION)) as server:
        assert language_model("m", server.url).verdicts(list(read)) == list(read.values())


def test_a_figure_that_was_not_measured_says_why(square, pictures, tmp_path):
    stored = FeatureSet(np.ones((2, 4)), np.arange(2))
    shown = replace(stored, files=object_array(pictures))
    with chat_server(lambda request: "Hmm") as vague, chat_server(lambda _: failure(404)) as lost:
        reader, viewer = language_model("m", vague.url), checker("m", vague.url)
        for cause, measure, *arguments in (
            ("no text judge", semantics, "static", None, [0, 1]),
            ("no dynamic concepts", semantics, "dynamic", reader, [1]),
            ("no picture judge", precision_at_t, "static", None, shown),
            ("no pictures", precision_at_t, "static", viewer, stored),
            ("yes or no", semantics, "static", reader, [0, 1]),
            ("status 404", semantics, "static", language_model("m", lost.url), [0, 1]),
            ("no such folder", semantics, "static", language_model(str(tmp_path / "x")), [0]),
        ):
            with pytest.raises(NotMeasured, match=cause):
                measure(square, *arguments)


def test_precision_asks_about_the_top_reasons_that_are_present(square, pictures):
    # In the first picture "b1" helps most, but by being absent.
    shown = FeatureSet(
        np.array([[2.0, -9, 1, 1], [0, 2, -1, 0]]), np.arange(2), object_array(pictures)
    )
    with chat_server(lambda request: "no" if "b1" in request.text else "yes") as server:
        judge = checker("m", server.url)
        top = precision_at_t(square, "static", judge, shown, t=1)
        asked = [request.text.split('"')[1] for request in server.requests]
        assert sorted([asked[:2], asked[2:]]) == [["b1", "shared"], ["shared", "b1"]]
        assert (top.value, top.shuffled) == (50, 50)
        assert precision_at_t(square, "static", judge, shown).value == pytest.approx(200 / 3)
    sent = server.requests[0].body["messages"][0]["content"][0]["image_url"]["url"]
    assert sent.startswith("data:image/jpeg;base64,")


def test_answers_are_cached_by_the_content_of_the_picture(pictures, tmp_path):
    with chat_server(lambda request: "yes") as server:
        judge, copy = checker("m", server.url), tmp_path / "copy.png"
        for source, requests in zip([pictures[0], *pictures], (1, 1, 2), strict=True):
            shutil.copy(source, copy)
            judge.confirms(copy, ["a disc"])
            assert len(server.requests) == requests


@pytest.mark.slow
def test_a_real_picture_judge_reads_the_picture_once_and_loses_nothing_by_it(pictures):
    judge = checker(downloadable(SMALL_VLM))
    network, encodings = judge.model._network, []
    network.model.model.vision_model.register_forward_hook(lambda *_: encodings.append(1))
    assert judge.confirms(pictures[0], ["a red circle", "a dog"]) == [True, False]
    question = "Is there anything red here?"
    (quick,) = judge.model.chances([question], pictures[0])
    assert len(encodings) == 1

    picture = load_picture(pictures[0])
    text = network.render(INSTRUCTION + question, with_picture=True)
    inputs = network.processor(text=[text], images=[[picture]], return_tensors="pt")
    with torch.no_grad():
        odds = network.model(**inputs.to(network.model.device)).logits[0, -1].float().softmax(0)
    plain = [odds[ids].sum().item() for ids in judge.model._yes_and_no]
    assert quick[question] == pytest.approx(plain, abs=0.01)


@pytest.mark.slow
def test_a_real_sequence_to_sequence_judge(pictures):
    model = language_model(downloadable("google/flan-t5-small"))
    questions = ["Is the sky blue? Yes or no?", "Translate to German: good morning"]
    decided, other = model.verdicts(questions)
    assert decided is not None and other is None
    with pytest.raises(HybridCBMError, match="cannot look at pictures"):
        model.verdicts(questions, pictures[0])


@pytest.mark.slow
def test_pickled_weights_are_refused(tmp_path):
    from transformers import GPT2Config

    GPT2Config(n_layer=1, n_embd=8, n_head=1).save_pretrained(tmp_path)
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(HybridCBMError, match=r"model\.safetensors"):
        language_model(str(tmp_path)).verdicts(["Is it?"])


def test_bleu_is_taken_on_held_out_captions_only(tmp_path, pictures, data):
    captions = [f"a small grey thing{number} on a wide table" for number in range(40)]
    coco = {
        "images": [{"id": 1, "file_name": pictures[0].name}],
        "annotations": [{"image_id": 1, "caption": caption} for caption in captions],
    }
    (path := tmp_path / "captions.json").write_text(json.dumps(coco))
    (corpus := Corpus(tmp_path / "texts")).write([(path, False)], None, 0.3, 7)
    held_out = {row.text for row in corpus if row.held_out}
    # Stand-ins that restore text perfectly, and pictures not at all.
    translator = SimpleNamespace(
        space=data.space, translate=list, _report={"held_out_share": 0.3, "seed": 7}
    )
    embedder = SimpleNamespace(
        encoder=translator,
        phrases=lambda texts, stage: texts,
        pictures=lambda paths: [path.stem for path in paths],
    )
    scores = caption_bleu(translator, embedder, path, tmp_path)
    assert {caption for caption, _ in scores.restored} == held_out != set(captions)
    assert (scores.from_text, scores.from_pictures) == (pytest.approx(100), 0)

    scores = caption_bleu(translator, embedder, path)
    assert scores.from_pictures is None and "no pictures" in scores.why_not

    translator._report["held_out_share"] = 0
    scores = caption_bleu(translator, embedder, path)
    assert scores.from_text is None and "held out" in scores.why_not


@pytest.mark.slow
def test_evaluate_scores_a_translator(tiny_encoder, tmp_path):
    path, out = tmp_path / "captions.txt", tmp_path / "translator"
    path.write_text("".join(f"a small grey thing{number}\n" for number in range(30)))
    flags = ["--preset", "tiny", "--epochs", 1, "--held-out", 0.3, "--backbone", tiny_encoder]
    assert run_cli("translator", "--corpus", path, "--out", out, *flags).code == 0
    report = json.loads(run_cli("evaluate", out, "--data", path, "--json").out)
    assert 0 < report["captions"] < 30 and 0 <= report["from_text"] < 100
    assert "From pictures: not measured" in run_cli("evaluate", out, "--data", path).out
    assert "one file of captions" in refusal("evaluate", "translator")
