"""Driving the app in real Chromium. Set HYBRIDCBM_SCREENSHOTS to a folder to keep pictures."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import ROOT, free_port
from playwright.sync_api import expect, sync_playwright

TIMEOUT = int(os.environ.get("HYBRIDCBM_PATIENCE", "120")) * 1000
expect.set_options(timeout=TIMEOUT)
_FAKE_WEBCAM = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@contextmanager
def chromium():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH, or named in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FAKE_WEBCAM)


@contextmanager
def app(*flags, env=None, command=(sys.executable, ROOT / "app.py"), cwd=None, port=None):
    """Yields its address, and ends by being killed. Without a flag, its workspace is new."""
    port = port or free_port()
    words = list(map(str, [*command, "--port", port, *flags]))
    with tempfile.TemporaryDirectory() as workspace:
        env = os.environ | (env or {}) | {"HYBRIDCBM_WORKSPACE": workspace}
        with subprocess.Popen(words, env=env, cwd=cwd, stdout=subprocess.PIPE) as server:
            try:
                assert b"HybridCBM is at" in server.stdout.readline()
                yield f"http://127.0.0.1:{port}"
            finally:
                server.kill()


def visit(context, address):
    page = context.new_page()
    page.set_default_timeout(TIMEOUT)
    page.goto(address)
    expect(page.locator("#model")).to_contain_text("classes")
    return page


@contextmanager
def visiting(browser, address, width=1440, **options):
    faults = []
    with browser.new_context(viewport={"width": width, "height": 900}, **options) as context:
        context.on("weberror", lambda fault: faults.append(fault.error))
        yield visit(context, address)
    assert not faults


def screenshot(page, name):
    if folder := os.environ.get("HYBRIDCBM_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def settle(page):
    """Wait until all that was done has been answered."""
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")


def finish_jobs(page):
    settle(page)
    expect(page.locator("[data-progress]")).to_have_count(0)


def with_encoder(page):
    expect(page.locator("#notice p")).to_have_count(0)


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    settle(page)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).locator("visible=true").first.click()
    settle(getattr(within, "page", within))


def enter(field, text):
    field.fill(text)
    field.press("Enter")
    settle(field.page)


def upload(page, path):
    page.locator("#picture input[type=file]").set_input_files(path)
    settle(page)


def slide_to(page, share, slider="#ratio"):
    track = page.locator(f"{slider} input[type=range]")
    box = track.bounding_box()
    track.click(position={"x": 4 + (box["width"] - 8) * share, "y": box["height"] / 2})


def choose_model(page, name):
    open_tab(page, "Models")
    page.locator(f"[data-do=open_model][data-key='offered:{name}']").click()
    expect(page.locator("#model")).to_contain_text(f"Model {name}:")


def concepts(page, kind):
    return page.locator(f"#explanation section.{kind} .text")


def search(page, text):
    open_tab(page, "Concepts")
    page.locator("#search").fill(text)
    page.locator("#search").blur()
    settle(page)
    return page.locator("#concepts .link")


def download(within, name, path):
    with getattr(within, "page", within).expect_download() as started:
        press(within, name)
    started.value.save_as(path)
    return path
