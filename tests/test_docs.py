"""The manual's commands and examples, run as they are written."""

import csv
import json
import pkgutil
import re
import shlex
import sys
import tomllib

import numpy as np
import pytest
from browsing import app
from helpers import COLOURS, ROOT, labelled_files, save_textured, shape_picture, textured_picture
from manual import activated, blocks, like_a_clone, run_commands, shell, text_of
from scenes import save_streets, scene

from hybridcbm import HybridCBM
from hybridcbm.cli import parser
from hybridcbm.encoders import registry

MANUAL = sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))
PAGES = ["README.md", "CHANGELOG.md", "assets/README.md", *MANUAL]
FLOWERS = {"daisy": (250, 250, 250), "dandelion": (240, 220, 20), "roses": COLOURS["red"]}
FLOWERS |= {"sunflowers": COLOURS["green"], "tulips": COLOURS["blue"]}


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """With a reader's own `photos`."""
    like_a_clone(tmp_path)
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name in ("red", "blue"):
        (folder := tmp_path / "photos" / f"{name} ball").mkdir(parents=True)
        for number in range(6):
            shape_picture(COLOURS[name], "circle", rng, 64).save(folder / f"{number}.png")
    return tmp_path


@pytest.mark.slow
def test_the_readmes_commands(clone):
    """Its first block installs, which `.ci/run` does."""
    *commands, serve = blocks("README.md", "sh")[1].splitlines()
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(clone / "no-models")}
    trained = shell(commands[0], clone, offline)
    assert float(re.search(r"Accuracy: ([\d.]+)%", trained)[1]) > 95
    printed = shell("\n".join(commands[1:]), clone)
    assert "lion.jpg: lion" in printed
    assert "12 pictures, 0 of them out of scope" in printed
    page = (clone / "report.html").read_text(encoding="utf-8")
    assert page.count("<h2>red ball ") == 6
    with app(command=serve.partition("#")[0].split(), env=activated(), cwd=clone) as address:
        assert address


@pytest.mark.slow
def test_the_python_examples(clone, capsys):
    for code in blocks("README.md", "python") + blocks("docs/reference.md", "python"):
        exec(code, {})
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines].count("lion") == 2
    assert lines[-1] == "[1. 1.]"


@pytest.mark.slow
def test_the_tutorial(tiny_encoder, tmp_path, monkeypatch, capsys):
    """With the tiny encoder, and colours for flowers."""
    monkeypatch.chdir(tmp_path)
    save_textured(tmp_path / "flowers", FLOWERS, 6)
    save_textured(tmp_path / "more", FLOWERS, 2, seed=1)
    (tmp_path / "new").mkdir()
    textured_picture(FLOWERS["sunflowers"], np.random.default_rng(2)).save("new/1.jpg")

    printed = run_commands("docs/tutorial.md", tiny_encoder)
    exec(blocks("docs/tutorial.md", "python")[0], {})

    assert "of 30 pictures, cross-validated" in printed
    assert "of 40 pictures, cross-validated" in printed
    assert "new/1.jpg: sunflowers" in printed
    assert json.loads(printed.splitlines()[-1])["class_name"] == "sunflowers"
    assert capsys.readouterr().out.startswith("sunflowers")
    (row,) = csv.DictReader((tmp_path / "answers.csv").read_text("utf-8-sig").splitlines())
    assert row["class"] == "sunflowers"
    assert "a vase" in (tmp_path / "audit.html").read_text("utf-8")
    grown = HybridCBM.from_pretrained("runs/grown")
    assert {"yellow florets", "dark central disc"} <= set(grown.concepts.texts)


@pytest.mark.slow
def test_the_how_to_for_several_classes(tiny_encoder, tmp_path, monkeypatch):
    """With red for a cat, and blue for a sofa."""
    monkeypatch.chdir(tmp_path)
    page, heading, rng = (
        "docs/own-data.md",
        "Several classes in a picture",
        np.random.default_rng(0),
    )
    (tmp_path / "scenes").mkdir()
    rows, things = blocks(page, "csv", heading)[0].splitlines(), {"cat": "red", "sofa": "blue"}
    rows += [f"scenes/{n}.jpg,{('cat', 'sofa', 'cat|sofa')[n % 3]}" for n in range(4, 22)]
    (tmp_path / "tags.csv").write_text("\n".join(rows))
    for file, labels in csv.reader(rows[1:]):
        scene([things[each] for each in labels.split("|") if each], rng)[0].save(file)
    printed = run_commands(page, tiny_encoder, heading)
    assert all(each in printed for each in ("Mean average precision", "Why cat:", "Why sofa:"))


@pytest.mark.slow
def test_the_how_to_for_small_things(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_streets(tmp_path / "streets", 5)
    run_commands("docs/own-data.md", tiny_encoder, "Small things in large pictures")
    assert HybridCBM.from_pretrained("runs/streets").config.tiles == 4
    assert (tmp_path / "streets.html").read_text(encoding="utf-8").count("<h2>red ") >= 4


@pytest.mark.slow
def test_the_architecture_pages_encoder_trains(textured_photos, monkeypatch):
    monkeypatch.setattr(registry, "ENCODERS", list(registry.ENCODERS))
    exec(blocks("docs/architecture.md", "python")[0], {})
    files, labels = labelled_files(textured_photos)
    model = HybridCBM(backbone="toy").fit(files, labels)
    assert model.score(files, labels) == 1
    assert model.explain(files[0])[0].reasons[0].box


@pytest.mark.slow
def test_explaining_imports_no_gradio(clone):
    code = "import hybridcbm, sys; hybridcbm.HybridCBM.from_pretrained('cifar10')"
    code += ".explain([[1] * 768]); print('gradio' in sys.modules)"
    assert shell(f'"{sys.executable}" -c "{code}"', clone) == "False\n"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_links_to_every_page():
    assert [page for page in MANUAL if f"({page}" not in text_of("README.md")] == []


@pytest.mark.parametrize("page", PAGES)
def test_commands_have_only_real_flags(page):
    """A line with a variable or an optional part shows a pattern, and cannot be parsed."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("hybridcbm ") and not re.search(r"[$\[]", line):
            words = shlex.split(line, comments=True)[1:]
            assert parser().parse_args(words).command == words[0]


def test_the_architecture_page_shows_the_enforced_layers():
    settings = tomllib.loads(text_of("pyproject.toml"))
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    section = text_of("docs/architecture.md").split("## Layers")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`\w+`[^|]*)\|", section, re.M)
    assert [" | ".join(re.findall(r"\w+", row)) for row in rows] == layers


def test_the_architecture_page_names_real_files():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", text_of("docs/architecture.md"))
    assert len(paths) > 20
    folders = ROOT, ROOT / "hybridcbm"
    assert [path for path in paths if not any((each / path).exists() for each in folders)] == []


def test_the_papers_map_names_real_code():
    section = text_of("docs/method.md").split(" The paper in the code\n")[1].split("\n## ")[0]
    names = re.findall(r"`(\w+(?:\.\w+)+)`", section)
    assert len(names) > 10
    assert all(pkgutil.resolve_name(f"hybridcbm.{name}") for name in names)


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.S)
