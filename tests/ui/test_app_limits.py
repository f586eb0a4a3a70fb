"""The app with no network, in public, and with awkward text."""

import re
import shutil
import threading
from dataclasses import replace

import pytest
from browsing import app, concepts, open_tab, press, slide_to, upload, visiting
from playwright.sync_api import expect

from hybridcbm import HybridCBMError
from hybridcbm.explain.examples import example_path
from hybridcbm.store import checkpoint
from hybridcbm.ui.jobs import Cancelled, Job, JobQueue
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.server import Server


def test_offline_and_in_public_all_but_uploads_and_paths_work(browser, trained, tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HYBRIDCBM_PUBLIC": "1"}
    with app("--model", "cifar10", env=env) as address, visiting(browser, address) as page:
        expect(page.locator("#notice")).to_contain_text("could not be downloaded")
        page.locator("#examples img").nth(0).click()
        expect(page.locator("#explanation button.concept").first).to_be_visible()
        open_tab(page, "Classifier", "#weights .concept")
        open_tab(page, "Retrain", "#plot [id^=run-]")
        slide_to(page, 1)
        expect(page.locator("#model")).to_contain_text("100 dynamic")
        press(page, "Check names")
        expect(page.locator("#result")).to_contain_text("checking needs the encoder")
        press(page, "Ground in the names")
        expect(page.locator("#model")).to_contain_text("grounded")
        open_tab(page, "Models", "#about .model")
        page.locator("#source input").fill(str(trained))
        press(page, "Load")
        expect(page.locator(".toast-body")).to_contain_text("a listed model or a Hub id")
        open_tab(page, "Explain")
        upload(page, example_path("cup"))
        expect(page.locator(".toast-body", has_text="siglip")).to_be_visible()
        expect(page.locator(".verdict")).to_have_count(0)


def test_users_text_stays_text_and_a_broken_upload_is_named(browser, trained, photos, tmp_path):
    markup = '<img src=x onerror=alert(1)> [a](b) ${1+1} {{x}} "'
    model, folder = checkpoint.load(trained), shutil.copytree(trained, tmp_path / "model")
    entries = tuple(replace(c, text=markup, other_names=(markup,)) for c in model.bank.entries)
    data = replace(model.data, class_names=(markup, "b", "c"))
    checkpoint.save(replace(model, bank=replace(model.bank, entries=entries), data=data), folder)
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    with app("--model", folder) as address, visiting(browser, address) as page:
        upload(page, tmp_path / "broken.png")
        expect(page.locator(".toast-body")).to_contain_text("Cannot read the picture broken.png")
        upload(page, photos / "test" / "001.Red_Disc" / "0.png")
        expect(page.locator(".verdict")).to_have_text(markup)
        concepts(page, "dynamic").first.click()
        expect(page.locator("#where img.heat")).to_be_visible()
        expect(page.locator("#where .chip")).to_have_text(markup)
        open_tab(page, "Concepts")
        page.locator("#concepts .link").first.click()
        expect(page.locator("#detail figure")).to_have_count(9)
        page.locator("#add input").fill(markup)
        press(page, "Add")
        expect(page.locator(".toast-body", has_text="already")).to_contain_text(markup)
        open_tab(page, "Classifier")
        expect(page.locator("#matrix")).to_contain_text(markup)
        page.locator("#view").get_by_text("Concepts by classes").click()
        expect(page.locator("#weights th").nth(1)).to_have_text(markup)
        open_tab(page, "Retrain", "#plot [id^=run-]")
        slide_to(page, 1)
        expect(page.locator("#result")).to_contain_text(re.compile(f"still {re.escape(markup)}"))
        expect(page.locator("img[src=x], a[href=b]")).to_have_count(0)


def test_idle_visitors_expire_with_their_files(trained):
    server = Server([str(trained)], None, Quota(visitors=2))
    first = server.visits.of("first")
    first.ensure_first_run()
    job = first.begin("fit", Job())
    assert any(first.folder.iterdir())
    server.visits.of("second").seen -= 2 * server.quota.idle_seconds
    server.visits.of("third")
    assert [name in server.visits for name in ("first", "second", "third")] == [0, 0, 1]
    assert job.cancelled.is_set()
    assert not first.folder.exists()


def test_a_full_lane_refuses_and_a_cancelled_job_leaves_it():
    lane, is_waiting, outcomes = JobQueue(1, "busy"), threading.Event(), []
    second = Job(show=lambda *_: is_waiting.set())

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
