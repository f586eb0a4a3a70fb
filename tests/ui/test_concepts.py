"""Concepts and the slider, in Chromium, with several tabs too. Each test is a new visitor."""

import re

import pytest
from browsing import (
    as_a_new_visitor,
    button,
    choose,
    download,
    downloaded_model,
    enter,
    go_to,
    held,
    open_concept,
    press,
    project_name,
    refused,
    reload,
    said,
    screenshot,
    settled,
    slide_to,
    unfold,
    visit,
    visiting,
)
from playwright.sync_api import expect

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.store.checkpoint import load_model

pytestmark = pytest.mark.slow


@pytest.fixture
def page(tab, address):
    with as_a_new_visitor(tab, address, "concepts") as opened:
        yield opened


def delete(page, text=""):
    name = open_concept(page, text)
    press(page, "Delete")
    said(page, f"Deleted “{name}”")
    return name


def test_edits_are_one_history_that_outlasts_a_retrain(page, browser, address, tmp_path):
    expect(page.locator(".concept-cards li").first.locator("img")).to_have_count(4)
    open_concept(page, "dynamic")
    enter(page.locator("#rename"), "my own name")
    said(page, "No prediction has changed")
    expect(project_name(page)).to_have_text(re.compile("^my "))
    gone = delete(page, "static")
    choose(page, "#owner", "red")
    enter(page.locator("#phrase"), "red lid")
    said(page, "Added “red lid”")
    expect(page.locator("#phrase")).to_have_value("")
    unfold(page, "What became of your phrases")
    expect(page.locator("#own_phrases")).to_contain_text("red: 'red lid' is")
    page.locator("#search").fill("lid, own na")
    expect(page.locator(".concept-cards .text")).to_have_count(2)
    press(page, "Delete all 2 matches")
    said(page, "Deleted 2 concepts")
    press(page, "Undo")
    said(page, "Added “red lid”")

    unfold(page, "Training settings")
    press(page, "Retrain")
    refused(page, "has these settings already")
    screenshot(page, "concepts")
    press(page, "Refit the weights")
    said(page, "Refitted")
    press(page, "Check the names")
    refused(page, "checking needs a translator")
    go_to(page, "explain")
    slide_to(page, 0.8)
    said(page, "Retrained at ratio 0.8")
    texts = downloaded_model(page, tmp_path).bank.texts
    assert {"my own name", "red lid"} <= set(texts) and gone not in texts
    with visiting(browser, address, "concepts") as other:
        expect(other.locator("#concept_list")).to_contain_text(gone)
        expect(other.locator("#concept_list")).not_to_contain_text("my own name")
        other.goto(page.url.replace("place=explain", "place=check"))
        expect(other.locator("#accuracy")).to_be_visible()
        other.wait_for_timeout(1500)  # Gradio reports the tab that it was sent to as a click.
        refused(other, "That project has been deleted")
        go_to(other, "explain")
        expect(other.locator("#message .error")).to_have_count(0)


def test_a_concept_is_taught_by_ticks_and_a_box(page, tmp_path):
    page.locator("#phrase").fill("a reddish square")
    press(page, "Teach it from pictures")
    pictures = page.locator("#lesson .tick")
    expect(pictures).to_have_count(18)
    for at in range(2, 18, 3):  # The classes take turns, and red is the last.
        pictures.nth(at).click()
    ticked = page.locator("#lesson .tick input:checked")
    press(page, "Next")
    expect(pictures).to_have_count(12)
    press(page, "Done")
    press(page, "Go on teaching “a reddish square”")
    reload(page)
    expect(ticked).to_have_count(6)
    frame = page.locator("#lesson .frame")
    start, end = (
        {"x": at, "y": at} for at in (frame.bounding_box()["width"] * n for n in (0.1, 0.8))
    )
    frame.drag_to(frame, source_position=start, target_position=end)
    expect(page.locator("#learnt input")).to_have_value("10, 10, 80, 80")
    screenshot(page, "lesson")
    press(page, "Learn from these")
    said(page, "6 with it and 12 without")
    expect(page.locator("#learnt")).to_contain_text("cannot be told from the class")
    expect(page.locator("#lesson")).to_contain_text("whose answers would help most")
    expect(pictures.first.locator("input")).not_to_be_checked()
    expect(pictures.filter(has_text="answered before")).to_have_count(6)
    press(page, "Learn from these")
    said(page, "6 with it and 24 without")
    press(page, "Done")
    expect(page.locator("#detail")).to_contain_text("from pictures")

    press(page, "Correct it")  # Every picture has an answer by now.
    for name, count in (("Next", 12), ("Previous", 18), ("Next", 12)):
        press(page.locator("#lesson"), name)
        expect(pictures.filter(has_text="answered before")).to_have_count(count)
    press(page, "Done")
    (lesson,) = downloaded_model(page, tmp_path).decisions.lessons
    assert (lesson.text, dict(lesson.answers)) == ("a reddish square", {})  # They stay home.


