"""Every place on a phone, by keyboard alone, with awkward text, and by its address."""

import re
import shutil
from dataclasses import replace

import pytest
from browsing import (
    PUBLIC,
    as_a_new_visitor,
    button,
    card,
    enter,
    go_to,
    open_concept,
    press,
    refused,
    said,
    screenshot,
    serving,
    unfold,
    upload,
    visiting,
)
from playwright.sync_api import expect

from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model

pytestmark = pytest.mark.slow
PLACES = ("explain", "pictures", "concepts", "check")
LINES = """cell => {
  const range = new Range();
  range.selectNodeContents(cell);
  const line = parseFloat(getComputedStyle(cell).lineHeight);
  return Math.round(range.getBoundingClientRect().height / line);
}"""
MARKUP = '<img src=x onerror=alert(1)> [a](b) ${1+1} {{x}} "'


@pytest.fixture(scope="module")
def address(trained_with_regions, tmp_path_factory):
    """Its model's concepts, and its first class, are all called by `MARKUP`."""
    folder = shutil.copytree(trained_with_regions, tmp_path_factory.mktemp("odd") / "model")
    model = load_model(folder)
    entries = tuple(replace(c, text=MARKUP, other_names=(MARKUP,)) for c in model.bank.entries)
    data = replace(model.data, class_names=(MARKUP, "b", "c"))
    checkpoint.save(replace(model, bank=replace(model.bank, entries=entries), data=data), folder)
    with serving(folder, tmp_path_factory.mktemp("workspace"), **PUBLIC) as found:
        yield found


def tab_to(page, target, key="Tab"):
    """Press the key until the focus is on the target."""
    target.wait_for()
    for _ in range(80):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"The keyboard does not reach {target}.")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_the_header_is_small_and_nothing_is_off_the_screen(
    scheme, browser, address, photos
):
    with visiting(browser, address, width=390, has_touch=True, color_scheme=scheme) as page:
        expect(page.locator("body.dark")).to_have_count(int(scheme == "dark"))
        assert page.locator("#answer").bounding_box()["y"] < 0.2 * 900
        expect(page.locator(".verdict")).to_be_in_viewport()
        expect(page.locator("#photo_frame img")).to_be_in_viewport(ratio=1)
        for place in PLACES:
            go_to(page, place)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
        screenshot(page, "check")
        go_to(page, "concepts")
        page.locator(".concept-cards button").last.tap()
        expect(page.locator("#detail h2")).to_be_in_viewport()
        button(page, "Delete").tap()
        said(page, "Deleted")
        expect(page.locator("#message")).to_be_in_viewport()

        go_to(page, "explain")
        upload(page, *sorted(photos.glob("test/*Red*/*")))
        press(page, "Projects")
        unfold(page, "The arithmetic")
        for table in ("#batch_table", "#history", "#arithmetic"):
            expect(page.locator(f"{table} td").first).to_be_visible()
            for figure in page.locator(f"{table} .figure").all():
                assert figure.evaluate(LINES) <= 1
            assert page.locator(f"{table} td").first.evaluate(LINES) <= 6
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_by_keyboard_alone(tab, address):
    with as_a_new_visitor(tab, address) as page:
        tab_to(page, page.locator("#examples button:has(img)").nth(1))
        page.keyboard.press("Enter")
        expect(page.locator(".verdict")).to_have_text("b")
        tab_to(page, page.locator(".reason").first)
        page.keyboard.press("Enter")
        expect(page.locator(".reason[aria-expanded=true]")).to_be_focused()
        tab_to(page, button(page, "Not there"))
        page.keyboard.press("Space")
        expect(page.locator(".what-if")).to_be_visible()
        tab_to(page, page.locator("#of"))
        page.keyboard.press("Tab")
        expect(page.locator("#versus")).to_be_focused()
        expect(page.locator("select:open")).to_have_count(0)
        page.keyboard.press("ArrowDown")
        expect(page.locator("#reason_list h3")).to_contain_text("and not <img")
        expect(page.locator("#versus")).to_be_focused()

        for place in PLACES[:0:-1]:
            tab_to(page, page.get_by_role("tab", name=place.title()), "Shift+Tab")
            page.keyboard.press("Enter")
            expect(page.locator(f"#{place}")).to_be_visible()
        tab_to(page, card(page, 1).locator(".name"))
        page.keyboard.type("green\n")
        said(page, "to “green”")
        tab_to(page, page.locator("#undo"), "Shift+Tab")
        page.keyboard.press("Enter")
        said(page, "Undid: Renamed")


def test_users_text_stays_text_and_each_place_has_an_address(tab, address):
    with as_a_new_visitor(tab, address) as page:

        def has_no_markup():
            return page.locator("img[src=x], a[href=b]").count() == 0

        expect(page.locator(".verdict")).to_have_text(MARKUP)
        page.locator(".reason").first.click()
        unfold(page, "The arithmetic")
        expect(page.locator("#arithmetic")).to_contain_text(MARKUP)
        assert has_no_markup()
        go_to(page, "concepts")
        open_concept(page, "static")
        enter(page.locator("#phrase"), MARKUP)
        refused(page, MARKUP)
        press(page, "Delete")
        said(page, MARKUP)
        press(page, "Projects")
        expect(page.locator("#history")).to_contain_text(MARKUP)
        for place in PLACES:
            go_to(page, place)
            expect(page).to_have_url(re.compile(f"place={place}"))
            assert has_no_markup()
        page.go_back()
        expect(page.locator("#concepts")).to_be_visible()
