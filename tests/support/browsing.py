"""Driving the app in real Chromium. Set HYBRIDCBM_SCREENSHOTS to a folder to keep pictures."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import ROOT, free_port
from playwright.sync_api import expect, sync_playwright

TIMEOUT = int(os.environ.get("HYBRIDCBM_PATIENCE", "120")) * 1000
expect.set_options(timeout=TIMEOUT)


@contextmanager
def chromium():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH, or named in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def app(*flags, env=None, command=(sys.executable, ROOT / "app.py"), cwd=None):
    """Yields its address."""
    port = free_port()
    words, env = list(map(str, [*command, "--port", port, *flags])), os.environ | (env or {})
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
def visiting(browser, address):
    with browser.new_context(viewport={"width": 1440, "height": 1000}) as context:
        yield visit(context, address)


def screenshot(page, name):
    if folder := os.environ.get("HYBRIDCBM_SCREENSHOTS"):
        page.wait_for_timeout(600)
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def open_tab(page, name, then_visible=None):
    page.get_by_role("tab", name=name).click()
    if then_visible:
        expect(page.locator(then_visible).first).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).locator("visible=true").first.click()


def pick(page, dropdown, option):
    page.locator(f"{dropdown} input").fill(option)
    page.get_by_role("option", name=option, exact=True).click()


def upload(page, path):
    if (clear := page.locator("#picture").get_by_label("Remove Image")).count():
        clear.click()
        expect(page.locator(".verdict")).to_have_count(0)
    page.locator("#picture input[type=file]").set_input_files(path)


def slide_to(page, share, slider="#ratio"):
    track = page.locator(f"{slider} input[type=range]")
    box = track.bounding_box()
    track.click(position={"x": 4 + (box["width"] - 8) * share, "y": box["height"] / 2})


def choose_model(page, name):
    open_tab(page, "Models", "#about .model")
    page.locator("#offered").get_by_text(name, exact=True).click()
    expect(page.locator("#model")).to_contain_text(f"{name}:")


def concepts(page, kind):
    return page.locator(f"#explanation section.{kind} .text")
