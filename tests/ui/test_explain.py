"""Explain, in Chromium, with the starting model and its encoder. Each test is a new visitor."""

import csv
import re
import shutil

import numpy as np
import pytest
from browsing import (
    PUBLIC,
    as_a_new_visitor,
    button,
    card,
    choose,
    count_clicks,
    counts,
    download,
    go_to,
    open_concept,
    pick,
    press,
    refused,
    reload,
    said,
    screenshot,
    serving,
    settled,
    slide_to,
    take_a_photo,
    train,
    unfold,
    upload,
)
from gradio_client import Client, handle_file
from helpers import COLOURS, textured_picture
from PIL import Image
from playwright.sync_api import expect

from hybridcbm.config import DEFAULT_MODEL
from hybridcbm.runtime.files import example_photos
from hybridcbm.store.checkpoint import load_model

pytestmark = pytest.mark.slow
LION, CHEETAH, CAT, *_ = example_photos(of_all_models=True)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with serving(DEFAULT_MODEL, tmp_path_factory.mktemp("workspace"), **PUBLIC) as found:
        yield found


@pytest.fixture
def page(tab, address):
    with as_a_new_visitor(tab, address) as opened:
        expect(opened.locator(".verdict")).to_have_text("lion")
        yield opened


def example(page, name):
    page.locator(f"#examples img[alt='{name}.jpg']").click()
    expect(page.locator(".verdict")).to_have_text(name)


def amounts(page, within="#reason_list"):
    return [float(text) for text in page.locator(f"{within} .amount").all_inner_texts()]


def total(page):
    """The rows, what is cut off and the bias make this sum, but for the bias."""
    rest = re.findall(r"([+-][\d.]+) in all", page.locator("#reason_list").inner_text())
    return sum(amounts(page)) + sum(map(float, rest))


def test_the_first_screen_has_the_reasons_the_slider_and_the_weights(page):
    for part in (
        ".verdict",
        "#photo_frame img",
        ".reason >> nth=-1",
        "#ratio",
        "#class_weights .weights",
        "#curve svg",
        "#counts",
    ):
        expect(page.locator(part).first).to_be_in_viewport()
    expect(page.locator("#photo_frame .box.lit").first).to_be_visible()
    expect(page.locator("#examples img")).to_have_count(3)
    assert not re.search("logit|bias|remainder|fidelity", page.locator("#explain").inner_text())
    assert "cannot tell" not in page.locator("#explain").inner_text()
    expect(page.locator(".reason .notes", has_text="seen").first).to_be_visible()
    screenshot(page, "explain")
    row = page.locator("#reason_list li").last
    name = row.locator(".text").inner_text()
    row.hover()
    box = page.locator("#photo_frame .box:visible")
    expect(box).to_have_text(name)
    colour = box.evaluate("box => getComputedStyle(box).borderTopColor")
    for own in (row, page.locator(".weights li", has_text=name)):
        expect(own.locator(".meter span")).to_have_css("background-color", colour)
    page.mouse.move(0, 0)
    row.locator(".reason").focus()
    page.keyboard.press("Shift+Tab")
    expect(box).to_have_text(page.locator(".reason:focus .text").inner_text())

    weights = page.locator("#class_weights").inner_text()
    slide_to(page, 1)
    said(page, "Retrained at ratio 1.")
    expect(page.locator("#reason_list .static")).to_have_count(0)
    expect(page.locator("#class_weights")).not_to_have_text(weights, use_inner_text=True)
    expect(page.locator("#change")).to_contain_text("Before the last step: lion")
    expect(page.locator("#curve circle")).to_have_count(2)
    expect(page.locator("#counts")).to_have_text(re.compile(r"^\s*0 static \d+ dynamic"))

    press(page, "Undo")
    said(page, "Undid: Retrained at ratio 1.")
    expect(page.locator("#change")).to_have_count(0)
    expect(page.locator("#ratio input[type=number]")).to_have_value("0.5")
    press(page, "Redo")
    said(page, "Retrained at ratio 1.")


