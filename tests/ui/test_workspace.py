"""The workspace's limits, its format, and many visitors at once, with no browser."""

import html
import json
import logging
import os
import re
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from helpers import COLOURS, save_textured
from visitor import Visitor, server_for

from hybridcbm import HybridCBMError
from hybridcbm.data.pipeline import Pipeline
from hybridcbm.encoders.base import Encoder
from hybridcbm.ui.jobs import Cancelled, Job, Lane
from hybridcbm.ui.page import Act, Message, Page
from hybridcbm.ui.places import concepts, explain, fitting, header, pictures, training
from hybridcbm.ui.visit import View

pytestmark = pytest.mark.slow
PUBLIC = {"is_public": True, "workspace_bytes": 10**9}
FORMAT_1 = Path(__file__).parents[1] / "format-1" / "workspace"
# The last release made this: 12 discs were trained on, and a concept was renamed. Then a label was
# accepted, a yellow class was added, a picture was removed, and another was asked about.
TRAINED_IN_FORMAT_1 = Path(__file__).with_name("workspace-1")


@pytest.fixture(scope="module")
def bundled(trained, tmp_path_factory):
    return server_for(trained, tmp_path_factory.mktemp("workspace"))


def titles(visitor):
    visit = visitor.visit
    return [row["title"] for row in visit.workspace.projects.history(visit.project.key)][::-1]


def sizes(visitor):
    return {card.name: card.count for card in visitor.visit.cards.classes if card.name}


def test_looking_costs_no_disk_and_idle_work_expires(trained, tmp_path):
    server = server_for(trained, tmp_path, visitors=2, **PUBLIC)
    first, second, third = (Visitor(server, digit * 64) for digit in "123")
    assert third.do(header.open_project, "ready:cifar10") == []
    assert first.do(pictures.add_class) == second.do(pictures.add_class) == []
    assert "no room" in third.do(pictures.add_class)[0]
    os.utime(folder := first.visit.workspace.folder, (0, 0))
    server.workspaces.tidy()
    assert not folder.exists() and len(second.visit.cards.classes) == 4
    assert "no key" in Visitor(server, "guess").do(pictures.add_class)[0]
    assert third.do(pictures.add_class) == []


def test_the_history_levels_off_and_stores_the_pictures_once(trained_with_regions, tmp_path):
    visitor = Visitor(server_for(trained_with_regions, tmp_path, steps=3))
    for ratio in (1, 0.2, 0.8, 0.4):
        assert visitor.do(fitting.retrain, {"ratio": ratio}) == []
    copies = list(tmp_path.glob("models/*/pictures-*"))
    # The first model stays too, since it holds the pictures that the cards inherit.
    assert (len(copies), len({file.stat().st_ino for file in copies})) == (4, 1)
    assert [len(visitor.undo()) for _ in "123"] == [0, 0, 1]
    key = visitor.visit.project.key
    assert visitor.do(header.delete_project) == [] and list(tmp_path.glob("models/*"))
    assert visitor.do(header.erase_project, key) == []
    assert not list(tmp_path.glob("models/*"))


def test_a_full_workspace_refuses_and_keeps_its_work(trained, textured_photos, tmp_path):
    visitor = Visitor(server_for(trained, tmp_path / "a", is_public=True, workspace_bytes=1000))
    assert "are full" in visitor.do(fitting.retrain, {"ratio": 1})[0]
    assert visitor.visit.project.is_ready_made

    visitor = Visitor(server_for(trained, tmp_path / "b", pictures=15, **PUBLIC))
    visitor.do(header.new_project)
    assert visitor.add(textured_photos / "red", card="class-1") == []
    assert "the limit is 15" in visitor.add(textured_photos / "blue", card="class-2")[0]
    assert len(list(visitor.visit.workspace.album.folder.iterdir())) == 10


def test_20_visitors_share_fits_and_cross_nothing(trained, tmp_path, monkeypatch):
    server, fits, fit = server_for(trained, tmp_path, **PUBLIC), [], Pipeline.fit
    monkeypatch.setattr(Pipeline, "fit", lambda *given: fits.append(1) or fit(*given))
    visitors = [Visitor(server, f"{number:064}") for number in range(20)]
    assert (
        visitors[0].do(concepts.rename_concept, server.library.first.bank[0].id, "my own name")
        == []
    )

    def work(number):
        visitor, class_id = visitors[number], server.library.first.data.class_ids[0]
        errors = visitor.do(pictures.rename_class, class_id, f"class of {number}")
        return errors + visitor.do(fitting.retrain, {"ratio": (0.2, 0.8)[number % 2]})

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(work, range(20))) == [[]] * 20
    assert len(fits) == 3
    for number, visitor in enumerate(visitors):
        assert visitor.model.config.ratio == (0.2, 0.8)[number % 2]
        assert visitor.visit.cards.classes[0].name == f"class of {number}"
        assert ("my own name" in visitor.model.bank.texts) == (number == 0)


