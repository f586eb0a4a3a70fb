"""Every tab of the app, in Chromium, with the real encoder."""

import re
import shutil

import numpy as np
import pytest
from browsing import (
    app,
    choose_model,
    concepts,
    open_tab,
    pick,
    press,
    screenshot,
    slide_to,
    upload,
    visit,
    visiting,
)
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from helpers import COLOURS, shape_picture
from PIL import Image
from playwright.sync_api import expect

from hybridcbm import HybridCBM
from hybridcbm.explain.examples import example_path


@pytest.fixture(scope="module")
def address():
    with app() as found:
        yield found


@pytest.fixture
def page(browser, address):
    with visiting(browser, address) as opened:
        expect(opened.locator(".verdict")).to_have_text("lion")
        yield opened


def logit(page):
    *terms, total = map(float, page.locator(".sum b").all_inner_texts())
    assert sum(terms) == pytest.approx(total, abs=0.03)
    return total


def test_explain_contrast_locate_and_suppose(page, tmp_path):
    photo = Image.open(example_path("cup")).resize((4000, 3000))
    noise = np.random.default_rng(0).integers(-9, 9, (3000, 4000, 3), np.int16)
    Image.fromarray((photo + noise).clip(0, 255).astype(np.uint8)).save(
        tmp_path / "p.jpg", quality=100, subsampling=0
    )
    assert (tmp_path / "p.jpg").stat().st_size > 12e6
    upload(page, tmp_path / "p.jpg")
    expect(page.locator(".verdict")).to_have_text("cup")
    before, first = logit(page), page.locator("#explanation .dynamic button.concept").first
    evidence = float(first.locator(".value").inner_text())
    first.click()
    expect(page.locator("#where img.heat")).to_be_visible()
    screenshot(page, "explain")
    press(page, "Switch it off")
    expect(page.locator("#verdict")).to_contain_text("What if")
    assert logit(page) == pytest.approx(before - evidence, abs=0.02)
    slide_to(page, 1, "#score")
    expect(page.locator("#explanation .chosen .value")).not_to_have_text("+0.00")
    assert logit(page) > before
    press(page, "Reset all")
    expect(page.locator(".sum")).to_contain_text(f"{before:+.2f}")
    pick(page, "#why", "bowl")
    expect(page.locator(".sum")).to_contain_text("the logit of bowl")
    other = logit(page)
    pick(page, "#versus", "cup")
    expect(page.locator(".sum")).to_contain_text("the lead of bowl over cup")
    assert logit(page) == pytest.approx(other - before, abs=0.02)

    photo.resize((400, 300)).save(tmp_path / "cup.heic")
    upload(page, tmp_path / "cup.heic")
    expect(page.locator(".verdict")).to_have_text("cup")
    expect(page.locator("#picture img")).to_have_js_property("naturalWidth", 400)


def test_edit_refit_and_undo_change_no_other_visitor(page, browser, address):
    before, name = logit(page), concepts(page, "dynamic").first.inner_text()
    open_tab(page, "Concepts", "#concepts td")
    page.locator("#search input").fill(f"lion {name}")
    expect(page.locator("#concepts .link").first).to_have_text(name)
    press(page, name)
    expect(page.locator("#detail .name").first).to_have_text("lion")
    page.locator("#rename input").fill("a great tawny cat")
    press(page, "Rename")
    expect(page.locator("#detail")).to_contain_text(re.compile(r"tawny cat.*renamed"))
    open_tab(page, "Explain")
    expect(concepts(page, "dynamic").first).to_have_text("a great tawny cat")
    assert logit(page) == before

    open_tab(page, "Concepts")
    page.locator("#search input").fill("great tawny, dry savanna")
    expect(page.locator("#concepts .link").first).to_have_text("a great tawny cat")
    press(page, "Delete")
    expect(page.locator("#edits")).to_contain_text("Deleted")
    pick(page, "#owner", "lion")
    page.locator("#add input").fill("king of the dry savanna")
    press(page, "Add")
    expect(page.locator("#concepts tbody tr").first).to_contain_text(re.compile("king.*unused"))
    press(page, "Refit")
    expect(page.locator("#edits")).to_contain_text(re.compile("Refitted.*no measurable change"))
    expect(page.locator("#concepts tbody tr").first).to_contain_text(re.compile(r"king.*lion.*\+"))
    screenshot(page, "concepts")
    with visiting(browser, address) as other:
        expect(concepts(other, "dynamic").first).to_have_text(name)
    press(page, "Undo")
    expect(page.locator("#concepts tbody tr").first).to_contain_text(re.compile("king.*unused"))
    press(page, "Undo")
    expect(page.locator("#concepts")).not_to_contain_text("king")
    press(page, "Undo")
    expect(page.locator("#concepts")).to_contain_text("a great tawny cat")
    press(page, "Delete all 2")
    expect(page.locator("#concepts")).to_have_text(re.compile(r"^\s*0 of \d+ concepts match"))


