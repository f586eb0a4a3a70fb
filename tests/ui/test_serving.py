"""The app as a process: killed, with no network or a slow one, and when it only explains."""

import json
import re
import shutil
import sys
from contextlib import chdir
from dataclasses import replace

import httpx
import pytest
from browsing import (
    app,
    button,
    choose,
    counts,
    enter,
    go_to,
    new_project,
    open_concept,
    press,
    project_name,
    refused,
    said,
    screenshot,
    serving,
    slide_to,
    train,
    unfold,
    upload,
    visit,
    visiting,
    zipped,
)
from gradio_client import Client, handle_file
from helpers import free_port, refusal, run_cli
from hub_server import hub_server
from playwright.sync_api import expect

from hybridcbm.runtime.files import example_photos
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model

pytestmark = pytest.mark.slow
DIES_WHILE_SAVING = """
import os, sys
from hybridcbm.cli import main
from hybridcbm.runtime import formats
commit = formats.commit
def fatal(partial, path):
    if path.name == "hybridcbm.json" and b'"ratio":1.0' in partial.read_bytes():
        os._exit(9)
    commit(partial, path)
formats.commit = fatal
main(["app", *sys.argv[1:]])
"""
DENIES_STORAGE = """
for (const name of ["localStorage", "sessionStorage"])
  Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError") } });
"""


def test_work_outlasts_a_kill_during_a_save(browser, trained, photos, tmp_path):
    flags, port = ["--model", trained, "--workspace", tmp_path / "workspace"], free_port()
    with browser.new_context() as context:
        with app(*flags, port=port, command=[sys.executable, "-c", DIES_WHILE_SAVING]) as address:
            page = visit(context, address)
            new_project(page, zipped(photos, tmp_path / "photos"))
            train(page)
            go_to(page, "concepts")
            gone = open_concept(page)
            press(page, "Delete")
            said(page, "Deleted")
            go_to(page, "explain")
            upload(page, photos / "test" / "003.Blue_Disc" / "0.png")
            expect(button(page, "Forget this picture")).to_be_visible()
            slide_to(page, 1)
            expect(page.locator("body")).to_have_attribute("data-offline", re.compile("reached"))
        with app(*flags, port=port):
            refused(page, "Retraining was cut off")
            said(page, f"Deleted “{gone}”")
            expect(page.locator("#ratio input[type=number]")).to_have_value("0.5")
            expect(page.locator(".verdict")).to_have_text("Blue Disc")
            press(page, "Undo")
            said(page, "Trained on 21 pictures")
            with visiting(browser, address, "pictures") as fresh:
                expect(counts(fresh)).to_have_text(["13 pictures"] * 3)
            for headers in ({"Origin": "http://elsewhere.test"}, {"Host": "elsewhere.test"}):
                assert page.request.get(f"{address}/config", headers=headers).status == 403