def test_a_large_photo_and_a_heic_are_explained(page, tmp_path):
    photo = Image.open(CAT).resize((4000, 3000))
    noise = np.random.default_rng(0).integers(-9, 9, (3000, 4000, 3), np.int16)
    noisy = Image.fromarray((photo + noise).clip(0, 255).astype(np.uint8))
    noisy.save(tmp_path / "p.jpg", quality=100, subsampling=0)
    assert (tmp_path / "p.jpg").stat().st_size > 12e6
    page.locator("#camera input[type=file]").set_input_files(tmp_path / "p.jpg")
    expect(page.locator(".verdict")).to_have_text("cat")
    photo.resize((400, 300)).save(tmp_path / "cat.heic")
    upload(page, tmp_path / "cat.heic")
    expect(page.locator("#photo_frame img").first).to_have_js_property("naturalWidth", 400)
    press(page, "Forget this picture")
    expect(page.locator("#examples img[alt='cat.heic']")).to_have_count(0)


def test_an_example_has_the_reasons_and_the_heat_map_of_its_file(page):
    def heat():
        page.locator(".reason").first.click()
        return page.locator("#photo_frame .heat").get_attribute("src"), amounts(page)

    of_the_example = heat()
    upload(page, LION)
    expect(page.locator("#photo_frame .heat")).to_have_count(0)
    assert heat()[1] == pytest.approx(of_the_example[1], abs=0.03)


@pytest.mark.parametrize("width", [1440, 390])
def test_a_switched_off_concept_stays_in_its_place_beside_the_new_answer(tab, address, width):
    with as_a_new_visitor(tab, address, width=width) as page:
        rows = page.locator(".reason")
        rows.first.click()
        expect(page.locator(".opened")).to_be_visible()
        expect(page.locator(".heat:visible").last).to_be_in_viewport(ratio=0.9)
        before, texts = total(page), page.locator(".reason .text").all_inner_texts()
        button(page, "Switched off").scroll_into_view_if_needed()
        place = rows.first.bounding_box()
        press(page, "Switched off")
        expect(page.locator(".what-if")).to_be_in_viewport()
        expect(button(page, "Reset")).to_be_in_viewport()
        was, now = re.findall(r"[+-]\d+\.\d\d", page.locator(".what-if").inner_text())
        assert float(now) < float(was)  # The change shows, however sure the answer stays.
        assert page.locator(".reason .text").all_inner_texts() == texts
        assert rows.first.bounding_box() == pytest.approx(place, abs=1)
        assert amounts(page)[0] == 0 and total(page) < before

        slide_to(page, 1, "#score")
        expect(rows.first.locator(".amount")).not_to_have_text("+0.00")
        assert total(page) > before
        press(page, "Not there")
        expect(button(page, "Not there")).to_have_attribute("aria-pressed", "true")
        assert total(page) < before
        press(page, "Reset")
        expect(page.locator(".what-if")).to_have_count(0)
        assert total(page) == before


def test_a_comparison_shows_its_largest_differences_and_counts_the_rest(page):
    example(page, "cheetah")
    cheetah = total(page)
    choose(page, "#of", "leopard")
    expect(page.locator("#reason_list h3")).to_have_text("Why leopard")
    leopard = total(page)
    choose(page, "#of", "the answer")
    expect(page.locator("#reason_list h3")).to_have_text("Why cheetah")
    choose(page, "#versus", "leopard")
    expect(page.locator("#reason_list h3")).to_have_text("Why cheetah, and not leopard")
    assert total(page) == pytest.approx(cheetah - leopard, abs=0.1)
    for kind in ("static", "dynamic"):
        sizes = list(map(abs, amounts(page, f"section.{kind}")))
        assert sizes == sorted(sizes, reverse=True)
    unfold(page, "The arithmetic")
    terms = list(map(float, page.locator("#arithmetic td:nth-child(4)").all_inner_texts()))
    assert sorted(terms[:8]) == sorted(amounts(page))
    expect(page.locator(".reason", has_text="looks like leopard")).to_contain_text("for leopard")
    for against in page.locator(".reason:has(.meter.against)").all():
        expect(against).to_contain_text("counts against")

    page.locator(".reason").first.click()
    press(page, "Switched off")
    expect(page.locator(".what-if")).to_be_visible()
    expect(page.locator("#reason_list h3")).to_have_text("Why cheetah, and not leopard")
    expect(page.locator("#arithmetic")).to_be_visible()

    example(page, "lion")
    choose(page, "#of", "fox")
    choose(page, "#versus", "wolf")
    expect(page.locator("#reason_list h3")).to_have_text("Why fox, and not wolf")
    assert "typical" not in page.locator("#reason_list").inner_text().lower()


