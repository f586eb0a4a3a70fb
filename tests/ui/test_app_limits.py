"""The app with no network, with a slow one, with awkward text, and when it is killed."""

import re
import shutil
import sys
import threading
from dataclasses import replace

import pytest
from browsing import (
    app,
    concepts,
    enter,
    finish_jobs,
    open_tab,
    press,
    search,
    slide_to,
    upload,
    visit,
    visiting,
)
from helpers import free_port
from hub_server import hub_server
from playwright.sync_api import expect

from hybridcbm import HybridCBMError
from hybridcbm.explain.examples import example_path
from hybridcbm.store import checkpoint
from hybridcbm.ui.jobs import Cancelled, Job, JobQueue

DIES_WHILE_SAVING = """
import os, sys
from hybridcbm.cli import main
from hybridcbm.store import formats
commit = formats.commit
def fatal(partial, path):
    if path.name == "hybridcbm.json" and b'"ratio":1.0' in partial.read_bytes():
        os._exit(9)
    commit(partial, path)
formats.commit = fatal
main(["app", *sys.argv[1:]])
"""


def test_offline_and_in_public_all_but_uploads_and_paths_work(browser, trained, tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HYBRIDCBM_PUBLIC": "1"}
    with app("--model", "cifar10", env=env) as address, visiting(browser, address) as page:
        expect(page.locator("#notice")).to_contain_text("could not be downloaded")
        expect(page.locator("footer")).to_contain_text(re.compile("400 MB.*24 hours"))
        open_tab(page, "Retrain")
        slide_to(page, 1)
        expect(page.locator("#model")).to_contain_text("100 dynamic")
        press(page, "Check names")
        expect(page.locator("main .error")).to_contain_text("checking needs the encoder")
        press(page, "Ground in the names")
        expect(page.locator("#model")).to_contain_text("each exactly its name")
        open_tab(page, "Models")
        enter(page.locator("#source"), str(trained))
        expect(page.locator("#about .error")).to_contain_text("give a Hub id")
        page.locator("[data-key='offered:cifar100'][data-do]").click()
        open_tab(page, "Explain")
        page.locator("button.concept").first.click()
        expect(page.locator("#where")).to_contain_text("needs the encoder")
        upload(page, example_path("cup"))
        expect(page.locator("#verdict .error")).to_contain_text("siglip")
        expect(page.locator(".verdict")).to_have_count(0)


def test_users_text_stays_text_and_a_broken_upload_is_named(browser, trained, photos, tmp_path):
    markup = '<img src=x onerror=alert(1)> [a](b) ${1+1} {{x}} "'
    model, folder = checkpoint.load(trained), shutil.copytree(trained, tmp_path / "model")
    entries = tuple(replace(c, text=markup, other_names=(markup,)) for c in model.bank.entries)
    data = replace(model.data, class_names=(markup, "b", "c"))
    checkpoint.save(replace(model, bank=replace(model.bank, entries=entries), data=data), folder)
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    with app("--model", folder) as address, visiting(browser, address) as page:

        def has_no_markup():
            return page.locator("img[src=x], a[href=b]").count() == 0

        upload(page, tmp_path / "broken.png")
        expect(page.locator("#picture .error")).to_contain_text("read the picture broken.png")
        upload(page, photos / "test" / "001.Red_Disc" / "0.png")
        expect(page.locator(".verdict")).to_have_text(markup)
        concepts(page, "dynamic").first.click()
        expect(page.locator("#where figure")).to_have_count(6)
        assert has_no_markup()
        search(page, "").first.click()
        enter(page.locator("#add"), markup)
        expect(page.locator("#edits .error")).to_contain_text(markup)
        assert has_no_markup()
        open_tab(page, "Train your own")
        enter(page.locator(".title").first, markup)
        for title in ("Mistakes", "Classifier", "Retrain", "Models", "Train your own"):
            open_tab(page, title)
            assert has_no_markup()
        open_tab(page, "Retrain")
        slide_to(page, 1)
        expect(page.locator("#result")).to_contain_text(f"still {markup}")


def test_work_outlasts_a_kill_during_a_save(browser, trained, photos, tmp_path):
    flags, port = ["--model", trained, "--workspace", tmp_path], free_port()
    with browser.new_context() as context:
        with app(*flags, port=port, command=[sys.executable, "-c", DIES_WHILE_SAVING]) as address:
            page = visit(context, address)
            upload(page, photos / "test" / "003.Blue_Disc" / "0.png")
            open_tab(page, "Train your own")
            page.locator("#zip").set_input_files(shutil.make_archive(tmp_path / "a", "zip", photos))
            finish_jobs(page)
            search(page, "")
            press(page, "Delete")
            header = page.locator("#model").inner_text()
            open_tab(page, "Retrain")
            slide_to(page, 1)
            expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        assert len(list(tmp_path.glob("models/*"))) == 3
        with app(*flags, port=port):
            expect(page.locator("#result .error")).to_contain_text("Retraining was cut off")
            assert page.locator("#model").inner_text() == header
            assert len(list(tmp_path.glob("models/*"))) == 2
            open_tab(page, "Train your own")
            page.get_by_role("button", name="Train", exact=True).dblclick()
            expect(page.locator("#trained")).to_contain_text("9 right of 9")
            fresh = visit(browser.new_context(), address)
            expect(fresh.locator(".verdict")).to_have_text("Blue Disc")
            open_tab(fresh, "Models")
            expect(fresh.locator("#own li")).to_have_count(2)


def test_a_first_start_with_a_slow_download_and_a_hub_id(
    browser, trained, tiny_encoder, photos, tmp_path
):
    model = checkpoint.load(trained)
    data = replace(model.data, space=replace(model.data.space, encoder="lab/encoder"))
    checkpoint.save(replace(model, data=data), tmp_path / "model")
    with hub_server() as hub:
        hub.add("lab/encoder", tiny_encoder)
        hub.add("lab/discs", tmp_path / "model")
        hub.gate.clear()
        env = hub.environment(tmp_path / "home")
        with app("--model", tmp_path / "model", env=env) as at, visiting(browser, at) as page:
            upload(page, photos / "test" / "003.Blue_Disc" / "0.png")
            expect(page.locator("#notice")).to_contain_text("Loading lab/encoder")
            expect(page.locator("#verdict")).to_contain_text("once the encoder has loaded")
            open_tab(page, "Classifier")
            open_tab(page, "Explain")
            hub.gate.set()
            expect(page.locator(".verdict")).to_have_text("Blue Disc")
            open_tab(page, "Models")
            enter(page.locator("#source"), "lab/nothing")
            expect(page.locator("#about .error")).to_contain_text("lab/nothing")
            enter(page.locator("#source"), "lab/discs")
            expect(page.locator("#model")).to_contain_text("Model lab/discs:")


def test_a_full_lane_refuses_and_a_cancelled_job_leaves_it():
    lane, is_waiting, outcomes = JobQueue(1, "busy"), threading.Event(), []
    second = Job()
    second.show = lambda *_: is_waiting.set()

    def wait():
        with pytest.raises(Cancelled), lane.turn(second):
            outcomes.append("ran")
        outcomes.append("left")

    with lane.turn(Job()):
        (thread := threading.Thread(target=wait)).start()
        is_waiting.wait()
        with pytest.raises(HybridCBMError, match="busy"), lane.turn(Job()):
            pass
        second.cancelled.set()
        thread.join()
    assert (outcomes, lane.is_free) == (["left"], True)
