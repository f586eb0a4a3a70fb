"""The manual's commands and examples, run as they are written."""

import pkgutil
import re
import sys
import tomllib

import numpy as np
import pytest
from browsing import app
from helpers import COLOURS, ROOT, shape_picture
from manual import activated, blocks, like_a_clone, shell

PAGES = [ROOT / "README.md", ROOT / "assets" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def test_the_readmes_commands(clone):
    """Its first block installs, which `.ci/run` does."""
    *commands, serve = blocks("README.md", "sh")[1].splitlines()
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(clone / "no-models")}
    trained = shell(commands[0], clone, offline)
    assert float(re.search(r"Test accuracy: ([\d.]+)%", trained)[1]) > 72.3
    printed = shell("\n".join(commands[1:]), clone)
    assert "lion.jpg: lion" in printed
    assert "12 pictures, 0 of them out of scope" in printed
    page = (clone / "report.html").read_text(encoding="utf-8")
    assert page.count('class="verdict">red ball') == 6
    with app(command=serve.partition("#")[0].split(), env=activated(), cwd=clone) as address:
        assert address


def test_the_python_examples(clone, capsys):
    for code in blocks("README.md", "python") + blocks("docs/api.md", "python"):
        exec(code, {})
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines].count("lion") == 2
    assert lines[-1] == "[1. 1.]"


def test_explaining_imports_no_gradio(clone):
    code = "import hybridcbm, sys; hybridcbm.HybridCBM.from_pretrained('cifar10')"
    code += ".explain([[1] * 768]); print('gradio' in sys.modules)"
    assert shell(f'"{sys.executable}" -c "{code}"', clone) == "False\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_architecture_page_shows_the_enforced_layers():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`\w+`[^|]*)\|", page, re.M)
    assert [" | ".join(re.findall(r"\w+", row)) for row in rows] == layers


def test_the_papers_map_names_real_code():
    page = (ROOT / "docs" / "paper.md").read_text(encoding="utf-8")
    names = re.findall(r"`(\w+(?:\.\w+)+)`", page)
    assert len(names) > 10
    assert all(pkgutil.resolve_name(f"hybridcbm.{name}") for name in names)
