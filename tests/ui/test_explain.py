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
    said,
    screenshot,
    serving,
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
    page.locator(f"#offered img[alt='{name}.jpg']").click()
    expect(page.locator(".verdict")).to_have_text(name)


def amounts(page, within="#reasons"):
    return [float(text) for text in page.locator(f"{within} .amount").all_inner_texts()]


def total(page):
    """The rows, what is cut off and the bias make this sum, but for the bias."""
    rest = re.findall(r"([+-][\d.]+) in all", page.locator("#reasons").inner_text())
    return sum(amounts(page)) + sum(map(float, rest))


def test_the_first_screen_has_the_reasons_the_slider_and_the_weights(page):
    for part in (
        ".verdict",
        "#picture img",
        ".reason >> nth=-1",
        "#ratio",
        "#class-weights svg.marks",
    ):
        expect(page.locator(part).first).to_be_in_viewport()
    expect(page.locator("#picture .box").first).to_be_visible()
    expect(page.locator("#offered img")).to_have_count(3)
    assert not re.search("logit|bias|remainder|fidelity", page.locator("#explain").inner_text())
    weights = page.locator("#class-weights").inner_text()
    slide_to(page, 1)
    said(page, "Retrained at ratio 1.")
    expect(page.locator("#reasons .static")).to_have_count(0)
    expect(page.locator("#class-weights")).not_to_have_text(weights, use_inner_text=True)
    expect(page.locator("#change")).to_contain_text("Before the last step: lion")

    press(page, "Undo")
    said(page, "Copied from")
    expect(page.locator("#message")).not_to_contain_text("Retrained")
    expect(page.locator("#change")).not_to_contain_text("Before")
    expect(page.locator("#ratio input[type=number]")).to_have_value("0.5")
    press(page, "Redo")
    said(page, "Retrained at ratio 1.")


def test_a_large_photo_and_a_heic_are_explained(page, tmp_path):
    photo = Image.open(CAT).resize((4000, 3000))
    noise = np.random.default_rng(0).integers(-9, 9, (3000, 4000, 3), np.int16)
    noisy = Image.fromarray((photo + noise).clip(0, 255).astype(np.uint8))
    noisy.save(tmp_path / "p.jpg", quality=100, subsampling=0)
    assert (tmp_path / "p.jpg").stat().st_size > 12e6
    page.locator("#new-picture input[type=file]").set_input_files(tmp_path / "p.jpg")
    expect(page.locator(".verdict")).to_have_text("cat")
    photo.resize((400, 300)).save(tmp_path / "cat.heic")
    upload(page, tmp_path / "cat.heic")
    expect(page.locator("#picture img").first).to_have_js_property("naturalWidth", 400)
    press(page, "Forget this picture")
    expect(page.locator("#offered img[alt='cat.heic']")).to_have_count(0)


def test_an_example_has_the_reasons_and_the_heat_map_of_its_file(page):
    def heat():
        page.locator(".reason").first.click()
        return page.locator("#picture .heat").get_attribute("src"), amounts(page)

    of_the_example = heat()
    upload(page, LION)
    expect(page.locator("#picture .heat")).to_have_count(0)
    assert heat()[1] == pytest.approx(of_the_example[1], abs=0.03)


