"""Pictures, in Chromium: cards, uploads, the pile, and one history. Each test is a new visitor."""

import re
import shutil

import numpy as np
import pytest
from browsing import (
    as_a_new_visitor,
    button,
    card,
    choose,
    count_clicks,
    counts,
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
    take_a_photo,
    train,
    upload,
    zipped,
)
from helpers import COLOURS, save_textured
from playwright.sync_api import expect
from scenes import save_scenes, scene

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.accuracy import accuracy_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The folders blue, green and red, of four pictures each."""
    return save_textured(tmp_path_factory.mktemp("photos") / "shop", COLOURS, 4, seed=1)


@pytest.fixture(scope="module")
def shop_zip(shop):
    return zipped(shop, shop.with_name("shop-zip"))


@pytest.fixture
def page(tab, address):
    with as_a_new_visitor(tab, address, "pictures") as opened:
        yield opened


def have(page, *numbers):
    expect(counts(page)).to_have_text([re.compile(rf"^\s*{n} pictures?") for n in numbers])


def tick(page, at):
    page.locator("#sheet-ticks .wrap > label").nth(at).click()


def test_undo_takes_back_each_removal_in_turn(page, shop_zip):
    new_project(page, shop_zip)
    press(card(page, 0), "Open")
    press(page, "Remove class")
    have(page, 4, 4)
    press(card(page, 0), "Open")
    tick(page, 0)
    press(page, "Remove the ticked")
    said(page, "Removed 1 picture")
    press(page, "Back to all classes")
    have(page, 3, 4)
    press(page, "Undo")
    have(page, 4, 4)
    press(page, "Undo")
    have(page, 4, 4, 4)
    press(page, "Redo")
    said(page, "Removed the class “blue”")
    press(card(page, 0), "Open")
    choose(page, "#merge", "red")
    have(page, 8)
    press(page, "Undo")
    have(page, 4, 4)


def test_corrections_outlast_the_same_zip_and_rejected_phrases_do_not_return(page, shop, shop_zip):
    new_project(page, shop_zip)
    enter(card(page, 2).locator(".name input"), "scarlet")
    said(page, "Renamed “red” to “scarlet”")
    press(card(page, 0), "Open")
    tick(page, 0)
    choose(page, "#move", "green")
    said(page, "Labelled 1 picture as “green”")
    tick(page, 0)
    press(page, "Remove the ticked")
    said(page, "Removed 1 picture")

    phrases = page.locator("#phrases textarea")
    phrases.fill("a blue lid")
    press(page, "Propose phrases")
    said(page, "Proposed")
    expect(phrases).to_have_value(re.compile("^a blue lid\n.+\n.+"))
    kept = phrases.input_value().splitlines()[:2]
    phrases.fill("\n".join(kept))
    phrases.blur()
    said(page, "Changed the phrases of “blue”")
    press(page, "Propose phrases")
    said(page, "no more phrases")
    expect(phrases).to_have_value("\n".join(kept))
    press(page, "Show the pictures that each matches")
    expect(page.locator(".matches li").first.locator("img")).to_have_count(4)
    take_a_photo(page, "#class-camera")
    said(page, "Added 1 picture to “blue”")
    screenshot(page, "class")

    press(page, "Back to all classes")
    pick(page.locator("#drop"), "Choose files", shop_zip)
    said(page, "Added no picture")
    pick(page.locator("#drop"), "Choose a folder", shop)
    expect(page.locator("#message")).to_contain_text("1 that you had removed")
    have(page, 3, 5, 4)


def test_a_refused_name_leaves_the_screen_and_is_never_applied(page, shop_zip):
    new_project(page, shop_zip)
    name = card(page, 0).locator(".name input")
    enter(name, "Green")
    refused(page, "To join the two, use Merge")
    expect(name).to_have_value("blue")
    name.blur()

    press(page, "Projects")
    title = page.locator("#project-name input")
    enter(title, "cifar10")
    refused(page, "called “cifar10” already")
    expect(title).to_have_value("My project")
    enter(title, "Lids")
    expect(page.locator("#project input")).to_have_value("Lids")
    page.reload()
    expect(name).to_have_value("blue")


def test_an_upload_with_two_readings_is_asked_about(page, shop, shop_zip, tmp_path):
    new_project(page)
    pick(card(page, 0), "Add pictures", shop_zip)
    expect(page.locator("#question")).to_contain_text("All of them are “Class 1”")
    screenshot(page, "question")
    page.get_by_label(re.compile("3 classes: 'blue', 'green', 'red'")).check()
    press(page, "Add them")
    have(page, 4, 4, 4)
    press(page, "Undo")
    said(page, "Started")

    rows = ["file_name,shade"]
    for number, file in enumerate(sorted(shop.rglob("*.png"))):
        place = f"{file.parent.name}/{('May', 'June')[number % 2]}/{number}.png"
        (tmp_path / "months" / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "months" / place)
        rows.append(f"{place},{('dark', 'light')[number < 3]}")
    (tmp_path / "months" / "metadata.csv").write_text("\n".join(rows))
    months = zipped(tmp_path / "months", tmp_path / "by-month")
    for reading, expected in (("level 2", (6, 6)), ("column “shade”", (9, 3))):
        pick(page.locator("#drop"), "Choose files", months)
        page.get_by_label(re.compile(f"{reading}\\. 2 classes")).check()
        press(page, "Add them")
        expect(counts(page).filter(has_text=re.compile(r"\d"))).to_have_text(
            [f"{n} pictures" for n in expected]
        )
        press(page, "Undo")
        said(page, "Started")


def test_two_zips_and_loose_photos_go_to_the_top_and_no_message_shows_a_path(page, shop, tmp_path):
    first = save_textured(tmp_path / "a", {name: COLOURS[name] for name in ("blue", "red")}, 2, 2)
    second = save_textured(tmp_path / "b", {name: COLOURS[name] for name in ("green", "red")}, 2, 3)
    (first / "blue" / "empty.jpg").touch()
    new_project(page, zipped(first, tmp_path / "first"), zipped(second, tmp_path / "second"))
    have(page, 2, 4, 2)
    expect(page.locator("#message")).to_contain_text(
        "Skipped first.zip/blue/empty.jpg: it is empty"
    )
    pick(page.locator("#drop"), "Choose files", sorted((shop / "red").iterdir()))
    said(page, "Added 4 pictures to the unsorted pile")
    (tmp_path / "broken.zip").write_bytes(b"no zip")
    pick(page.locator("#drop"), "Choose files", tmp_path / "broken.zip")
    refused(page, "Cannot read the zip broken.zip")


def test_100_suggested_labels_are_confirmed_in_15_clicks(page, textured_photos, tmp_path):
    pile = save_textured(tmp_path / "pile", COLOURS, 38, seed=4)
    new_project(page, zipped(textured_photos, tmp_path / "labelled"))
    train(page)
    go_to(page, "pictures")
    for file in sorted(pile.glob("*/*.png")):
        file.rename(pile / f"{file.parent.name}{file.name}")
    pick(page.locator("#drop"), "Choose files", zipped(pile, tmp_path / "unsorted"))
    page.get_by_label("No classes: add them unsorted").check()
    press(page, "Add them")
    expect(page.locator("#groups")).to_contain_text("Label these next")
    screenshot(page, "pile")
    count_clicks(page)
    for name in sorted(COLOURS):
        expect(page.locator("#confirm")).to_have_text(f"Confirm the ticked as {name}")
        expect(page.locator("#sheet-ticks .wrap > label").first).to_contain_text(name)
        page.locator("#confirm").click()
        said(page, f"as “{name}”")
    labelled = sum(int(text.split()[0]) for text in counts(page).all_inner_texts()) - 30
    assert labelled >= 100 and page.evaluate("clicks") <= 15
    expect(page.locator("#message")).to_contain_text("The model is behind your pictures")
    go_to(page, "explain")
    page.locator("#catch-up").click()
    said(page, f"Trained on {labelled + 30} pictures")
    expect(page.locator("#message")).not_to_contain_text("behind")


def test_names_alone_give_an_untested_model_and_train_waits_its_turn(page, shop, monkeypatch):
    new_project(page)
    page.get_by_role("tab", name="Check").click()
    press(page, "Go to Pictures")
    for at, name in enumerate(("red", "green")):
        enter(card(page, at).locator(".name input"), name)
        said(page, name)
    with held(monkeypatch, Pipeline, "train"):
        button(page, "Train from the names").dblclick()
        expect(page.locator("#message [data-testid=status-tracker]")).to_contain_text("Training")
        press(page, "Train from the names")
        refused(page, "Training is under way")
    said(page, "Untested")
    upload(page, shop / "green" / "1-0.png")
    expect(page.locator("#answer")).to_contain_text("Untested")
    expect(page.locator("#ratio")).to_be_hidden()


def test_pictures_join_an_opened_model(page, tmp_path):
    have(page, 10, 10, 10)
    more = save_textured(tmp_path / "more", {"yellow": (230, 220, 20), "red": COLOURS["red"]}, 3, 5)
    pick(page.locator("#drop"), "Choose a folder", more)
    have(page, 10, 10, 13, 3)
    train(page)
    model = downloaded_model(page, tmp_path)
    assert model.data.class_names == ("blue", "green", "red", "yellow")
    assert accuracy_of(model).pictures == 36
    assert not model.data.has_pictures  # Thirty are the owner's, and this is a visitor.


def test_a_table_of_several_classes_gives_a_model_that_explains_each(page, tmp_path):
    save_scenes(tmp_path / "scenes", 5)
    new_project(page, zipped(tmp_path / "scenes", tmp_path / "upload"))
    said(page, "15 have several classes")
    have(page, 15, 15, 15)
    train(page)
    said(page, "Mean average precision")
    go_to(page, "explain")
    scene(["red", "blue"], np.random.default_rng(9))[0].save(tmp_path / "both.png")
    upload(page, tmp_path / "both.png")
    expect(page.locator("#offered img[alt='both.png']")).to_be_visible()
    for name in ("red", "blue"):
        press(page.locator("#answer"), name)
        expect(page.locator("#reasons h3")).to_have_text(f"Why {name}")
    expect(page.locator(".verdict")).to_have_count(2)
    screenshot(page, "several-classes")
    for place in ("concepts", "check"):
        go_to(page, place)
    expect(page.locator("#accuracy")).to_contain_text("Mean average precision")