def test_the_ratio_retrains_when_asked_and_only_then(page, monkeypatch):
    go_to(page, "explain")
    box = page.locator("#ratio input[type=number]")
    box.click()
    box.blur()
    page.locator(".reason").first.click()
    expect(page.locator(".opened")).to_be_visible()
    expect(page.locator("#undo")).to_be_disabled()
    enter(box, "0.8")
    said(page, "Retrained at ratio 0.8")
    page.locator("#ratio input[type=range]").press("ArrowLeft")
    said(page, "Retrained at ratio 0.7")
    enter(box, "7")
    refused(page, "from 0 to 1")
    expect(box).to_have_value("0.7")

    with held(monkeypatch, Pipeline, "retrain"):
        slide_to(page, 0.1)
        press(page, "Cancel")
        said(page, "Retraining was cancelled")
    expect(box).to_have_value("0.7")
    press(page, "Undo")
    said(page, "Retrained at ratio 0.8")


def test_an_edit_and_the_slider_during_a_sweep_both_count(page, monkeypatch, tmp_path):
    delete(page, "dynamic")  # No other visitor shares this one's fits now.
    unfold(page, "The ratio sweep")
    with held(monkeypatch, Pipeline, "retrain"):
        press(page, "Sweep the ratio")
        expect(button(page, "Cancel")).to_be_visible()
        open_concept(page, "dynamic")
        enter(page.locator("#rename"), "my own name")
        expect(page.locator("#detail h2")).to_have_text("my own name")
        gone = open_concept(page, "static")
        press(page, "Delete")
        expect(page.locator("#detail")).to_be_hidden()
        go_to(page, "explain")
        slide_to(page, 0.7)
        settled(page)
    said(page, re.compile("Retrained at ratio 0.7|The sweep tried 6 ratios"))
    expect(page.locator("#ratio input[type=number]")).to_have_value("0.7")
    go_to(page, "concepts")
    expect(page.locator("#sweep")).to_contain_text("from before your latest changes")
    expect(page.locator("#sweep circle")).to_have_count(6)
    screenshot(page, "sweep")
    press(page, "Retrain at 0.2")
    said(page, "Retrained at ratio 0.2")
    assert gone not in downloaded_model(page, tmp_path).bank.texts

    press(page, "Projects")
    page.locator("#history").get_by_text("ratio 0.7").last.click()
    expect(page.locator("#step")).to_contain_text("ratio 0.7")
    assert load_model(download(page, "Download its model", tmp_path / "a.zip")).config.ratio == 0.7
    press(page, "Restore")
    said(page, "Restored: Retrained at ratio 0.7")


def test_a_stale_tab_changes_only_what_it_shows(page, address):
    first = delete(page, "static")
    other = visit(page.context, address, "concepts")
    expect(project_name(other)).to_have_text(project_name(page).inner_text())
    second = delete(other, "dynamic")
    said(page, f"Deleted “{second}”")
    press(page, "Undo")
    said(other, f"Deleted “{first}”")

    choose(other, "#project", "cifar10 (ready-made)")
    said(other, "cifar10 has 10 classes")
    third = delete(page, "dynamic")
    other.reload()
    said(other, "cifar10 has 10 classes")
    expect(other.locator("#undo")).to_be_disabled()
    page.reload()
    said(page, f"Deleted “{third}”")


def test_three_tabs_that_each_retrain_all_finish(page, address):
    tabs = [visit(page.context, address, "explain") for _ in "123"]
    for tab, ratio in zip(tabs, (0.1, 0.3, 0.9), strict=True):
        slide_to(tab, ratio)
    for tab, ratio in zip(tabs, (0.1, 0.3, 0.9), strict=True):
        said(tab, f"Retrained at ratio {ratio}")


def test_a_reload_loses_nothing_and_a_cut_promises_nothing(page):
    first = delete(page, "static")
    page.locator("#phrase").fill("half typed")
    reload(page)
    said(page, f"Deleted “{first}”")
    expect(page.locator("#phrase")).to_have_value("half typed")

    second = open_concept(page, "dynamic")
    page.context.set_offline(True)
    press(page, "Delete")
    expect(page.locator("body")).to_have_attribute(
        "data-offline", re.compile("Nothing .* is saved")
    )
    screenshot(page, "offline")
    page.context.set_offline(False)
    expect(page.locator("body")).not_to_have_attribute("data-offline", re.compile("."))
    said(page, f"Deleted “{first}”")
    assert open_concept(page, "dynamic") == second

    def lose_the_answer_to_delete(route):
        if "delete_concepts" in route.request.post_data:
            route.fetch()
            route.abort()
        else:
            route.continue_()

    page.route("**/component_server/", lose_the_answer_to_delete)
    press(page, "Delete")
    said(page, f"Deleted “{second}”")
    press(page, "Undo")
    said(page, f"Deleted “{first}”")
