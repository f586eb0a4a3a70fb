"""Every tab of the app, in Chromium, with the real encoder. Each test is a new visitor."""

import re
import shutil

import numpy as np
import pytest
from browsing import (
    app,
    choose_model,
    concepts,
    download,
    enter,
    finish_jobs,
    open_tab,
    press,
    screenshot,
    search,
    settle,
    slide_to,
    upload,
    visit,
    visiting,
    with_encoder,
)
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from helpers import COLOURS, shape_picture
from PIL import Image
from playwright.sync_api import expect

from hybridcbm import HybridCBM
from hybridcbm.explain.examples import example_path

TABS = (
    "Explain",
    "Train your own",
    "Concepts",
    "Mistakes",
    "Audit",
    "Classifier",
    "Retrain",
    "Models",
)


@pytest.fixture(scope="module")
def address():
    with app(env={"HYBRIDCBM_PUBLIC": "1"}) as found:
        yield found


@pytest.fixture
def page(browser, address):
    with visiting(browser, address) as opened:
        expect(opened.locator(".verdict")).to_have_text("lion")
        with_encoder(opened)
        yield opened


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("discs") / "shop", np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / name).mkdir(parents=True)
        for number in range(4):
            shape_picture(colour, "circle", rng, 96).save(root / name / f"{number}.png")
    return root


def logit(page):
    rows = page.locator("#arithmetic tbody tr").evaluate_all(
        "rows => rows.map(row => row.cells[1].textContent - row.cells[2].textContent)"
    )
    total = float(page.locator(".sum b").text_content())
    assert sum(rows) == pytest.approx(total, abs=0.08)
    return total


def choose(page, select, label):
    page.locator(select).select_option(label=label)
    settle(page)


def test_explain_locate_and_suppose(page, tmp_path):
    expect(page.locator("#verdict[aria-live]")).to_contain_text("Seen in the picture: large tawny")
    assert not re.search("logit|bias|remainder|fidelity", page.locator("main").inner_text())
    photo = Image.open(example_path("rocket")).resize((4000, 3000))
    noise = np.random.default_rng(0).integers(-9, 9, (3000, 4000, 3), np.int16)
    noisy = Image.fromarray((photo + noise).clip(0, 255).astype(np.uint8))
    noisy.save(tmp_path / "p.jpg", quality=100, subsampling=0)
    assert (tmp_path / "p.jpg").stat().st_size > 12e6
    upload(page, tmp_path / "p.jpg")
    expect(page.locator(".verdict")).to_have_text("rocket")
    before = logit(page)
    page.locator("button.concept").first.click()
    expect(page.locator("#where img.heat")).to_be_visible()
    press(page, "Switch it off")
    expect(page.locator("#verdict")).to_contain_text("What if")
    assert logit(page) < before
    slide_to(page, 1, "#score")
    settle(page)
    assert logit(page) > before
    press(page, "Reset all")
    assert logit(page) == before
    photo.resize((400, 300)).save(tmp_path / "rocket.heic")
    upload(page, tmp_path / "rocket.heic")
    expect(page.locator(".frame img")).to_have_js_property("naturalWidth", 400)


def test_an_example_has_the_heat_map_of_its_file(page):
    def heat():
        page.locator("button.concept").first.click()
        return page.locator("#where img.heat").get_attribute("src")

    of_the_example = heat()
    upload(page, example_path("lion"))
    assert heat() == of_the_example


def test_comparing_two_classes(page):
    press(page, "Example: cup")
    cup = logit(page)
    choose(page, "#why", "bowl")
    bowl = logit(page)
    choose(page, "#why", "the answer")
    choose(page, "#versus", "bowl")
    assert logit(page) == pytest.approx(cup - bowl, abs=0.02)
    against = page.locator("#explanation li:has(.bar.against)")
    assert against.count() == page.locator("#explanation .side ~ li").count() > 0
    expect(against.first).to_contain_text("Counts against")

    choose(page, "#versus", "table")
    page.locator("button.concept").first.click()
    press(page, "Switch it off")
    expect(page.locator(".verdict")).to_have_text("table")
    page.get_by_text("Show the arithmetic").click()
    expect(page.locator(".sum")).to_contain_text("The lead of cup over table")
    page.locator("#arithmetic .link").last.click()
    settle(page)
    expect(page.locator(".sum")).to_be_visible()
    expect(page.locator("#where")).to_be_visible()


