"""The app in real Chromium. Set HYBRIDCBM_SCREENSHOTS to a folder to keep pictures of it."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, free_port
from playwright.sync_api import expect, sync_playwright

from hybridcbm import checkpoint
from hybridcbm.examples import example_path

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH, or named in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def app_page(browser, *flags, env=None):
    port = free_port()
    command = [sys.executable, str(ROOT / "app.py"), "--port", str(port), *map(str, flags)]
    with subprocess.Popen(command, env=os.environ | (env or {}), stdout=subprocess.PIPE) as server:
        try:
            assert b"HybridCBM is at" in server.stdout.readline()
            with browser.new_context(viewport={"width": 1440, "height": 1050}) as context:
                page = context.new_page()
                page.goto(f"http://127.0.0.1:{port}")
                expect(page.locator("#result")).to_contain_text("accuracy")
                yield page
        finally:
            server.kill()


def screenshot(page, name):
    if folder := os.environ.get("HYBRIDCBM_SCREENSHOTS"):
        page.wait_for_timeout(600)
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def upload(page, path):
    if (clear := page.locator("#picture").get_by_label("Remove Image")).count():
        clear.click()
    page.locator("#picture input[type=file]").set_input_files(path)


def slide_to(page, ratio):
    slider = page.locator("#ratio input[type=range]")
    box = slider.bounding_box()
    slider.click(position={"x": 4 + (box["width"] - 8) * ratio, "y": box["height"] / 2})


def concepts(page, kind):
    return page.locator(f"#explanation section.{kind} .text")


def test_upload_read_slide_and_see_a_new_model(browser):
    with app_page(browser) as page:
        expect(page.locator(".verdict")).to_have_text("lion")
        expect(page.locator(".classes")).to_contain_text("wardrobe")
        expect(page.locator("#notice .notice")).to_have_count(0)
        screenshot(page, "opened")

        upload(page, example_path("cup"))
        expect(page.locator(".verdict")).to_have_text("cup")
        before = {kind: concepts(page, kind).all_inner_texts() for kind in ("static", "dynamic")}
        assert all(before.values())
        *terms, logit = map(float, page.locator(".sum b").all_inner_texts())
        assert sum(terms) == pytest.approx(logit, abs=0.03)

        slide_to(page, 0.8)
        result = page.locator("#result")
        expect(result).to_contain_text(re.compile(r"Validation accuracy.*0\.5\).*\(ratio 0\.8\)"))
        expect(result).to_contain_text("800 dynamic")
        expect(page.locator(".verdict")).to_have_text("cup")
        assert {kind: concepts(page, kind).all_inner_texts() for kind in before} != before
        expect(page.locator("#checking")).to_contain_text("Checking provisional names")
        expect(page.locator("#explanation .kinds")).not_to_contain_text("provisional")
        screenshot(page, "retrained")

        slide_to(page, 0)
        expect(result).to_contain_text(" 0 dynamic")
        expect(page.locator("#checking .notice")).to_have_count(0)
        expect(concepts(page, "dynamic")).to_have_count(0)

        other_visitor = page.context.new_page()
        other_visitor.goto(page.url)
        expect(other_visitor.locator("#result")).to_contain_text("500 dynamic")


def test_offline_with_no_encoder_all_but_uploads_work(browser, tmp_path):
    with app_page(browser, env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}) as page:
        expect(page.locator("#notice")).to_contain_text("could not be downloaded")
        page.locator("#examples img").nth(2).click()
        expect(page.locator(".verdict")).to_have_text("rocket")
        page.get_by_role("tab", name="Weights").click()
        expect(page.locator("#class input")).to_have_value("rocket")
        expect(page.locator("#weights .concept").first).to_be_visible()
        assert page.locator("#matrix .cell").count() > 500
        screenshot(page, "weights")

        page.get_by_role("tab", name="Explain").click()
        page.get_by_role("button", name="Ground").click()
        expect(page.locator("#explanation")).to_contain_text("grounded; before that, fidelity")
        slide_to(page, 1)
        expect(page.locator("#checking")).to_contain_text("stay provisional")
        upload(page, example_path("cup"))
        expect(page.locator(".toast-body")).to_contain_text("siglip")
        expect(page.locator(".verdict")).to_have_count(0)


def test_users_text_stays_text_and_a_broken_upload_is_named(browser, trained, photos, tmp_path):
    markup = "<img src=x onerror=alert(1)> [a](b)"
    model = checkpoint.load(trained)
    bank = replace(model.bank, entries=tuple(replace(c, text=markup) for c in model.bank.entries))
    data = replace(model.data, class_names=(markup, "b", "c"))
    checkpoint.save(replace(model, bank=bank, data=data), tmp_path / "model")
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    with app_page(browser, "--model", tmp_path / "model") as page:
        upload(page, photos / "test" / "001.Red_Disc" / "0.png")
        expect(page.locator(".verdict")).to_have_text(markup)
        expect(concepts(page, "dynamic").first).to_have_text(markup)
        upload(page, tmp_path / "broken.png")
        expect(page.locator(".toast-body")).to_contain_text("Cannot read the picture broken.png")
        page.get_by_role("tab", name="Weights").click()
        expect(page.locator("#matrix")).to_contain_text(markup)
        expect(page.locator("img[src=x]")).to_have_count(0)
