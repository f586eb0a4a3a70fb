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
    double_click,
    downloaded_model,
    drop,
    enter,
    go_to,
    held,
    new_project,
    pick,
    press,
    project_name,
    refused,
    reload,
    said,
    screenshot,
    settled,
    take_a_photo,
    train,
    unfold,
    upload,
    zipped,
)
from helpers import COLOURS, save_textured
from playwright.sync_api import expect
from scenes import save_scenes, scene

from hybridcbm.data.pipeline import Pipeline
from hybridcbm.method.accuracy import accuracy_of
from hybridcbm.ui.places import uploads
from hybridcbm.ui.workspace.cards import Cards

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
    page.locator("#sheet .tick").nth(at).click()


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
    said(page, "Undid: Removed 1 picture.")
    press(page, "Undo")
    have(page, 4, 4, 4)
    press(page, "Redo")
    said(page, "Redid: Removed the class “blue”")
    press(card(page, 0), "Open")
    choose(page, "#merge", "red")
    press(page, "Merge")
    have(page, 8)
    press(page, "Undo")
    have(page, 4, 4)


def test_corrections_outlast_the_same_zip_and_rejected_phrases_do_not_return(page, shop, shop_zip):
    new_project(page, shop_zip)
    enter(card(page, 2).locator(".name"), "scarlet")
    said(page, "Renamed “red” to “scarlet”")
    press(card(page, 0), "Open")
    tick(page, 0)
    choose(page, "#move", "green")
    press(page, "Move the ticked there")
    said(page, "Labelled 1 picture as “green”")
    tick(page, 0)
    press(page, "Remove the ticked")
    said(page, "Removed 1 picture")

    phrases = page.locator("#phrases")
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
    take_a_photo(page, "#class_camera")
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
    name = card(page, 0).locator(".name")
    enter(name, "Green")
    refused(page, "To join the two, use Merge")
    expect(name).to_have_value("blue")
    name.blur()

    press(page, "Projects")
    title = page.locator("#project-name")
    enter(title, "cifar10")
    refused(page, "called “cifar10” already")
    expect(title).to_have_value("My project")
    enter(title, "Lids")
    expect(project_name(page)).to_have_text("Lids")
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
    pick(page.locator("#drop"), "Choose files", [tmp_path / "broken.zip", *shop.glob("blue/*")])
    said(page, "Added 4 pictures to the unsorted pile. Skipped broken.zip")
    pick(page.locator("#drop"), "Choose files", tmp_path / "broken.zip")
    refused(page, "zip broken.zip")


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
    for name in sorted(COLOURS):
        expect(page.locator("#confirm")).to_have_text(f"Confirm the ticked as {name}")
        expect(page.locator("#sheet .tick").first).to_contain_text(name)
        if name == "blue":
            tick(page, 0)
            tick(page, 1)
            reload(page)
            count_clicks(page)
            expect(page.locator("#sheet .tick input:not(:checked)")).to_have_count(2)
        double_click(page, page.locator("#confirm"))
        said(page, f"as “{name}”")
    press(page, "blue (2)")
    expect(page.locator("#sheet .tick input:not(:checked)")).to_have_count(2)
    labelled = sum(int(text.split()[0]) for text in counts(page).all_inner_texts()) - 30
    assert labelled >= 100 and page.evaluate("clicks") + 2 <= 15
    expect(page.locator("#status")).to_contain_text("The model is behind your pictures")
    go_to(page, "explain")
    page.locator("#catch-up").click()
    said(page, "Trained on")
    title = page.locator("#message b").inner_text()
    assert sum(map(int, re.findall(r"\d+", title))) == labelled + 30
    expect(page.locator("#status")).not_to_contain_text("behind")


def test_names_alone_give_an_untested_model_and_train_waits_its_turn(page, shop, monkeypatch):
    new_project(page)
    page.get_by_role("tab", name="Check").click()
    press(page, "Go to Pictures")
    for at, name in enumerate(("red", "green")):
        enter(card(page, at).locator(".name"), name)
        said(page, name)
    with held(monkeypatch, Pipeline, "train"):
        button(page, "Train from the names").dblclick()
        expect(page.locator("#message [data-testid=status-tracker]")).to_contain_text("Training")
        press(page, "Train from the names")
        refused(page, "Training is under way")
    said(page, "Untested")
    expect(page.locator("#message .error")).to_have_count(0)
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
    have(page, 15, 15, 15, 5)  # Five rows give no class.
    train(page)
    said(page, "Mean average precision")
    go_to(page, "explain")
    scene(["red", "blue"], np.random.default_rng(9))[0].save(tmp_path / "both.png")
    upload(page, tmp_path / "both.png")
    expect(page.locator("#examples img[alt='both.png']")).to_be_visible()
    for name in ("red", "blue"):
        press(page.locator("#answer"), name)
        expect(page.locator("#reason_list h3")).to_have_text(f"Why {name}")
    expect(page.locator(".verdict")).to_have_count(2)
    screenshot(page, "several-classes")
    for place in ("concepts", "check"):
        go_to(page, place)
    expect(page.locator("#accuracy")).to_contain_text("Mean average precision")