def test_the_picture_and_its_answer_never_part(page):
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Choose a picture").click()
    expect(page.locator(".frame img")).to_be_visible()
    held = []
    page.route("**/page/upload*", lambda route: held.append(route))
    chooser.value.set_files(example_path("rocket"))
    page.get_by_alt_text("Example: cup").click()
    held[0].continue_()
    settle(page)
    expect(page.locator("#examples [aria-pressed=true] img")).to_have_attribute(
        "alt", "Example: cup"
    )
    expect(page.locator(".verdict")).to_have_text("cup")


def test_drop_paste_and_webcam(page):
    send = """async kind => {
      const data = new DataTransfer(), canvas = new OffscreenCanvas(kind.length * 9, 40);
      canvas.getContext("2d").fillRect(0, 0, 9, 9);
      data.items.add(new File([await canvas.convertToBlob()], kind + ".png"));
      const event = new Event(kind, {bubbles: true});
      event.dataTransfer = event.clipboardData = data;
      document.querySelector(".frame").dispatchEvent(event);
    }"""
    for kind in ("drop", "paste"):
        page.evaluate(send, kind)
        expect(page.get_by_alt_text(f"Your picture {kind}.png")).to_be_visible()
    expect(page.locator(".answer.unsure")).to_contain_text("None of these")
    press(page, "Use the webcam")
    press(page, "Take a picture")
    expect(page.get_by_alt_text("Your picture webcam 1.jpg")).to_be_visible()


def test_by_keyboard_alone(page):
    page.locator("#why").focus()
    for key in ("Tab", "Tab", "Shift+Tab", "Shift+Tab"):
        page.keyboard.press(key)
    page.get_by_role("button", name="Example: rocket").press("Enter")
    expect(page.locator(".verdict")).to_have_text("rocket")
    assert page.locator("select:open").count() == 0
    page.locator("button.concept").first.press("Enter")
    expect(page.locator("button.concept.chosen")).to_be_focused()
    page.get_by_role("tab", name="Explain").focus()
    for title in TABS[1:]:
        page.keyboard.press("ArrowRight")
        page.keyboard.press("Enter")
        expect(page.get_by_role("tab", selected=True)).to_have_text(title)


def test_edits_are_one_history_that_outlasts_a_retrain(page, browser, address, tmp_path):
    before, name = logit(page), concepts(page, "dynamic").first.inner_text()
    search(page, f"lion {name}").first.click()
    enter(page.locator("#rename"), "a great tawny cat")
    expect(page.locator("#model")).to_contain_text("my cifar100")
    open_tab(page, "Explain")
    assert "a great tawny cat" in concepts(page, "dynamic").all_inner_texts()
    assert logit(page) == before
    found = search(page, "ear").all_inner_texts()
    assert found and all(re.search(r"\bears?\b", text) for text in found)
    search(page, "whiskers, dry savanna")
    page.get_by_role("button", name="Delete all").click()
    choose(page, "#owner", "lion")
    enter(page.locator("#add"), "king of the dry savanna")
    expect(page.locator("#concepts li")).to_have_text(re.compile("king.*lion, but unused", re.S))
    press(page, "Refit")
    finish_jobs(page)
    refitted = page.locator("#edits .notice").inner_text()
    expect(page.locator("#concepts li")).to_contain_text("Counts for lion")
    open_tab(page, "Classifier")
    press(page, "Undo")
    open_tab(page, "Concepts")
    press(page, "Refit")
    finish_jobs(page)
    assert page.locator("#edits .notice").inner_text() == refitted

    open_tab(page, "Retrain")
    slide_to(page, 0.8)
    expect(page.locator("#result")).to_contain_text("Retrained at ratio 0.8")
    kept = HybridCBM.from_pretrained(download(page, "Download this model", tmp_path / "m.zip"))
    assert {"a great tawny cat", "king of the dry savanna"} <= set(kept.concepts.texts)
    assert "long whiskers" not in kept.concepts.texts
    with visiting(browser, address) as other:
        expect(concepts(other, "dynamic").first).to_have_text(name)
        open_tab(other, "Models")
        expect(other.locator("#own")).to_contain_text("None yet")


def test_the_classifiers_maps_and_the_mistakes_can_be_read(page):
    open_tab(page, "Mistakes")
    expect(page.locator("#mistakes")).to_contain_text(re.compile(r"Taken for.*% of 12", re.S))
    open_tab(page, "Classifier")
    for view, first in (
        ("Weights", r"apple and .* \(static, apple\)"),
        ("Concepts by concepts", r"1.00: (.*) and \1"),
        ("Classes by classes", "1.00: apple and apple"),
    ):
        choose(page, "#view", view)
        page.locator("#matrix img").hover(
            position={"x": 1, "y": 0.3} if "by con" not in view else {"x": 0, "y": 0}
        )
        expect(page.locator(".readout")).to_have_text(re.compile(first))
    choose(page, "#class", "lion")
    expect(page.locator("#weights tbody tr").first).to_contain_text("lion+1.00")


