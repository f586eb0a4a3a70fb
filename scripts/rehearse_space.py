"""Upload a Space to a Hub on loopback, build it as the Hub would, and use it inside a frame."""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from inputs import ROOT

# isort: split
from browsing import TIMEOUT, choose, chromium, enter, go_to, press, refused, said, slide_to
from helpers import free_port
from hub_server import WRITER, hub_server
from playwright.sync_api import expect

_FRAME = """<!doctype html><body style="margin: 0">
<iframe src="{address}/?__theme=system"
  style="display: block; width: 100%; height: 100vh; border: 0"
  allow="camera; clipboard-read" sandbox="allow-downloads allow-forms allow-modals allow-popups
  allow-same-origin allow-scripts"></iframe>"""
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


def unpack(files: dict[str, bytes], folder: Path) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)


def built(folder: Path, environment: Path) -> Path:
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    install = ["install", "--quiet", "--no-compile", "--requirement", folder / "requirements.txt"]
    subprocess.run([environment / "bin" / "pip", *install], check=True)
    return environment / "bin" / "python"


@contextmanager
def hub_page(address: str, folder: Path) -> Iterator[str]:
    """A page of another origin that holds the app in a frame, as the Hub's does."""
    folder.mkdir()
    (folder / "index.html").write_text(_FRAME.format(address=address))
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


def use(address: str, scratch: Path) -> None:
    with chromium() as browser, hub_page(address, scratch / "hub") as outer:
        page = browser.new_page(viewport={"width": 1280, "height": 600})
        page.set_default_timeout(TIMEOUT)
        page.goto(outer)
        frame = page.frame_locator("iframe")
        said(frame, "grocery has")
        press(frame, "Projects")
        enter(frame.locator("#source"), str(ROOT / "assets" / "cifar10"))
        refused(frame, "give a Hub id")
        choose(frame, "#project", "cifar100 (ready-made)")
        expect(frame.locator(".verdict")).to_have_text("lion")
        with page.expect_file_chooser() as chooser:
            frame.get_by_text("Choose several").click()
        chooser.value.set_files(ROOT / "assets" / "examples" / "cup.jpg")
        expect(frame.locator(".verdict")).to_have_text("cup")
        slide_to(frame, 1)
        said(frame, "Retrained at ratio 1")
        page.reload()
        said(frame, "Retrained at ratio 1")

        go_to(frame, "check")
        with page.expect_download() as started:
            press(frame, "Download the model")
        assert zipfile.is_zipfile(started.value.path())
        page.mouse.move(10, 300)
        page.mouse.wheel(0, 10_000)
        expect(frame.locator("#foot")).to_be_in_viewport()
        expect(frame.locator("#foot")).to_contain_text("for this browser alone")


def as_a_space(python: Path, variables: dict[str, str]) -> list[object]:
    """The command that starts it. A Space gives no flag: it sets the address in variables."""
    variables |= {"SYSTEM": "spaces", "SPACE_ID": "me/app", "SPACE_AUTHOR_NAME": "me"}
    # A real Space listens on every address.
    variables |= {"SPACE_REPO_NAME": "app", "GRADIO_SERVER_NAME": "127.0.0.1"}
    variables |= {"GRADIO_SERVER_PORT": str(free_port()), "GRADIO_SSR_MODE": "true"}
    return [*_MOUNTED_READ_ONLY * (os.geteuid() == 0), python, "-B", "app.py"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    borrow = "use this Python's packages, and do not install requirements.txt afresh"
    parser.add_argument("--borrow", action="store_true", help=borrow)
    borrows = parser.parse_args().borrow
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as name:
        scratch, folder = Path(name), Path(name) / "space"
        files, variables = uploaded(scratch)
        unpack(files, folder)
        python = Path(sys.executable) if borrows else built(folder, scratch / "env")
        command = as_a_space(python, variables)
        variables |= {"HYBRIDCBM_CACHE": str(scratch / "cache"), "XDG_DATA_HOME": str(scratch)}
        variables |= {} if borrows else {"HF_HOME": str(scratch / "models")}
        options = {"env": os.environ | variables, "cwd": folder, "stdout": subprocess.PIPE}
        with subprocess.Popen(list(map(str, command)), **options) as server:
            try:
                assert any(b"HybridCBM is at" in line for line in server.stdout)
                use(f"http://127.0.0.1:{variables['GRADIO_SERVER_PORT']}", scratch)
            finally:
                server.kill()
        assert sum(path.is_file() for path in folder.rglob("*")) == len(files)
    print(f"In a frame, the Space's {len(files)} files explained, retrained and scrolled.")


if __name__ == "__main__":
    main()