def test_the_classifiers_maps_can_be_read(page):
    open_tab(page, "Classifier", "#matrix img")
    expect(page.locator("#class input")).to_have_value("lion")
    expect(page.locator("#mistakes")).to_contain_text(re.compile(r"% of 12.*Taken for"))
    for view in ("Concepts by classes", "Concepts by concepts", "Classes by classes"):
        page.locator("#view").get_by_text(view).click()
        expect(page.locator("#matrix img")).to_have_attribute("alt", view)
        screenshot(page, view)
    expect(page.locator("#weights tbody tr").first).to_contain_text("lion+1.00")
    page.locator("#matrix img").hover(position={"x": 2, "y": 2})
    expect(page.locator(".readout")).to_have_text("1.00: apple and apple")


def test_retrain_sweep_restore_download_and_cancel(page, tmp_path):
    choose_model(page, "cifar10")
    open_tab(page, "Retrain", "#plot:has(#probe)")
    slide_to(page, 0.8)
    result, points = page.locator("#result"), page.locator("#plot [id^=run-]")
    expect(result).to_contain_text(re.compile(r"Entered its explanation.*Left it.*95% interval"))
    expect(page.locator("#model")).to_contain_text(" 80 dynamic")
    press(page, "Sweep the ratio")
    expect(result).to_contain_text("The sweep is in the plot")
    expect(points).to_have_count(7)
    screenshot(page, "retrain")
    page.locator('#runs [data-action=restore][data-value="3"]').click()
    expect(page.locator("#model")).to_contain_text(" 0 dynamic")
    page.locator('#runs [data-action=download][data-value="2"]').click()
    with page.expect_download() as download:
        page.locator("#run-file a").click()
    download.value.save_as(tmp_path / "run.zip")
    assert HybridCBM.from_pretrained(tmp_path / "run.zip").config.ratio == 0.8
    press(page, "Check names")
    expect(page.locator("#plot #fidelity").first).to_be_attached()
    press(page, "Cancel")
    expect(result).to_contain_text("Cancelled")


def test_three_tabs_of_one_browser_all_finish_retraining(page, address):
    pages = {0.2: page, 0.7: visit(page.context, address), 1: visit(page.context, address)}
    for each in pages.values():
        open_tab(each, "Retrain", "#plot [id^=run-]")
    for ratio, each in pages.items():
        slide_to(each, ratio)
    for ratio, each in pages.items():
        expect(each.locator("#model")).to_contain_text(f" {1000 * ratio:.0f} dynamic")


def test_train_your_own_from_a_zip_and_from_names(page, tmp_path):
    rng = np.random.default_rng(0)
    for code, colour in zip("ABC", COLOURS.values(), strict=True):
        (folder := tmp_path / "shop" / code).mkdir(parents=True)
        for number in range(5):
            shape_picture(colour, "circle", rng, 96).save(folder / f"{number}.png")
    (folder / "empty.jpg").touch()
    open_tab(page, "Train your own")
    page.locator("#names textarea").fill("lion\ntiger")
    press(page, "Train")
    expect(page.locator("#model")).to_contain_text(re.compile("2 classes.*untested"))

    archive = shutil.make_archive(tmp_path / "discs", "zip", tmp_path, "shop")
    page.locator("#zip input[type=file]").set_input_files(archive)
    expect(page.locator("#survey")).to_contain_text("15 pictures in 3 classes. Training will take")
    expect(page.locator("#survey li")).to_have_text(
        re.compile("^discs.zip/shop/C/empty.jpg: it is empty")
    )
    page.locator("#names textarea").fill("red disc\ngreen disc\nblue disc")
    press(page, "Propose phrases")
    phrases = page.locator("#phrases textarea")
    expect(phrases).to_have_value(re.compile("^red disc: .*red"))
    phrases.fill("red disc: a stop light\n" + phrases.input_value().split("\n", 1)[1])
    press(page, "Train")
    expect(page.locator("#trained")).to_contain_text("100% right on 3 test pictures")
    screenshot(page, "own")
    with page.expect_download() as download:
        page.locator("#own-file a").click()
    download.value.save_as(tmp_path / "mine.zip")
    assert "a stop light" in HybridCBM.from_pretrained(tmp_path / "mine.zip").concepts.texts
    open_tab(page, "Explain")
    expect(page.locator("#verdict")).to_contain_text("Out of scope")
    upload(page, folder / "0.png")
    expect(page.locator(".verdict")).to_have_text("blue disc")
    open_tab(page, "Concepts")
    press(page, "a stop light")
    expect(page.locator("#detail figcaption").first).to_have_text("red disc")


def test_the_api_routes_take_what_the_page_takes(address):
    client, other = (Client(address, verbose=False) for _ in "12")
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == {"/explain", "/retrain"}
    assert client.predict(ratio=0, nec=5, api_name="/retrain")["dynamic"] == 0
    picture = handle_file(example_path("rocket"))
    mine, theirs = (each.predict(picture, api_name="/explain") for each in (client, other))
    assert (mine["class_name"], mine["dynamic"], len(theirs["dynamic"]) > 0) == ("rocket", [], True)
    for settings in ({"ratio": 2}, {"ratio": 0, "per_class": 10**6}, {"ratio": 0, "nec": 1.5}):
        with pytest.raises(AppError, match="must be"):
            client.predict(**settings, api_name="/retrain")
    with pytest.raises(AppError, match="not fetched"):
        client.predict(handle_file(f"{address}/favicon.ico"), api_name="/explain")