def test_the_ratio_retrains_when_asked_and_only_then(page):
    choose_model(page, "cifar10")
    expect(page.locator("#model")).to_contain_text(" 50 dynamic")
    open_tab(page, "Retrain")
    box = page.locator("#ratio-number")
    box.click()
    page.wait_for_timeout(600)
    expect(page.locator("#runs li")).to_have_count(0)
    enter(box, "0.8")
    expect(page.locator("#model")).to_contain_text(" 80 dynamic")
    expect(box).to_have_value("0.8")
    page.locator("#ratio [type=range]").press("ArrowLeft")
    expect(page.locator("#model")).to_contain_text(" 70 dynamic")
    enter(box, "7")
    expect(page.locator("[data-place=settings] .error")).to_contain_text("must be from 0 to 1")


def test_jobs_say_how_they_ended(page, tmp_path):
    choose_model(page, "cifar10")
    open_tab(page, "Retrain")
    press(page, "Sweep the ratio")
    search(page, "cat")
    press(page, "Delete")
    open_tab(page, "Retrain")
    expect(page.locator("#result")).to_contain_text("The sweep is in the plot")
    expect(page.locator("#plot [id^=run-]")).to_have_count(8)
    expect(page.locator("#plot #probe")).to_be_attached()
    expect(page.locator("#runs li", has_text="in use")).to_contain_text("Deleted")
    screenshot(page, "retrain")
    trial = page.locator("#runs li", has_text="ratio 0.2")
    assert (
        HybridCBM.from_pretrained(download(trial, "Download", tmp_path / "a.zip")).config.ratio
        == 0.2
    )
    press(trial, "Restore")
    search(page, "dog")
    press(page, "Delete")
    open_tab(page, "Retrain")
    press(page, "Check names")
    expect(page.locator("#runs li", has_text="in use")).to_contain_text("Checked the names")
    model = HybridCBM.from_pretrained(download(page, "Download this model", tmp_path / "b.zip"))
    used = np.flatnonzero(model.weights.any(0))
    assert "provisional" not in {model.concepts[index].origin for index in used}

    # A Cancel that arrives after the end.
    page.locator("#runs").evaluate(
        "at => at.insertAdjacentHTML('afterbegin', '<button data-do=cancel data-job=fit></button>')"
        " || at.firstChild.click()"
    )
    expect(page.locator("#status")).to_contain_text("it had already ended")
    choose_model(page, "cifar100")
    open_tab(page, "Retrain")
    press(page, "Retrain")
    press(page, "Cancel")
    expect(page.locator("#result")).to_contain_text("Retraining was cancelled")
    expect(page.locator("#runs li")).to_have_count(1)


def test_tabs_of_one_browser_share_the_work(page, address):
    other = visit(page.context, address)
    search(page, "large tawny")
    press(page, "Delete")
    other.bring_to_front()
    expect(other.locator("#explanation")).not_to_contain_text("large tawny")
    press(other, "Undo")
    expect(other.locator("#explanation")).to_contain_text("large tawny")


def test_loose_photos_become_an_explained_answer_in_eight_clicks(page, discs, tmp_path):
    page.evaluate("window.clicks = 0; addEventListener('mousedown', () => clicks++)")
    open_tab(page, "Train your own")
    for name, card in zip(COLOURS, page.locator(".card").all(), strict=True):
        card.locator(".title").click()
        page.keyboard.type(f"{name} disc")
        with page.expect_file_chooser() as chooser:
            card.get_by_text("Add pictures").click()
        chooser.value.set_files(sorted((discs / name).iterdir()))
    press(page, "Train")
    press(page, "Propose phrases")
    expect(page.locator("#trained .error")).to_contain_text("Training is under way")
    expect(page.locator("#trained")).to_contain_text("It gets 3 right of 3")
    expect(page.locator("#trained .answer")).to_contain_text("disc")
    assert page.evaluate("clicks") - 1 <= 8
    screenshot(page, "own")

    open_tab(page, "Explain")
    expect(page.locator("#examples")).to_contain_text("none of these")
    upload(page, discs / "blue" / "0.png")
    expect(page.locator(".verdict")).to_have_text("blue disc")
    screenshot(page, "explain-own")
    doomed = search(page, "blue disc").first
    name = doomed.inner_text()
    doomed.click()
    expect(page.locator("#detail figcaption").first).to_have_text("blue disc")
    press(page, "Delete")
    choose_model(page, "grocery")
    press(page.locator("#own"), "Open")
    path = download(page, "Download this model", tmp_path / "mine.zip")
    assert name not in HybridCBM.from_pretrained(path).concepts.texts
    page.locator("#about [type=file]").set_input_files(path)
    expect(page.locator("#own li")).to_have_count(2)
    enter(page.locator("#own .title").first, "copy")
    expect(page.locator("#model")).to_contain_text("Model copy:")
    page.locator("#own summary").first.click()
    press(page, "Delete it and its history for good")
    expect(page.locator("#own .title")).to_have_value("my model")