def test_offline_and_in_public_all_but_uploads_work(browser, tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HYBRIDCBM_PUBLIC": "1"}
    with app("--model", "cifar10", env=env) as address, visiting(browser, address) as page:
        expect(page.locator("#message")).to_contain_text("could not be downloaded")
        expect(page.locator("#foot")).to_contain_text(re.compile("400 MB.*24 hours"))
        slide_to(page, 1)
        said(page, "Retrained at ratio 1")
        go_to(page, "concepts")
        unfold(page, "Training settings")
        page.get_by_label("Ground it in the names").check()
        press(page, "Retrain")
        said(page, "grounded")
        choose(page, "#project", "cifar100 (ready-made)")
        go_to(page, "explain")
        expect(page.locator(".verdict")).to_have_text("lion")
        page.locator(".reason").first.click()
        expect(page.locator("#photo_frame .heat")).to_be_visible()
        upload(page, example_photos()[1])
        expect(page.locator("#answer .error")).to_contain_text("siglip")
        expect(page.locator(".verdict")).to_have_count(0)


def test_a_visitor_who_is_denied_storage_keeps_their_work(browser, trained):
    """As in a Space's frame, when the browser blocks third-party cookies."""
    with (
        app("--model", trained, env={"HYBRIDCBM_PUBLIC": "1"}) as address,
        browser.new_context() as context,
    ):
        faults = []
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.add_init_script(DENIES_STORAGE)
        page = visit(context, address)
        slide_to(page, 1)
        said(page, "Retrained at ratio 1")
        page.reload()
        said(page, "Retrained at ratio 1")
        assert not faults


def test_a_slow_first_download_and_a_hub_load_that_hangs(
    browser, trained, tiny_encoder, photos, tmp_path
):
    model = load_model(trained)
    data = replace(model.data, space=replace(model.data.space, encoder="lab/encoder"))
    checkpoint.save(replace(model, data=data), tmp_path / "model")
    with hub_server() as hub:
        hub.add("lab/encoder", tiny_encoder)
        hub.add("lab/discs", tmp_path / "model")
        hub.gate.clear()
        env = hub.environment(tmp_path / "home")
        with app("--model", tmp_path / "model", env=env) as at, visiting(browser, at) as page:
            upload(page, photos / "test" / "003.Blue_Disc" / "0.png")
            expect(page.locator("#message")).to_contain_text("Loading the encoder lab/encoder")
            expect(page.locator("#answer")).to_contain_text("once the encoder has loaded")
            press(page, "Projects")
            source = page.locator("#source")
            enter(source, "lab/discs")
            press(page, "Cancel")
            said(page, "Opening lab/discs was cancelled")
            hub.gate.set()
            expect(page.locator(".verdict")).to_have_text("Blue Disc")
            enter(source, "lab/nothing")
            refused(page, "lab/nothing")
            enter(source, "lab/discs")
            expect(project_name(page)).to_have_text("lab/discs")


def test_a_read_only_server_explains_a_fast_model(training_flags, photos, browser, tmp_path):
    assert run_cli("train", *training_flags, "--encoder-mode", "fast", "--out", tmp_path).code == 0
    picture, flags = next(photos.glob("test/*Red*/*.png")), ["--read-only", "--device", "cpu"]
    with app("--model", tmp_path, *flags) as address, visiting(browser, address) as page:
        page.goto(f"{address}/?place=check&project=ready:cifar10")
        upload(page, picture)
        expect(page.locator(".verdict")).to_have_text("Red Disc")
        expect(page.get_by_role("tab")).to_have_text(["Explain", "Concepts"])
        expect(page.locator("#undo, #ratio input:visible")).to_have_count(0)
        go_to(page, "concepts")
        open_concept(page)
        expect(button(page, re.compile("Delete|Rename|Add|Teach|Correct|Sweep"))).to_have_count(0)
        screenshot(page, "read-only")
        client = Client(address, verbose=False)
        assert list(client.view_api(return_format="dict")["named_endpoints"]) == ["/explain"]
        assert client.predict(handle_file(picture), api_name="/explain")["class_name"] == "Red Disc"


def test_an_unknown_device_is_refused(trained):
    assert "Cannot use the device 'abacus'" in refusal(
        "app", "--model", trained, "--device", "abacus"
    )


def test_the_routes_work_over_plain_http_as_the_api_page_shows_them(trained, photos, tmp_path):
    with serving(trained, tmp_path) as address:
        api = f"{address}/gradio_api"

        def call(route, **arguments):
            event = httpx.post(f"{api}/call/v2/{route}", json=arguments).json()["event_id"]
            text = httpx.get(f"{api}/call/{route}/{event}", timeout=120).text
            return json.loads(text.rpartition("data: ")[2])[0]

        shown = httpx.get(f"{api}/info").json()["named_endpoints"]
        for route in ("/retrain", "/explain"):
            with chdir(tmp_path):
                shutil.copy(next(photos.rglob("*.png")), "photo.jpg")
                exec(shown[route]["code_snippets"]["python"], {})

        (path,) = httpx.post(
            f"{api}/upload", files={"files": (tmp_path / "photo.jpg").open("rb")}
        ).json()
        picture = {"path": path, "meta": {"_type": "gradio.FileData"}}
        assert call("explain", picture=picture)["dynamic"]
        assert call("retrain", ratio=0)["dynamic"] == 0
        assert not call("explain", picture=picture)["dynamic"]
