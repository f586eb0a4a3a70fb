import json
import shlex
from itertools import product

import numpy as np
import pytest
import torch
from helpers import finish, launch, refusal, run_cli

from hybridcbm import HybridCBM, HybridCBMError, Translator, load_backbone
from hybridcbm.language.translator.presets import PRESETS
from hybridcbm.language.translator.training import TranslatorTask

PHRASES = [
    " ".join(words)
    for words in product(
        ["red", "green", "blue", "pale"], ["ring", "leaf", "stone", "wall", "cup", "hat"]
    )
]


@pytest.fixture(scope="module")
def flags(tiny_encoder, tmp_path_factory):
    corpus = tmp_path_factory.mktemp("corpus") / "phrases.txt"
    corpus.write_text("\n".join(PHRASES))
    return ["translator", "--corpus", corpus, "--backbone", tiny_encoder, "--preset", "tiny"]


@pytest.fixture(scope="module")
def folder(flags, tmp_path_factory):
    out = tmp_path_factory.mktemp("translator")
    result = run_cli(*flags, "--epochs", 30, "--held-out", 0, "--out", out)
    assert result.code == 0, result.err
    return out


def weights(folder):
    return np.concatenate(
        [part.ravel() for part in Translator.from_pretrained(folder)._weights.values()]
    )


def test_it_learns_to_invert_the_text_encoder(flags, other_encoder, tmp_path):
    """The usual tiny encoder hears little but a phrase's colour, so it could not be inverted."""
    more = ["--backbone", other_encoder, "--epochs", 300, "--held-out", 0, "--out", tmp_path]
    assert run_cli(*flags, *more).code == 0
    vectors = load_backbone(other_encoder).encode_text(PHRASES)
    translator = Translator.from_pretrained(tmp_path)
    for beams in (1, 3):
        names = translator.translate(vectors, beams=beams)
        assert np.mean(np.array(names) == PHRASES) > 0.9
        assert translator.translate(7 * vectors[5], beams=beams) == names[5:6]
    assert translator.translate(vectors[:0]) == []
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


@pytest.mark.slow
def test_a_draft_corpus_is_learnt_but_not_remembered(flags, tiny_encoder, tmp_path):
    drafts = ["grey door", "pink door", "grey boat", "pink boat"]
    (corpus := tmp_path / "draft.txt").write_text("\n".join(drafts))
    more = ["--draft-corpus", corpus, "--epochs", 300, "--held-out", 0, "--out", tmp_path / "out"]
    assert run_cli(*flags, *more).code == 0
    translator = Translator.from_pretrained(tmp_path / "out")
    stored = json.loads((tmp_path / "out" / "translator.json").read_bytes())
    assert sorted(stored["memory"]) == sorted(PHRASES)
    names = translator.translate(load_backbone(tiny_encoder).encode_text(drafts))
    assert set(names) & set(drafts)


def test_vectors_of_another_width_are_refused(folder):
    with pytest.raises(HybridCBMError, match="N by 24"):
        Translator.from_pretrained(folder).translate(np.ones((1, 768)))


@pytest.mark.slow
def test_training_takes_its_names_from_the_chosen_translator(folder, training_flags, tmp_path):
    for flag, origin in (("--check-names", "checked"), ("--no-check-names", "provisional")):
        assert (
            run_cli("train", *training_flags, "--translator", folder, flag, "--out", tmp_path).code
            == 0
        )
        model = HybridCBM.from_pretrained(tmp_path)
        assert {concept.origin for concept in model.concepts.entries} - {"unnamed"} == {
            "phrase",
            origin,
        }
    concepts = model.refit(ratio=1).concepts.entries
    names = {name for each in concepts for name in (each.phrase, *each.other_names)}
    assert {*PHRASES} & names and names <= {*PHRASES, *model._model.data.candidates.texts}


def test_a_translator_of_another_encoder_is_refused_at_the_same_width(
    folder, training_flags, tiny_encoder, other_encoder, tmp_path
):
    words = ["--backbone", other_encoder, "--translator", folder, "--out", tmp_path]
    message = refusal("train", *training_flags, *words)
    assert str(tiny_encoder) in message
    assert str(other_encoder) in message


@pytest.mark.slow
def test_two_processes_match_one_on_pictures_and_captions(flags, photos, tmp_path):
    paths = sorted(photos.glob("val/*/*.png"))
    coco = {
        "images": [{"id": n, "file_name": str(p.relative_to(photos))} for n, p in enumerate(paths)],
        "annotations": [{"image_id": n, "caption": p.parent.name[4:]} for n, p in enumerate(paths)],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    words = [*flags, "--corpus", tmp_path / "coco.json", "--pictures", photos, "--epochs", 4]
    words += ["--held-out", 0.3]
    code, out, err = finish(launch(*words, "--out", tmp_path / "two", processes=2))
    assert code == 0, err
    assert out.count("Saved to") == out.count("a token") == 1
    assert "translator: process 1 took" in err
    assert run_cli(*words, "--out", tmp_path / "one").code == 0
    assert Translator.from_pretrained(tmp_path / "one")._report["pictures"] == 9
    assert np.abs(weights(tmp_path / "one") - weights(tmp_path / "two")).mean() < 1e-4


def test_a_stopped_run_resumes(flags, tmp_path, monkeypatch):
    words = [*flags, "--epochs", 12]
    assert run_cli(*words, "--out", tmp_path / "unbroken").code == 0
    forward = TranslatorTask.forward

    def stopping(task, rows, step):
        if step == 7:
            raise KeyboardInterrupt
        return forward(task, rows, step)

    with monkeypatch.context() as patch:
        patch.setattr("hybridcbm.runtime.training_loop._SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(TranslatorTask, "forward", stopping)
        assert run_cli(*words, "--out", tmp_path / "stopped").code == 130
    assert "Resuming from step" in run_cli(*words, "--out", tmp_path / "stopped").err
    gaps = np.abs(weights(tmp_path / "unbroken") - weights(tmp_path / "stopped"))
    # CUDA sums in no fixed order, so only a CPU gives equal bits.
    assert gaps.mean(dtype=float) <= (1e-4 if torch.cuda.is_available() else 0)


def test_the_paper_preset_has_the_papers_size():
    assert (PRESETS["paper"].layers, PRESETS["paper"].width) == (12, 768)


@pytest.mark.slow
def test_training_offers_a_translator_that_needs_no_corpus(training_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    told = run_cli("train", *training_flags).err
    (offer,) = (line for line in told.splitlines() if line.startswith("  hybridcbm translator"))
    assert run_cli(*shlex.split(offer)[1:], "--preset", "tiny", "--epochs", 1).code == 0
    assert run_cli("train", *training_flags, "--translator", "runs/translator").code == 0
    assert len(Translator.from_pretrained("runs/translator")._memory) > 6000