@pytest.mark.parametrize("width", [1440, 390])
def test_a_switched_off_concept_stays_in_its_place_beside_the_new_answer(tab, address, width):
    with as_a_new_visitor(tab, address, width=width) as page:
        rows = page.locator(".reason")
        rows.first.click()
        expect(page.locator(".opened")).to_be_visible()
        before, texts = total(page), page.locator(".reason .text").all_inner_texts()
        button(page, "Switched off").scroll_into_view_if_needed()
        place = rows.first.bounding_box()
        press(page, "Switched off")
        expect(page.locator(".what-if")).to_be_in_viewport()
        expect(button(page, "Reset")).to_be_in_viewport()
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
    expect(page.locator("#reasons h3")).to_have_text("Why leopard")
    leopard = total(page)
    choose(page, "#of", "the answer")
    choose(page, "#versus", "leopard")
    expect(page.locator("#reasons h3")).to_have_text("Why cheetah, and not leopard")
    assert total(page) == pytest.approx(cheetah - leopard, abs=0.1)
    for kind in ("static", "dynamic"):
        sizes = list(map(abs, amounts(page, f"section.{kind}")))
        assert sizes == sorted(sizes, reverse=True)
    unfold(page, "The arithmetic")
    largest = [page.get_by_test_id(f"cell-{row}-3").last.inner_text() for row in range(4)]
    assert set(map(float, largest)) <= set(amounts(page))
    for against in page.locator(".reason:has(.meter.against)").all():
        expect(against).to_contain_text("counts against")

    page.locator(".reason").first.click()
    press(page, "Switched off")
    expect(page.locator(".what-if")).to_be_visible()
    expect(page.locator("#reasons h3")).to_have_text("Why cheetah, and not leopard")
    expect(page.locator("#arithmetic")).to_be_visible()

    example(page, "lion")
    choose(page, "#of", "fox")
    choose(page, "#versus", "wolf")
    expect(page.locator("#reasons h3")).to_have_text("Why fox, and not wolf")
    assert "typical" not in page.locator("#reasons").inner_text().lower()


def test_many_photos_give_a_table_in_which_a_broken_one_is_a_row(page, tmp_path):
    files = [shutil.copy([CHEETAH, LION, CAT][n % 3], tmp_path / f"{n:02}.jpg") for n in range(12)]
    files[1].write_bytes(b"not a picture")
    upload(page, *files)
    expect(page.locator("#batch")).to_contain_text("12 files")
    expect(page.locator("#answers")).to_contain_text("cat")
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
    page.locator("#answers").get_by_text("02.jpg").last.click()
    expect(page.locator(".verdict")).to_have_text("cat")
    screenshot(page, "table")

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
        page.locator("#picture img").first.evaluate("e => e.naturalWidth") == Image.open(CAT).width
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
        expect(page.locator(f"#offered img[alt='{kind}.png']")).to_be_visible()
    expect(page.locator(".verdict")).to_have_text("None of these")
    expect(page.locator("#likeliest")).to_be_hidden()
    assert "%" not in page.locator("#answer").inner_text()
    count = page.locator("#offered img").count()
    take_a_photo(page, "#new-picture")
    expect(page.locator("#offered img")).to_have_count(count + 1)


def test_the_starting_model_offers_nothing_that_it_cannot_do(page):
    go_to(page, "concepts")
    open_concept(page)
    expect(button(page, "Add the phrase")).to_be_visible()
    for name in ("Teach it from pictures", "Correct it"):
        expect(button(page, name)).to_have_count(0)
    unfold(page, "All the weights")
    choose(page, "#weighted-class", "panda")
    expect(page.locator("#full-weights")).to_contain_text("Weights of panda")
    page.get_by_label("Classes by classes").check()
    expect(page.locator("#close-up")).to_contain_text("+1.00")
    page.locator("#map img").click(position={"x": 1, "y": 1}, force=True)
    expect(page.locator("#readout")).to_have_text(re.compile(r"[+-]\d\.\d\d: \w.* and \w"))

    go_to(page, "check")
    choose(page, "#project", "cifar10 (ready-made)")  # The starting model makes no mistake.
    go_to(page, "check")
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
        card(page, at).locator(".name input").click()
        page.keyboard.type(f"{name} lid")
        pick(card(page, at), "Add pictures", photos)
    expect(counts(page)).to_have_text(["3 pictures"] * 3)
    train(page)
    expect(page.locator(".verdict")).to_have_text("red lid")
    expect(page.locator("#picture .box").first).to_be_visible()
    expect(page.locator(".reason:has(.here)").first.locator("img")).to_have_count(4)
    assert page.evaluate("clicks") <= 8
