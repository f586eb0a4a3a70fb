"""The workspace's limits and its format."""

import os
import shutil
import sqlite3
from pathlib import Path

import pytest
from visitor import Visitor, server_for

from hybridcbm import HybridCBM, HybridCBMError
from hybridcbm.ui.messages import for_the_page
from hybridcbm.ui.page import _ACTIONS, TABS

FORMAT_1 = Path(__file__).parents[1] / "format-1" / "workspace"


def test_looking_costs_no_disk_and_idle_work_expires(trained, tmp_path):
    server = server_for(trained, tmp_path, is_public=True, visitors=2, workspace_bytes=10**7)
    first, second, third = (Visitor(server, digit * 64) for digit in "123")
    third.do("look", tab="retrain")
    first.do("add_class")
    second.do("add_class")
    with pytest.raises(HybridCBMError, match="no room"):
        third.do("add_class")
    os.utime(folder := first.workspace.folder, (0, 0))
    server.workspaces.expire()
    assert not folder.exists() and len(second.workspace.draft.classes()) == 4
    assert third.do("add_class") == []
    with pytest.raises(HybridCBMError, match="no key"):
        Visitor(server, "guess").do("add_class")


def test_the_history_and_the_disk_level_off(trained, tmp_path):
    visitor, sizes = Visitor(server_for(trained, tmp_path, steps=3)), []
    for _ in range(6):
        assert visitor.do("retrain", ratio="1") == []
        sizes.append(visitor.workspace.size())
    assert sizes[-1] == sizes[-3]
    assert [visitor.do("undo") for _ in "123"] == [[], [], ["There is nothing to undo."]]


def test_a_full_workspace_refuses_and_keeps_its_work(trained, tmp_path):
    visitor = Visitor(server_for(trained, tmp_path, is_public=True, workspace_bytes=1000))
    assert "are full" in visitor.do("retrain", ratio="1")[0]
    assert visitor.workspace.history.in_use().step is None


def test_nonsense_gets_a_message_or_is_ignored(trained, tmp_path):
    visitor = Visitor(server_for(trained, tmp_path))
    for value in ("", "-1", "nan", "1e99", "\ud800", ["x"], None):
        names = "id into step key concept name phrase what ratio picture class of versus if:0 cards"
        form = dict.fromkeys(names.split(), value)
        for action in _ACTIONS:
            assert not any("failed" in error for error in visitor.do(action, **form))
        for tab in TABS:
            visitor.do("look", tab=tab, **form)
            assert 'role="tabpanel"' in visitor.html


def test_advice_is_possible_on_the_page(tmp_path):
    text = (
        f"{tmp_path}/pictures/ab12/a.png is odd. Try --classes. --balanced helps. Run `hybridcbm`."
    )
    assert for_the_page(text, tmp_path) == "a.png is odd. “Treat all classes alike” helps."


def test_format_1_opens_whole_and_a_newer_one_is_refused(trained, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "workspace")
    workspace = Visitor(server_for(trained, folder)).workspace
    used = workspace.history.in_use()
    assert [step["kind"] for step in workspace.history.steps(used).values()] == ["edit", "fit"]
    assert (used.name, len(used.model.data.class_names) > 1) == ("kept", True)
    (card, *_), (phrase,) = workspace.draft.classes(), workspace.draft.phrases()
    assert (card["name"], card["count"], phrase["text"]) == ("navy", 1, "navy dot")
    assert workspace.album.path(workspace.draft.pictures()[0]["id"]).is_file()
    sqlite3.connect(folder / "workspace.sqlite").execute("PRAGMA user_version = 2")
    with pytest.raises(HybridCBMError, match=r"format 2.*Upgrade"):
        server_for(trained, folder)


def test_refit_in_python_keeps_edits_too(trained):
    model = HybridCBM.from_pretrained(trained)
    edited = model.rename_concept(0, "mine").rename_concept(len(model.concepts) - 1, "learned")
    edited = edited.add_concept("added", 0)
    assert {"mine", "learned", "added"} <= set(edited.refit(ratio=1).refit(seed=3).concepts.texts)
    assert {"mine", "learned", "added"} - set(edited.refit(ratio=0).concepts.texts) == {"learned"}
