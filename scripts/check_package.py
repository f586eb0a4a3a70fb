"""Install a wheel, or the last commit by its Git address, and use it from another folder.

The dependencies are borrowed from the environment that runs this, so that it takes a minute.
"""

import argparse
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from inputs import ROOT

# isort: split
from browsing import app, chromium, visiting
from playwright.sync_api import expect


def run(*words: object, **options: Path) -> str:
    return subprocess.check_output(list(map(str, words)), text=True, **options)


def installed(kind: str, folder: Path) -> Path:
    """The new environment's folder of programs."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    python, source = folder / "env" / "bin" / "python", f"git+{ROOT.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", python]
    if kind == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        (source,) = folder.glob("*.whl")
    run(*pip, "install", "--no-deps", source)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return python.parent


def check(programs: Path, folder: Path) -> None:
    code = "from hybridcbm.store.space_files import app_files\n"
    code += "print(app_files()['assets/examples/lion.jpg'])"
    lion, command = run(programs / "python", "-c", code, cwd=folder).strip(), programs / "hybridcbm"
    assert Path(lion).is_relative_to(programs.parent), lion
    assert "Saved to" in run(command, "train", "--data", "cifar10", "--out", "m", cwd=folder)
    # A lion is none of these ten classes, but the nearest is the cat.
    assert re.search("(: |class is )cat", run(command, "explain", "m", lion, cwd=folder))
    with (
        app(command=(command, "app"), cwd=folder) as address,
        chromium() as browser,
        visiting(browser, address) as page,
    ):
        expect(page.locator(".verdict")).to_have_text("lion")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["wheel", "git"])
    kind = parser.parse_args().kind
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as scratch:
        check(installed(kind, Path(scratch).resolve()), Path(scratch))
    print(f"{kind}: train, explain and app work from another folder")