def test_one_tab_renames_while_others_poll_and_nothing_hangs(trained, tmp_path):
    server = server_for(trained, tmp_path, **PUBLIC)
    writer, is_done = Visitor(server), threading.Event()
    writer.do(header.new_project)

    def poll():
        reader, names = Visitor(server), set()
        while not is_done.wait(0.005):
            names.add(reader.visit.cards.classes[0].name)
        return names

    with ThreadPoolExecutor(3) as pool:
        polls = [pool.submit(poll) for _ in "123"]
        errors = [writer.do(pictures.rename_class, "class-1", f"name {n}") for n in range(60)]
        is_done.set()
        assert not any(errors) and all(len(each.result(60)) > 1 for each in polls)


def test_undo_in_a_stale_tab_is_refused(trained, tmp_path):
    visitor = Visitor(server_for(trained, tmp_path))
    visitor.do(pictures.add_class)
    stale = visitor.visit.project.step.id
    visitor.do(pictures.add_class)
    assert "changed meanwhile" in visitor.do(header.undo, stale)[0]


def test_a_full_lane_refuses_and_a_cancelled_job_leaves_it():
    lane, gate, is_running, second = Lane(1, "busy"), threading.Event(), threading.Event(), Job("")
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(lane.run, Job(""), lambda: is_running.set() or gate.wait(60))
        is_running.wait()
        waiting = pool.submit(lane.run, second, lambda: "ran")
        Job("").wait_until(lambda: "Waiting for 1" in second.status[0], "")
        with pytest.raises(HybridCBMError, match="busy"):
            lane.run(Job(""), bool)
        second.cancelled.set()
        with pytest.raises(Cancelled):
            waiting.result()
        gate.set()
        assert first.result() and lane.run(Job(""), lambda: "free") == "free"


def test_unconfirmed_suggestions_are_learnt_from_but_never_test(trained, tmp_path):
    visitor = Visitor(server_for(trained, tmp_path / "workspace"))
    visitor.do(header.new_project)
    assert visitor.add(save_textured(tmp_path / "known", COLOURS, 6)) == []
    assert visitor.do(training.train) == []
    pile = save_textured(tmp_path / "pile", {"red": COLOURS["red"]}, 5, seed=1) / "red"
    assert visitor.add(*pile.iterdir()) == [] and not visitor.visit.project.is_behind
    assert visitor.do(pictures.set_option, "learns_from_suggestions", True) == []
    assert visitor.do(training.train) == []
    train = visitor.model.data.splits["train"]
    assert train.is_confirmed.sum() == 18 < len(train)
    assert len(visitor.visit.cards.unsorted) == 5


def test_a_table_column_keeps_pictures_together(trained, tmp_path):
    photos = save_textured(tmp_path / "photos", COLOURS, 4)
    files = sorted(photos.rglob("*.png"))
    rows = [f"{f.relative_to(photos)},{f.parent.name},p{n // 2}" for n, f in enumerate(files)]
    (photos / "metadata.csv").write_text("\n".join(["file_name,label,patient", *rows]))
    visitor = Visitor(server_for(trained, tmp_path / "workspace"))
    visitor.do(header.new_project)
    assert visitor.add(photos) == []
    assert visitor.visit.workspace.album.headings(visitor.visit.project.key) == ["patient"]
    assert (
        visitor.do(pictures.set_option, "group_by", "patient") == visitor.do(training.train) == []
    )
    assert len(set(visitor.model.data.pictures.groups.tolist())) <= 6


def test_a_message_has_no_path_and_no_advice_for_the_command_line(trained, tmp_path):
    visitor, log = Visitor(server_for(trained, tmp_path)), logging.getLogger("hybridcbm.data")

    def work():
        log.warning("One class is rare.", extra={"advice": "--balanced helps."})
        raise HybridCBMError(f"{tmp_path}/pictures/{'ab' * 16}/a.png is odd.", "Try --classes.")

    visitor.do(lambda visit: visit.start(Job("Trying"), work))
    message = header.draw(visitor.visit, is_empty=False)["message"]
    assert "<b>a.png is odd.</b> One class is rare. “Treat all classes alike”" in message
    assert "--" not in message


