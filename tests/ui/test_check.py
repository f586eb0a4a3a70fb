"""Check, in Chromium: mistakes, the audit, repairs and downloads. Each test is a new visitor."""

import re
import zipfile

import pytest
from browsing import (
    TIMEOUT,
    as_a_new_visitor,
    card,
    choose,
    counts,
    download,
    downloaded_model,
    enter,
    go_to,
    held,
    new_project,
    pick,
    press,
    refused,
    said,
    screenshot,
    train,
    unfold,
    zipped,
)
from helpers import COLOURS, save_textured
from playwright.sync_api import expect

from hybridcbm.ui.actions import downloads

pytestmark = pytest.mark.slow


@pytest.fixture
def page(tab, address):
    with as_a_new_visitor(tab, address, "check") as opened:
        yield opened


def test_a_repair_and_a_label_outlast_train_and_reach_the_report(page, tmp_path):
    photos = save_textured(tmp_path / "photos", COLOURS, 12, seed=6)
    (photos / "red" / "6-0.png").rename(photos / "blue" / "astray.png")
    new_project(page, zipped(photos, tmp_path / "upload"))
    train(page)
    go_to(page, "check")
    page.locator("#wrong").get_by_text("blue, taken for red").click()
    expect(page.locator("#answer")).to_contain_text("Its label is blue, and it was taken for red")
    expect(page.locator("#picture img").first).to_be_visible()

    go_to(page, "check")
    enter(page.locator("#suspicions input"), "a ruler")
    said(page, "The audit is done")
    expect(page.locator("#findings")).to_contain_text("a ruler")
    screenshot(page, "audit")
    press(page.locator(".mislabelled li", has_text="astray.png"), "Accept the label")
    said(page, "Accepted 1 label")
    expect(page.locator("#message")).not_to_contain_text("behind")
    unfold(page, "Ignore a part of every picture")
    page.locator("#region input").fill("0, 0, 20, 20")
    press(page, "Ignore this region")
    said(page, "Repaired")
    expect(page.locator("#findings")).to_contain_text("from before the repair")
    report = download(page, "Download the report", tmp_path / "report.html").read_text()
    assert re.search(r"step \d+: Repaired", report) and "No label is in doubt" in report
    assert "/visitors/" not in report and str(tmp_path.parent) not in report

    go_to(page, "pictures")
    expect(counts(page)).to_have_text(["12 pictures"] * 3)
    press(page, "Add a class")
    said(page, "Added a class")
    yellow = save_textured(tmp_path / "more", {"yellow": (230, 220, 20)}, 3) / "yellow"
    pick(card(page, 3), "Add pictures", sorted(yellow.iterdir()))
    said(page, "Added 3 pictures")
    train(page)
    model = downloaded_model(page, tmp_path)
    assert len(model.decisions.repairs) == 1
    assert sorted(model.data.pictures.labels.tolist()) == [0] * 12 + [1] * 12 + [2] * 12 + [3] * 3
    expect(page.locator("#findings li")).to_have_count(0)

    go_to(page, "pictures")
    press(card(page, 3), "Open")
    press(page, "Remove class")
    said(page, "Removed the class")
    press(page, "Undo")
    said(page, "Trained on 39 pictures")
    assert len(downloaded_model(page, tmp_path).decisions.repairs) == 1


def test_a_result_is_shown_only_beside_its_own_model(page):
    press(page, "Run the audit")
    said(page, "The audit is done")
    expect(page.locator("#findings")).to_contain_text("Checked, and clean")
    unfold(page, "Mark unsure answers for review")
    enter(page.locator("#needed input"), "80")
    said(page, "Marked answers for 80% accuracy")
    expect(page.locator("#accuracy")).to_contain_text("Marked for a person to review")
    expect(page.locator("#findings")).not_to_contain_text("Checked")
    enter(page.locator("#needed input"), "180")
    refused(page, "from 0 to 100")
    expect(page.locator("#needed input")).to_have_value("80")
    press(page, "Undo")
    expect(page.locator("#findings")).to_contain_text("Checked, and clean")
    choose(page, "#project", "cifar10 (ready-made)")
    said(page, "cifar10 has 10 classes")
    assert not re.search("audit is done|Checked, and clean", page.locator("body").inner_text())


def test_an_export_shows_progress_and_blocks_nothing(page, monkeypatch, tmp_path):
    with (
        page.expect_download(timeout=3 * TIMEOUT) as started,
        held(monkeypatch, downloads, "export"),
    ):
        press(page, "Export")
        expect(page.locator("#message [data-testid=status-tracker]")).to_contain_text("Exporting")
        go_to(page, "explain")
        page.locator(".reason").first.click()
        expect(page.locator(".opened")).to_be_visible()
    names = {name.partition("/")[2] for name in zipfile.ZipFile(started.value.path()).namelist()}
    assert {"model.json", "model.onnx", "predict.py"} <= names
    assert not any(name.endswith(".jpg") for name in names)


def test_a_download_holds_no_path_and_opens_as_a_project(page, tmp_path):
    path = download(page, "Download the model", tmp_path / "mine.zip")
    with zipfile.ZipFile(path) as archive:
        assert not any(str(tmp_path.parent).encode() in archive.read(n) for n in archive.namelist())
    press(page, "Projects")
    enter(page.locator("#source input"), str(tmp_path))
    refused(page, "give a Hub id")
    pick(page, "Open a downloaded model", path)
    expect(page.locator("#project input")).to_have_value("mine")
    press(page, "Projects")
    press(page, "Delete…")
    press(page, "Delete it and its history for good")
    expect(page.locator("#project input")).to_have_value(re.compile("ready-made"))