def test_many_photos_give_a_table_in_which_a_broken_one_is_a_row(page, tmp_path):
    files = [shutil.copy([CHEETAH, LION, CAT][n % 3], tmp_path / f"{n:02}.jpg") for n in range(12)]
    files[1].write_bytes(b"not a picture")
    upload(page, *files)
    expect(page.locator("#batch_table")).to_contain_text("12 files")
    expect(page.locator("#batch_table")).to_contain_text("cat")
    with download(page, "Download the table", tmp_path / "t.csv").open(
        encoding="utf-8-sig"
    ) as file:
        rows = {row["picture"]: row for row in csv.DictReader(file)}
    assert sorted(rows) == [file.name for file in files]
    assert "damaged" in rows["01.jpg"]["note"]
    assert [rows[f"{n:02}.jpg"]["class"] for n in (0, 2, 3, 10)] == [
        "cheetah",
        "cat",
        "cheetah",
        "lion",
    ]
    page.locator("#batch_table").get_by_text("02.jpg").last.click()
    expect(page.locator(".verdict")).to_have_text("cat")
    screenshot(page, "table")
    press(page, "Forget this picture")
    expect(page.locator("#batch_table tbody tr")).to_have_count(11)

    upload(page, files[0], files[3])
    expect(page.locator("#batch_table tbody tr")).to_have_count(2)
    expect(page.locator("#download")).to_have_count(0)
    second = download(page, "Download the table", tmp_path / "second.csv")
    assert len(second.read_text("utf-8-sig").splitlines()) == 3
    choose(page, "#project", "cifar100 (ready-made)")
    said(page, "cifar100 has")
    expect(page.locator("#batch_table tr, #examples img[alt='00.jpg']")).to_have_count(0)
    choose(page, "#project", "animals (ready-made)")
    expect(page.locator("#batch_table tbody tr")).to_have_count(2)

    upload(page, files[1])
    refused(page, "Cannot read the picture 01.jpg")
    expect(page.locator(".verdict")).to_have_count(0)


def test_the_picture_and_its_answer_never_part(page):
    waiting = []
    page.route(re.compile("/upload(\\?|$)"), lambda route: waiting.append(route))
    with page.expect_request(re.compile("/upload")):
        upload(page, CAT)
    example(page, "cheetah")
    waiting[0].continue_()
    expect(page.locator(".verdict")).to_have_text("cat")
    assert (
        page.locator("#photo_frame img").first.evaluate("e => e.naturalWidth")
        == Image.open(CAT).width
    )
    expect(page).to_have_url(re.compile("picture=own"))
    page.reload()
    expect(page.locator(".verdict")).to_have_text("cat")


def test_drop_paste_and_webcam(page):
    send = """async kind => {
      const data = new DataTransfer(), canvas = new OffscreenCanvas(kind.length * 90, 400);
      canvas.getContext("2d").fillRect(0, 0, 9, 9);
      data.items.add(new File([await canvas.convertToBlob()], kind + ".png"));
      const event = new Event(kind, {bubbles: true});
      event.dataTransfer = event.clipboardData = data;
      document.querySelector(".frame").dispatchEvent(event);
    }"""
    for kind in ("drop", "paste"):
        page.evaluate(send, kind)
        expect(page.locator(f"#examples img[alt='{kind}.png']")).to_be_visible()
    expect(page.locator(".verdict")).to_have_text("None of these")
    expect(page.locator("#likeliest")).to_be_hidden()
    assert "%" not in page.locator("#answer").inner_text()
    count = page.locator("#examples img").count()
    take_a_photo(page, "#camera")
    expect(page.locator("#examples img")).to_have_count(count + 1)