def test_pictures_of_no_class_several_labels_and_tiles_reach_the_model(trained, tmp_path):
    visitor = Visitor(server_for(trained, tmp_path / "workspace"))
    visitor.do(header.new_project)
    photos = save_textured(tmp_path / "photos", COLOURS | {"none of these": (128, 128, 128)}, 5)
    assert visitor.add(photos) == visitor.do(pictures.set_option, "tiles", "2") == []
    assert len(sizes(visitor)) == 4
    assert visitor.do(training.train) == []
    model = visitor.model
    assert (model.data.class_names, len(model.data.others)) == (("blue", "green", "red"), 5)
    assert model.tiles == 2 and titles(visitor)[-1] == "Trained on 15 pictures and 5 of no class"

    assert visitor.do(concepts.delete_concepts, model.bank.ids[:1]) == []
    assert visitor.do(pictures.set_option, "tiles", "1") == []
    assert "only for the tiles" in visitor.do(training.train)[0]
    assert visitor.undo() == visitor.undo() == []
    blue, green, _ = (card for card in visitor.visit.cards.classes if card.is_class)
    assert visitor.do(pictures.add_label, green.id, blue.pictures[:3]) == []
    assert visitor.do(pictures.remove_label, blue.id, [blue.pictures[0], blue.pictures[4]]) == []
    assert sizes(visitor).items() >= {"blue": 3, "green": 8}.items()
    assert visitor.visit.cards.unsorted == (blue.pictures[4],)
    assert visitor.do(training.train) == [] and visitor.model.data.is_multi_label


@pytest.mark.parametrize("name", ["animals", "cifar10", "cifar100", "grocery"])
def test_a_bundled_model_opens_on_examples_that_it_answers(name, bundled):
    visitor = Visitor(bundled)
    visitor.do(header.open_project, f"ready:{name}")
    tokens = re.findall(r"(?:example|model):[\w.-]+", explain.draw(visitor.visit)["examples"])
    for token in tokens:
        visitor.do(explain.look_at, token)
        drawing = explain.draw(visitor.visit)
        verdict = re.search(r'"verdict">(.*?)<', drawing["answer"])[1]
        assert token == f"example:{verdict}.jpg" or f"<b>{verdict}</b>" in drawing["photo_frame"]
    assert tokens


def encoded_counts(monkeypatch, meanwhile=lambda: None):
    """A list that grows by the number of pictures in each pass of an encoder."""
    counts, encode = [], Encoder.encode_packed

    def counting(encoder, files, *rest):
        counts.append(len(files))
        meanwhile()
        return encode(encoder, files, *rest)

    monkeypatch.setattr(Encoder, "encode_packed", counting)
    return counts


@pytest.mark.parametrize("is_public", [False, True])
def test_a_table_is_encoded_once_and_a_forgotten_picture_leaves_nothing(
    is_public, trained_with_regions, textured_photos, tmp_path, monkeypatch
):
    visitor = Visitor(server_for(trained_with_regions, tmp_path, is_public=is_public))
    files = [(file, f"{n}.png") for n, file in enumerate(sorted(textured_photos.glob("*/*"))[:3])]
    counts = encoded_counts(monkeypatch)
    assert visitor.do(explain.ask, files) == []
    first = visitor.visit.kept("batch")["rows"]
    assert visitor.do(explain.explain_again) == []
    assert visitor.visit.kept("batch")["rows"] == first and len(first) == 3
    assert sum(counts) == (6 if is_public else 3)

    album = visitor.visit.workspace.album
    assert bool(list(album.folder.glob("*/*.sqlite"))) != is_public
    for number in album.asked(visitor.visit.project.key):
        visitor.do(explain.forget, f"own:{number}")
    assert list(album.folder.iterdir()) == []


def test_a_table_goes_on_without_a_picture_that_is_forgotten_meanwhile(
    trained_with_regions, textured_photos, tmp_path, monkeypatch
):
    visitor = Visitor(server_for(trained_with_regions, tmp_path))
    files = [(file, f"{n}.png") for n, file in enumerate(sorted(textured_photos.glob("*/*"))[:3])]
    encoded_counts(monkeypatch, lambda: explain.forget(visitor.visit, "own:3"))
    assert visitor.do(explain.ask, files) == []
    assert [row["picture"] for _, row in visitor.visit.kept("batch")["rows"]] == ["0.png", "1.png"]


