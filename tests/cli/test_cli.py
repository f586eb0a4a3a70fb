import json
import re
import shutil
import subprocess
import sys

import pytest
from helpers import refusal, run_cli, succeeds

from hybridcbm import HybridCBM

pytestmark = pytest.mark.slow


def test_training_shows_the_mapping_and_names_each_split(training_flags, tmp_path):
    code, out, err = run_cli("train", *training_flags, "--out", tmp_path)
    assert code == 0
    assert "002.Green_Disc -> Green Disc (8 phrases)" in err
    assert "validation: 9 pictures, from folder names" in err
    assert "Accuracy: 100.0% of 9 test pictures" in out
    assert f"Saved to {tmp_path}" in out
    origins = {each.origin for each in HybridCBM.from_pretrained(tmp_path).concepts.entries}
    assert origins - {"unnamed"} == {"phrase", "nearest candidate"}


def test_explain_in_words_and_as_json(trained, photos):
    picture = photos / "test" / "003.Blue_Disc" / "0.png"
    text = run_cli("explain", trained, picture).out.strip()
    assert text.startswith(f"{picture}: Blue Disc")
    assert "seen" in text and "fidelity" not in text
    *terms, logit = (
        float(line.split()[0]) for line in text.splitlines() if line.strip()[0] in "+-"
    )
    assert sum(terms) == pytest.approx(logit, abs=0.06)
    (why,) = json.loads(run_cli("explain", trained, picture, "--json").out)
    total = sum(each["contribution"] for each in why["static"] + why["dynamic"])
    assert total + why["remainder"] + why["bias"] == pytest.approx(why["logit"], abs=1e-3)


def test_explain_says_where_each_reason_is_and_why_not_another_class(
    trained_with_regions, textured_photos
):
    command = ["explain", trained_with_regions, textured_photos / "red" / "0-0.png"]
    text = run_cli(*command, "--versus", "BLUE").out
    assert "Why red, and not blue:" in text and re.search(r"at( [01]\.\d\d){4}", text)
    assert "no class 'pink'" in refusal(*command, "--versus", "pink")


def test_edit_lists_concepts_and_takes_them_by_the_numbers_that_it_listed(trained, tmp_path):
    _, *listed = run_cli("edit", trained).out.splitlines()
    texts = HybridCBM.from_pretrained(trained).concepts.texts
    assert all(text in line for text, line in zip(texts, listed, strict=True))
    edits = ["--remove", 0, "--rename", len(texts) - 1, "mine", "--remove", 1]
    assert "Give --out" in refusal("edit", trained, *edits)
    assert "measurable change" in run_cli("edit", trained, *edits, "--out", tmp_path).out
    assert HybridCBM.from_pretrained(tmp_path).concepts.texts == [*texts[2:-1], "mine"]


def test_edit_shows_a_concepts_crops(trained_with_regions, tmp_path):
    model, page = HybridCBM.from_pretrained(trained_with_regions), tmp_path / "crops.html"
    model.rename_concept(1, "<b>mine</b>").save_pretrained(tmp_path / "m")
    succeeds("edit", tmp_path / "m", "--crops", page)
    assert page.read_text().count("<h2>") == len(model.concepts)
    succeeds("edit", tmp_path / "m", "--crops", page, 0, "<b>mine</b>")
    text = page.read_text()
    assert text.count("<img") == 8 and "1. &lt;b&gt;mine" in text
    assert "no concept '99'" in refusal("edit", tmp_path / "m", "--crops", page, 99)
    assert "must end in .html" in refusal("edit", tmp_path / "m", "--crops", 0)