def test_the_starting_model_offers_nothing_that_it_cannot_do(page):
    go_to(page, "concepts")
    page.locator("#search").fill("long whisk")
    expect(page.locator(".concept-cards .text").first).to_contain_text("long whiskers")
    open_concept(page)
    expect(button(page, "Add the phrase")).to_be_visible()
    for name in ("Teach it from pictures", "Correct it"):
        expect(button(page, name)).to_have_count(0)
    unfold(page, "All the weights")
    weights = load_model(DEFAULT_MODEL).head.weights
    for label in np.count_nonzero(weights, axis=1).argsort()[[-1, 0]].tolist():
        page.locator("#weighted-class").select_option(index=label)
        settled(page)
        expect(page.locator("#full-weights .meter")).to_have_count(len(weights[label].nonzero()[0]))
    press(page, "Classes by classes")
    expect(page.locator("#close-up")).to_contain_text("+1.00")
    page.locator("#map img").click(position={"x": 3, "y": 3})
    expect(page.locator("#readout")).to_have_text(re.compile(r"[+-]\d\.\d\d: \w.* and \w"))
    screenshot(page, "weights")

    go_to(page, "check")
    choose(page, "#project", "cifar10 (ready-made)")  # The starting model makes no mistake.
    expect(page.locator("#accuracy")).to_contain_text(re.compile("interval.*probe", re.S))
    expect(page.locator("#confusions")).to_contain_text("Taken for")
    expect(page.locator("#wrong")).to_be_hidden()
    expect(page.get_by_text("Ignore a part of every picture")).to_be_hidden()


def test_the_api_routes_take_what_the_page_takes(page, address):
    press(page, re.compile("Use via API"))
    for route in ("/explain", "/retrain"):
        expect(page.locator(".api-docs")).to_contain_text(route)
    client, other = (Client(address, verbose=False) for _ in "12")
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == {"/explain", "/retrain"}
    assert client.predict(ratio=0, nec=5, api_name="/retrain")["dynamic"] == 0
    mine, theirs = (each.predict(handle_file(CAT), api_name="/explain") for each in (client, other))
    assert (mine["dynamic"], theirs["class_name"], len(theirs["dynamic"]) > 0) == (
        [],
        "cat",
        True,
    )
    for settings in ({"ratio": 2}, {"ratio": 0, "per_class": 10**6}, {"ratio": 0, "nec": 1.5}):
        with pytest.raises(Exception, match="must be"):
            client.predict(**settings, api_name="/retrain")
    with pytest.raises(Exception, match="not fetched"):
        client.predict(handle_file(f"{address}/favicon.ico"), api_name="/explain")
    assert (
        "not fetched" in page.request.get(f"{address}/gradio_api/file={address}/favicon.ico").text()
    )


def test_loose_photos_become_a_boxed_explanation_in_eight_clicks(page, tmp_path):
    count_clicks(page)
    go_to(page, "pictures")
    rng = np.random.default_rng(0)
    for at, (name, colour) in enumerate(COLOURS.items()):
        photos = [tmp_path / f"{name} {number}.png" for number in range(3)]
        # A square in the same place as another would be that object, photographed again.
        for number, photo in enumerate(photos):
            corner = np.array([at, number]) / 3
            textured_picture(colour, rng, box=(*corner, *(corner + 1 / 3))).save(photo)
        card(page, at).locator(".name").click()
        page.keyboard.type(f"{name} lid")
        pick(card(page, at), "Add pictures", photos)
    expect(counts(page)).to_have_text(["3 pictures"] * 3)
    train(page)
    expect(page.locator(".verdict")).to_have_text("red lid")
    expect(page.locator("#photo_frame .box.lit").first).to_be_attached()
    expect(page.locator(".reason:has(.here)").first.locator("img")).to_have_count(4)
    assert page.evaluate("clicks") <= 8


def test_typing_goes_on_while_the_first_project_is_made(page):
    go_to(page, "pictures")
    card(page, 0).locator(".name").fill("daisy")
    card(page, 1).locator(".name").click()
    page.keyboard.type("r")
    said(page, "Named a class “daisy”")
    page.keyboard.type("oses", delay=40)
    card(page, 2).locator(".name").click()
    said(page, "Named a class “roses”")
    page.keyboard.type("tulips")
    reload(page)
    said(page, "Named a class “tulips”")
