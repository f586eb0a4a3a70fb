"""Driving the app in real Chromium. Set HYBRIDCBM_SCREENSHOTS to a folder to keep pictures."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import pytest
from helpers import ROOT, free_port
from playwright.sync_api import expect, sync_playwright

TIMEOUT = int(os.environ.get("HYBRIDCBM_PATIENCE", "120")) * 1000
expect.set_options(timeout=TIMEOUT)
PUBLIC = {"is_public": True, "workspace_bytes": 10**9}
"""Under these limits, each browser is a visitor with a workspace of its own."""
_FAKE_WEBCAM = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@contextmanager
def chromium():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH, or named in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", *_FAKE_WEBCAM]
        )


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


@contextmanager
def serving(model, folder, **options):
    """The app in this process, which starts much sooner. Yields its address."""
    from visitor import server_for  # Most tests need no Gradio, which is slow to import.

    from hybridcbm.ui.web import serve

    server = server_for(model, folder, **options)
    # Playwright's loop may be running in this thread, and Gradio must not take it for its own.
    with ThreadPoolExecutor(1) as thread:
        blocks = thread.submit(serve, server, free_port()).result()
    try:
        yield blocks.local_url.rstrip("/")
    finally:
        server.workspaces.cancel_jobs()
        blocks.close(verbose=False)


@contextmanager
def held(monkeypatch, owner, name):
    """Calls of this function wait until the block ends, so that a job stays under way."""
    gate, function = threading.Event(), getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: gate.wait() and function(*a, **k))
    try:
        yield
    finally:
        gate.set()


def visit(context, address, place=None):
    """Another tab of the same visitor."""
    return _opened(context.new_page(), address, place)


@contextmanager
def visiting(browser, address, place=None, width=1440, **options):
    with (
        browser.new_context(**options) as context,
        as_a_new_visitor(context.new_page(), address, place, width) as page,
    ):
        yield page


@contextmanager
def as_a_new_visitor(page, address, place=None, width=1440):
    """The tab can be used again afterwards, and then loads in a third of the time.

    A script error in any of the visitor's tabs fails the test.
    """
    faults, context = [], page.context
    context.on("weberror", lambda fault: faults.append(fault.error))
    page.set_viewport_size({"width": width, "height": 900})
    try:
        yield _opened(page, address, place)
    finally:
        for other in set(context.pages) - {page}:
            other.close()
        page.unroute_all()
        context.set_offline(False)
        page.evaluate("localStorage.clear()")
    assert not faults


def _opened(page, address, place):
    page.set_default_timeout(TIMEOUT)
    page.goto(f"{address}/?place={place}" if place else address)
    expect(page.locator("#message .news")).to_be_visible()
    return page


def screenshot(page, name):
    """At the width of a desk and of a phone, light and dark."""
    if not (folder := os.environ.get("HYBRIDCBM_SCREENSHOTS")):
        return
    size, was_dark = page.viewport_size, page.evaluate("document.body.classList.contains('dark')")
    for width, is_dark in product((1440, 390), (False, True)):
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("is => document.body.classList.toggle('dark', is)", is_dark)
        path = Path(folder) / f"{name}-{width}-{'dark' if is_dark else 'light'}.png"
        page.screenshot(path=path, full_page=True, animations="disabled")
    page.set_viewport_size(size)
    page.evaluate("is => document.body.classList.toggle('dark', is)", was_dark)


def said(page, text):
    """Wait until the status line says this, and no job is under way."""
    expect(page.locator("#message .news:not(.working)")).to_contain_text(text)


def refused(page, text):
    expect(page.locator("#message .error")).to_contain_text(text)


def with_encoder(page):
    expect(page.locator("#message .encoder")).to_have_count(0)


def go_to(page, place):
    page.get_by_role("tab", name=place.title()).click()
    expect(page.locator(f"[data-place={place}]")).to_be_attached()
    expect(page.locator(f"#{place}")).to_be_visible()


def settled(page):
    """Wait until the page has been drawn after all that was done on it."""
    page.wait_for_function("facts?.heard === count")


def reload(page):
    settled(page)
    page.reload()
    expect(page.locator("#message .news")).to_be_visible()


def button(within, name):
    return within.get_by_role("button", name=name, exact=isinstance(name, str)).locator(
        "visible=true"
    )


def press(within, name):
    button(within, name).first.click()


def double_click(page, target):
    """As a person does it: the page has time to change between the two clicks."""
    target.click()
    settled(page)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    settled(page)


def unfold(page, title):
    page.locator("summary", has_text=title).click()
    settled(page)


def enter(field, text):
    field.fill(text)
    field.press("Enter")


def choose(page, dropdown, label):
    page.locator(dropdown).select_option(label=label)


def project_name(page):
    return page.locator("#project option:checked")


def pick(within, name, files):
    """Choose files through a button's dialogue, with one click."""
    page = getattr(within, "page", within)
    with page.expect_file_chooser() as chooser:
        within.get_by_text(name, exact=True).locator("visible=true").first.click()
    chooser.value.set_files(files)


def upload(page, *paths):
    """Ask about pictures, under Explain."""
    pick(page, "Choose several", list(paths))


def slide_to(page, share, slider="#ratio"):
    track = page.locator(f"{slider} input[type=range]")
    box = track.bounding_box()
    track.click(position={"x": 8 + (box["width"] - 16) * share, "y": box["height"] / 2})


def open_concept(page, text=""):
    """Under Concepts, the first one that has these words. Returns its name."""
    card = page.locator(".concept-cards button", has_text=text).first
    name = card.locator(".text").inner_text()
    card.click()
    expect(page.locator("#detail h2")).to_have_text(name)
    return name


def download(page, name, path):
    with page.expect_download() as started:
        press(page, name)
    started.value.save_as(path)
    return path


def downloaded_model(page, folder):
    from hybridcbm.store.checkpoint import load_model

    go_to(page, "check")
    return load_model(
        download(page, "Download the model", Path(tempfile.mkdtemp(dir=folder), "m.zip"))
    )


def count_clicks(page):
    """From now on, `clicks` in the page counts the presses of the mouse."""
    page.evaluate("window.clicks = 0; addEventListener('mousedown', () => clicks++, true)")


def take_a_photo(page, image):
    """With the webcam of a `gr.Image`."""
    page.locator(image).get_by_role("button", name=re.compile("camera", re.I)).first.click()
    page.locator(image).get_by_text("Click to Access Webcam").click()
    page.wait_for_function(f"document.querySelector('{image} video')?.videoWidth")
    page.locator(image).get_by_role("button", name=re.compile("capture photo", re.I)).click()


def new_project(page, *uploads):
    """Start one, and give these zips to the top of Pictures."""
    press(page, "Projects")
    press(page, "New project")
    said(page, "Started")
    if uploads:
        pick(page.locator("#drop"), "Choose files", list(uploads))
        said(page, "Added")


def drop(page, target, *paths):
    data = page.evaluate_handle(
        """files => files.reduce((data, [name, bytes]) =>
             (data.items.add(new File([new Uint8Array(bytes)], name)), data),
           new DataTransfer())""",
        [(path.name, list(path.read_bytes())) for path in paths],
    )
    target.dispatch_event("drop", {"dataTransfer": data})


def train(page):
    page.locator("#train").click()
    said(page, "Trained")


def counts(page):
    """The line under each card that says how many pictures it has."""
    return page.locator(".card:visible .total")


def card(page, at):
    return page.locator(".card:visible").nth(at)


def zipped(folder, to):
    return Path(shutil.make_archive(to, "zip", folder))