def test_evaluate_leads_with_the_mistakes_and_gives_details_when_asked(trained, photos, tmp_path):
    shutil.copytree(photos / "val" / "001.Red_Disc", tmp_path / "blue disc")
    accuracy, mistakes, pictures, *_ = succeeds("evaluate", trained, "--data", tmp_path).out.split(
        "\n\n"
    )
    assert accuracy.startswith("Accuracy: 0.0% of 3 pictures")
    assert mistakes.endswith("3  Blue Disc, taken for Red Disc")
    assert str(tmp_path / "blue disc" / "0.png") in pictures
    assert "NEC" not in succeeds("evaluate", trained).out
    details = succeeds("evaluate", trained, "--details").out
    assert "calibration error" in details and "Random directions" in details


def test_evaluate_as_json(trained):
    report = json.loads(run_cli("evaluate", trained, "--json").out)
    assert (report["split"], report["pictures"], report["accuracy"]) == ("test", 9, 100)
    assert report["random_bank"].keys() == report["bank"].keys()


def test_training_again_from_a_models_embeddings(trained, tmp_path):
    flags = ["--per-class", 2, "--ratio", 1, "--shots", 2, "--grounded"]
    assert run_cli("train", "--data", trained, "--out", tmp_path, *flags).code == 0
    concepts = HybridCBM.from_pretrained(tmp_path).concepts
    assert {concept.origin for concept in concepts.entries} == {"grounded"}
    assert 3 <= len(concepts) <= 6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "no/such/folder"], "no file or folder no/such/folder"),
        (["--concepts", "missing.json"], "missing.json"),
        (["--ratio", 2], "ratio must be less than or equal to 1"),
        (["--ratio", "nan"], "ratio must be less than or equal to 1"),
        (["--shots", 0], "shots must be greater than or equal to 1"),
        (["--per-class", "few"], "per_class must be a valid integer"),
        (["--solver", "quick"], "invalid choice"),
        (["--backbone", "./nowhere"], "no such folder"),
        (["--translator", "translator"], "google/siglip-base-patch16-224"),
        (["--solver", "paper", "--epochs", 9, "--concept-lr", 1e25], "concept_lr"),
    ],
)
def test_bad_flags_get_one_message_and_overwrite_nothing(
    training_flags, trained, tmp_path, flags, message
):
    out = shutil.copytree(trained, tmp_path / "out")
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert message in refusal("train", *training_flags, "--out", out, *flags)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_bad_pictures_get_one_message(training_flags, trained, photos, tmp_path):
    data, out = shutil.copytree(photos / "train", tmp_path / "data"), tmp_path / "out"
    broken = data / "001.Red_Disc" / "0.png"
    broken.write_bytes(broken.read_bytes()[:90])
    assert str(broken) in refusal("explain", trained, broken)
    for name in ("001.Red_Disc", "002.Green_Disc"):
        shutil.rmtree(data / name)
    assert "1 class" in refusal("train", *training_flags, "--data", data, "--out", out)
    assert not out.exists()


def test_other_refusals(trained, other_encoder, concepts, photos):
    assert "Cannot write" in refusal("train", "--data", trained, "--out", concepts / "below")
    assert "cannot be mixed" in refusal("train", "--data", trained, "--backbone", other_encoder)
    assert "cifar100" in refusal("evaluate", "nonsense")
    assert "no hybridcbm.json" in refusal("app", "--model", photos)


def test_trains_help_begins_with_the_common_flags():
    flags = re.findall(r"^  (--[\w-]+)", run_cli("train", "--help").out, re.M)
    assert flags[:4] == ["--data", "--out", "--dry-run", "--from"]
    assert flags.index("--per-class") < flags.index("--backbone") < flags.index("--epochs")


def test_a_warnings_advice_follows_it_in_python_and_on_the_command_line():
    code = "import logging, hybridcbm; log = logging.getLogger('hybridcbm.data')\n"
    warn = "log.warning('Few %s.', 'pictures', extra={'advice': 'Give 5% more.'})\n"
    code += warn + "import hybridcbm.cli as c; c.main(['edit', 'm', '--remove', '0'])\n" + warn
    err = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert err.count("Few pictures. Give 5% more.\n") == 2


def test_help_imports_no_torch():
    code = "import sys, hybridcbm.cli as c; c.parser().format_help()"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
