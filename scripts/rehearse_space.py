"""Upload a Space to a Hub on loopback, build it as the Hub would, and use it in Chromium."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from inputs import ROOT

# isort: split
from browsing import app, choose_model, chromium, open_tab, press, slide_to, upload, visiting
from hub_server import WRITER, hub_server
from playwright.sync_api import expect

# File modes do not bind root, so there the folder is mounted read-only for the app alone.
_MOUNTED_READ_ONLY = [
    "unshare",
    "--mount",
    "sh",
    "-c",
    'mount -o bind,ro . . && cd "$PWD" && exec "$@"',
    "-",
]


def uploaded(scratch: Path) -> tuple[dict[str, bytes], dict[str, str]]:
    with hub_server() as hub:
        words = ["space", "me/app", "--model", "grocery", "--model", "cifar100"]
        env = os.environ | hub.environment(scratch, WRITER)
        subprocess.run([sys.executable, "-m", "hybridcbm.cli", *words], env=env, check=True)
        return hub.spaces["me/app"].files, hub.spaces["me/app"].variables


def built(files: dict[str, bytes], folder: Path, environment: Path) -> Path:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    install = ["install", "--quiet", "--no-compile", "--requirement", folder / "requirements.txt"]
    subprocess.run([environment / "bin" / "pip", *install], check=True)
    return environment / "bin" / "python"


def use(address: str) -> None:
    with chromium() as browser, visiting(browser, address) as page:
        expect(page.locator("#model")).to_contain_text("grocery")
        open_tab(page, "Models")
        page.locator("#source").fill(str(ROOT / "assets" / "cifar10"))
        press(page, "Load")
        expect(page.locator("#about .error")).to_contain_text("give a Hub id")
        choose_model(page, "cifar100")
        open_tab(page, "Explain")
        upload(page, ROOT / "assets" / "examples" / "cup.jpg")
        expect(page.locator(".verdict")).to_have_text("cup")
        open_tab(page, "Retrain")
        slide_to(page, 1)
        expect(page.locator("#model")).to_contain_text("1000 dynamic")


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as name:
        scratch, folder = Path(name), Path(name) / "space"
        files, variables = uploaded(scratch)
        command = [built(files, folder, scratch / "env"), "-B", "app.py"]
        command = _MOUNTED_READ_ONLY * (os.geteuid() == 0) + command
        variables |= {"SPACE_ID": "me/app", "HYBRIDCBM_CACHE": str(scratch / "cache")}
        variables["HF_HOME"] = str(scratch / "models")
        with app(command=command, env=variables, cwd=folder) as address:
            use(address)
        assert sum(path.is_file() for path in folder.rglob("*")) == len(files)
    print(f"The Space's {len(files)} files explained a picture and retrained.")