def test_a_held_enter_key_is_one_press(page):
    press(page, "Projects")
    press(page, "New project")
    settled(page)
    before = page.locator(".card:visible").count()
    button(page, "Add a class").focus()
    for _ in range(3):  # Each after the first is a repeat.
        page.keyboard.down("Enter")
        settled(page)
    page.keyboard.up("Enter")
    expect(page.locator(".card:visible")).to_have_count(before + 1)


def test_a_double_click_makes_or_deletes_one_project_and_undo_brings_it_back(page):
    own = page.locator("#project option:not([value^=ready])")
    for count in (1, 2):
        press(page, "Projects")
        button(page, "New project").dblclick()
        settled(page)
        expect(own).to_have_count(count)
    press(page, "Projects")
    double_click(page, button(page, "Delete this project"))
    said(page, "Deleted the project “My project 2”")
    expect(own).to_have_text(["My project"])
    press(page, "Undo")
    said(page, "Undid the deletion of “My project 2”")

    press(page, "Projects")
    press(page, "Delete this project")
    reload(page)
    press(page, "Projects")
    double_click(page, button(page, "Erase…"))
    screenshot(page, "projects")
    double_click(page, button(page, re.compile("history for good")))
    said(page, "Erased “My project 2”")
    expect(own).to_have_text(["My project"])


def test_an_upload_arrives_once_and_where_it_was_meant(page, shop, shop_zip, monkeypatch, tmp_path):
    new_project(page)
    for _ in range(2):
        press(card(page, 0), "Open")
        press(page, "Back to all classes")
    sent = []
    page.context.on("request", lambda request: sent.append(request.url.partition("?")[0]))
    drop(page, card(page, 0), *sorted(shop.glob("red/*"))[:2])
    said(page, "Added 2 pictures to “Class 1”")
    assert sum(url.endswith("/upload") for url in sent) == 2

    enter(card(page, 0).locator(".name"), "red")
    said(page, "“red”")
    enter(card(page, 0).locator(".name"), "green")
    said(page, "Renamed “red” to “green”")
    drop(page, page.locator("#drop"), shop_zip)
    have(page, 6, 4, 2)
    expect(card(page, 2).locator(".name")).to_have_value("red")

    more = save_textured(tmp_path / "more", COLOURS, 2, seed=7)
    with held(monkeypatch, uploads, "_store"):
        drop(page, card(page, 2), *more.glob("red/*"))
        expect(button(page, "Cancel")).to_be_visible()
        press(card(page, 2), "Open")
        press(page, "Remove class")
        have(page, 6, 4)
    said(page, "Added 2 pictures to the unsorted pile. Their card was removed meanwhile.")

    new_project(page)
    for name in COLOURS:
        shutil.copytree(more / name, tmp_path / name / "images")
    drop(page, page.locator("#drop"), *(zipped(tmp_path / n, tmp_path / n) for n in COLOURS))
    expect(page.locator("#question")).not_to_contain_text("images")
    page.get_by_label(re.compile("3 classes: 'blue', 'green', 'red'")).check()
    reload(page)
    press(page, "Add them")
    have(page, 2, 2, 2)


def test_counts_and_failures_are_told_as_they_are(page, photos, shop, monkeypatch, tmp_path):
    new_project(page, zipped(photos, tmp_path / "split"))
    press(page, "Add a card for “none of these”")
    pick(card(page, 3), "Add pictures", sorted(shop.glob("red/*")))
    said(page, "Added 4 pictures to “None of these”")
    unfold(page, "Phrases and settings")
    choose(page, "#tiles", "never")
    said(page, "Changed “Read each picture in tiles”")
    screenshot(page, "cards")
    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "train", lambda *_: 1 / 0)
        with held(patch, Pipeline, "train"):
            press(page, "Train")
            expect(button(page, "Cancel")).to_be_visible()
            press(page, "Train")
            refused(page, "Training is under way")
        refused(page, "Training failed, by a fault in the app: division by zero")
        expect(page.locator("#message")).not_to_contain_text("under way")
        patch.setattr(Cards, "renamed", lambda *_: 1 / 0)
        press(page, "Add a class")
        refused(page, "That failed, by a fault in the app")
        expect(page.locator("body")).not_to_have_attribute("data-offline", re.compile("."))
    train(page)
    said(page, "Trained on 21 pictures and 4 of no class, with 18 more held out")
    go_to(page, "pictures")
    expect(page.locator("#overview")).to_contain_text("trained on 21 pictures")