def test_cards_keep_their_pictures_and_phrases(page, discs, tmp_path):
    search(page, "large tawny")
    press(page, "Delete")
    open_tab(page, "Train your own")
    cards = page.locator(".card")
    red, green, blue = cards.all()
    enter(red.locator(".title"), "red")
    enter(green.locator(".title"), "green")
    red.locator(".phrases summary").click()
    enter(red.get_by_label("A new phrase"), "a stop light")
    press(page, "Train from the names alone")
    expect(page.locator("#model")).to_contain_text(re.compile("2 classes.*untested", re.S))

    (shutil.copytree(discs, tmp_path / "shop") / "blue" / "empty.jpg").touch()
    page.locator("#zip").set_input_files(
        shutil.make_archive(tmp_path / "a", "zip", tmp_path, "shop")
    )
    expect(page.locator("[data-place=add-all] .remarks")).to_contain_text(
        "Skipped a.zip/shop/blue/empty.jpg: it is empty"
    )
    page.locator("#folder").set_input_files(discs)
    expect(page.locator("[data-place=add-all]")).to_contain_text("Added 0 pictures")
    press(page, "Propose phrases")
    finish_jobs(page)
    phrases = red.locator(".phrases li")
    expect(phrases.first.locator("input")).to_have_value("a stop light")
    expect(phrases.nth(1).locator("img")).to_have_count(3)

    enter(red.locator(".title"), "green")
    expect(red.locator(".error")).to_contain_text("To join the two, use Merge")
    enter(red.locator(".title"), "scarlet")
    red.locator(".strip button").first.click()
    press(red, "Move")
    green.locator(".strip button").first.click()
    press(green, "Remove picture")
    expect(cards.locator(".total")).to_have_text(["3 pictures", "4 pictures", "4 pictures"])
    press(page, "Bring back what I last removed")
    screenshot(page, "cards")
    blue.get_by_text("Merge into another class").click()
    press(blue, "Merge")
    expect(cards.locator(".total")).to_have_text(["7 pictures", "5 pictures"])
    open_tab(page, "Models")
    expect(page.locator("#own li").last).to_contain_text("Deleted “large tawny")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_nothing_is_off_the_screen(browser, address, scheme):
    with visiting(browser, address, 390, color_scheme=scheme, has_touch=True) as page:
        page.locator("button.concept").last.tap()
        expect(page.locator("#where")).to_be_in_viewport()
        open_tab(page, "Concepts")
        page.get_by_role("button", name="Delete").nth(40).tap()
        expect(page.locator("#status .notice")).to_be_in_viewport()
        for title in TABS:
            open_tab(page, title)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            screenshot(page, f"phone-{scheme}-{title}")


def test_a_reload_and_a_cut_lose_nothing(page):
    upload(page, example_path("rocket"))
    search(page, "rocket")
    press(page, "Delete")
    page.locator("#add").fill("half typed")
    page.reload()
    expect(page.locator("#add")).to_have_value("half typed")
    page.context.set_offline(True)
    page.get_by_role("button", name="Delete", exact=True).first.click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.wait_for_timeout(3000)
    page.context.set_offline(False)
    settle(page)

    def lose_one_answer(route):
        if lost or '"undo"' not in route.request.post_data:
            route.continue_()
        else:
            lost.append(route.fetch())
            route.abort()

    lost = []
    page.route("**/page/act", lose_one_answer)
    press(page, "Undo")
    assert lost
    open_tab(page, "Retrain")
    expect(page.locator("#runs li")).to_have_text(
        [re.compile(p) for p in ("Deleted", "in use", "Copied")]
    )
    open_tab(page, "Explain")
    expect(page.locator(".verdict")).to_have_text("rocket")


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