@pytest.mark.parametrize("later, listed", [(1, "012345"), (2, "67")])
def test_an_upload_while_a_batch_is_being_read_leaves_the_latest_table_whole(
    later, listed, trained_with_regions, textured_photos, tmp_path, monkeypatch
):
    visitor, read = Visitor(server_for(trained_with_regions, tmp_path)), explain.readable_content
    files = [(file, f"{n}.png") for n, file in enumerate(sorted(textured_photos.glob("*/*")))]

    def reading(file, most_bytes):
        if Path(file).name == "4.png":
            explain.ask(visitor.visit, files[6 : 6 + later])
            while len(visitor.visit.jobs) > 1:
                time.sleep(0.01)
        return read(file, most_bytes)

    monkeypatch.setattr(explain, "_RECENT", 2)
    monkeypatch.setattr(explain, "readable_content", reading)
    assert visitor.do(explain.ask, files[:6]) == []
    assert "".join(row["picture"][0] for _, row in visitor.visit.kept("batch")["rows"]) == listed
    assert list((tmp_path / "incoming").iterdir()) == []


def test_only_a_sliders_own_action_sets_it_again(trained, tmp_path):
    page = Page(server_for(trained, tmp_path))

    def changed_by(number, do, *values):
        message = Message(key="", tab="", number=number)
        facts = re.search(r'data-facts="(.*?)"', page.draw(message)["bridge"])[1]
        message.shown = json.loads(html.unescape(facts))["shown"]
        message.act = Act(do=do, project="", state="", arguments="[]", values=values)
        page.hear(message)
        return page.draw(message)

    assert "ratio" not in changed_by(1, "reset")
    assert changed_by(2, "set_ratio", 7)["ratio"]["value"] == 0.5


def test_format_2_opens_whole(trained, tmp_path):
    folder = shutil.copytree(TRAINED_IN_FORMAT_1, tmp_path / "workspace")
    (folder / "workspace.sqlite").unlink()
    with closing(sqlite3.connect(folder / "workspace.sqlite")) as link:
        link.executescript(Path(__file__).with_name("workspace-2.sql").read_text("utf-8"))
    visitor = Visitor(server_for(trained, folder))
    visit = visitor.visit
    assert sizes(visitor) == {"navy": 3, "green": 5, "red": 3, "yellow": 1}
    assert len(titles(visitor)) == 6 and "my own name" in visit.model.bank.texts
    assert [path.name for path in visit.workspace.album.asked("1").values()] == ["asked.png"]
    assert "2 files" in explain.draw(visit)["batch_table"]
    assert "cut off" in visit.workspace.notices(visit.project)[0].lines[0]
    assert (folder / "workspace-2.sqlite").is_file()


def test_format_1_opens_as_projects_and_a_newer_one_is_refused(trained, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "workspace")
    visitor = Visitor(server_for(trained, folder))
    assert (visitor.visit.project.name, len(titles(visitor))) == ("kept", 2)
    with closing(sqlite3.connect(folder / "workspace-1.sqlite")) as link:
        assert link.execute("SELECT name FROM models").fetchall() == [("kept",)]
    edited = visitor.model.bank.texts
    assert visitor.undo() == [] and visitor.model.bank.texts != edited
    (draft,) = visitor.visit.workspace.projects.names().keys() - {visitor.visit.project.key}
    visitor.view = View(draft)
    card = visitor.visit.cards.classes[0]
    assert (card.name, card.phrases) == ("navy", ("navy dot",))
    assert [
        path.is_file() for path in visitor.visit.workspace.album.paths(card.pictures).values()
    ] == [True]
    with closing(sqlite3.connect(folder / "workspace.sqlite")) as link:
        link.execute("PRAGMA user_version = 4")
    with pytest.raises(HybridCBMError, match=r"format 4.*Upgrade"):
        server_for(trained, folder)


def test_cards_of_format_1_join_the_model_that_was_trained_from_them(trained, tmp_path):
    visitor = Visitor(server_for(trained, shutil.copytree(TRAINED_IN_FORMAT_1, tmp_path / "moved")))
    visit = visitor.visit
    assert list(visit.workspace.projects.names().values()) == ["discs"]
    assert visit.project.is_behind and "my own name" in visit.model.bank.texts
    assert sizes(visitor) == {"blue": 3, "green": 5, "red": 3, "yellow": 1}
    assert visit.cards.about == "discs" and visit.cards.classes[0].phrases == (
        "blue dot",
        "blue ball",
    )
    assert all(Path(file).is_file() for file in visit.model.data.pictures.files)
    assert [path.name for path in visit.workspace.album.asked("1").values()] == ["asked.png"]
    for expected in ({"blue": 3, "green": 4}, {"blue": 4, "yellow": 1}):
        assert visitor.undo() == [] and sizes(visitor).items() >= expected.items()
    assert visitor.undo() == [] and not visitor.visit.project.is_behind
