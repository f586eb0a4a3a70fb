"""Check, in Chromium: mistakes, the audit, repairs and downloads. Each test is a new visitor."""

import re
import zipfile

import pytest
from browsing import (
    TIMEOUT,
    as_a_new_visitor,
    button,
    card,
    choose,
    counts,
    download,
    downloaded_model,
    enter,
    go_to,
    held,
    new_project,
    open_concept,
    pick,
    press,
    project_name,
    refused,
    reload,
    said,
    screenshot,
    slide_to,
    train,
    unfold,
    visiting,
    zipped,
)
from helpers import COLOURS, save_textured
from playwright.sync_api import expect

from hybridcbm.ui.places import check, downloads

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
    expect(page.locator("#photo_frame img").first).to_be_visible()

    go_to(page, "check")
    enter(page.locator("#suspicions"), "a ruler")
    said(page, "The audit is done")
    expect(page.locator("#findings")).to_contain_text("a ruler")
    expect(button(page, "Keep it as blue")).to_be_visible()
    screenshot(page, "audit")
    press(page.locator(".mislabelled li", has_text="astray.png"), "Relabel it as red")
    said(page, "Relabelled 1 picture")
    expect(page.locator("#status")).not_to_contain_text("behind")
    unfold(page, "Ignore a part of every picture")
    for count, box in enumerate(("0, 0, 20, 20", "80, 80, 100, 100"), 1):
        page.locator("#region input").fill(box)
        press(page, "Ignore this region")
        said(page, f"ignored from now on: {count}")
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
    assert len(model.decisions.repairs) == 2
    assert sorted(model.data.pictures.labels.tolist()) == [0] * 12 + [1] * 12 + [2] * 12 + [3] * 3
    expect(page.locator("#findings li")).to_have_count(0)

    go_to(page, "pictures")
    press(card(page, 3), "Open")
    press(page, "Remove class")
    said(page, "Removed the class")
    press(page, "Undo")
    said(page, "Trained on 39 pictures")
    assert len(downloaded_model(page, tmp_path).decisions.repairs) == 2


def rename_a_concept(page):
    go_to(page, "concepts")
    open_concept(page, "dynamic")
    enter(page.locator("#rename"), "my own name")
    expect(page.locator("#detail h2")).to_have_text("my own name")


def test_findings_stand_until_the_answers_change(page, monkeypatch):
    with held(monkeypatch, check, "audit"):
        press(page, "Run the audit")
        rename_a_concept(page)
    said(page, "The audit is done")
    go_to(page, "check")
    expect(page.locator("#findings")).to_contain_text("Checked, and clean")
    unfold(page, "Mark unsure answers for review")
    enter(page.locator("#needed"), "80")
    said(page, "Marked answers for 80% accuracy")
    expect(page.locator("#accuracy")).to_contain_text("Marked for a person to review")
    expect(page.locator("#findings")).to_contain_text("Checked, and clean")
    enter(page.locator("#needed"), "180")
    refused(page, "from 0 to 100")
    expect(page.locator("#needed")).to_have_value("80")
    go_to(page, "explain")
    slide_to(page, 1)
    said(page, "Retrained")
    go_to(page, "check")
    expect(page.locator("#findings")).to_have_text(re.compile("^\\s*The last audit was of a model"))
    press(page, "Undo")
    expect(page.locator("#findings")).to_contain_text("Checked, and clean")
    choose(page, "#project", "cifar10 (ready-made)")
    said(page, "cifar10 has 10 classes")
    assert not re.search("audit is done|Checked, and clean", page.locator("body").inner_text())


def test_an_export_shows_progress_and_outlasts_a_rename_and_a_reload(page, monkeypatch, tmp_path):
    with (
        page.expect_download(timeout=3 * TIMEOUT) as started,
        held(monkeypatch, downloads, "export"),
    ):
        press(page, "Export")
        expect(page.locator("#message [data-testid=status-tracker]")).to_contain_text("Exporting")
        rename_a_concept(page)
        reload(page)
        expect(page.locator("#message [data-testid=status-tracker]")).to_contain_text("Exporting")
    said(page, ".onnx.zip is ready")
    names = {name.partition("/")[2] for name in zipfile.ZipFile(started.value.path()).namelist()}
    assert {"model.json", "model.onnx", "predict.py"} <= names
    assert not any(name.endswith(".jpg") for name in names)


def test_a_download_holds_no_path_and_opens_as_a_project(page, browser, address, tmp_path):
    path = download(page, "Download the model", tmp_path / "mine.zip")
    with zipfile.ZipFile(path) as archive:
        assert not any(str(tmp_path.parent).encode() in archive.read(n) for n in archive.namelist())
    file = page.locator("#download [name=file]").input_value()
    with visiting(browser, address) as other:
        form = {"file": file, "key": other.evaluate("key")}
        assert other.request.post(f"{address}/download", form=form).body() == b""
        assert b"PK" not in other.request.get(f"{address}/download?file={file}").body()[:2]
    with page.expect_download():
        press(page, re.compile("^Save "))
    press(page, "Projects")
    enter(page.locator("#source"), str(tmp_path))
    refused(page, "give a Hub id")
    pick(page, "Open a downloaded model", path)
    expect(project_name(page)).to_have_text("mine")
