"""Shared fits, exports, and a server that only explains."""

import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from browsing import app, download, open_tab, screenshot, upload, visiting, with_encoder
from gradio_client import Client, handle_file
from helpers import run_cli
from playwright.sync_api import expect
from visitor import Visitor, server_for

from hybridcbm.model import editing
from hybridcbm.pipeline import Pipeline
from hybridcbm.ui import page as pages
from hybridcbm.ui.server import READ_ONLY


def test_visitors_share_a_fit_and_keep_their_own_edits(trained, tmp_path, monkeypatch):
    server = server_for(trained, tmp_path, is_public=True, workspace_bytes=10**9, idle_seconds=600)
    fits, fit = [], Pipeline.fit
    monkeypatch.setattr(Pipeline, "fit", lambda *given: fits.append(1) or fit(*given))
    visitors = [Visitor(server, digit * 64) for digit in "123"]
    first = visitors[0].workspace.history
    model = first.own().model
    renamed = editing.renamed(model, 0, "my own name", model.bank.name_vectors[0])
    first.add(first.own(), renamed, "Renamed", "edit")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda each: each.do("retrain", ratio="0.2"), visitors)) == [[]] * 3
    models = [each.workspace.history.in_use().model for each in visitors]
    assert (len(fits), {each.config.ratio for each in models}) == (1, {0.2})
    assert ["my own name" in each.bank.texts for each in models] == [True, False, False]
    assert visitors[1].do("retrain", ratio="0.2", shots="2") == []
    assert len(fits) == 2


@pytest.mark.parametrize("action", sorted(pages._ACTIONS.keys() - {"ask", "forget", "dismiss"}))
def test_a_read_only_server_refuses_every_change(action, trained, tmp_path):
    (server := server_for(trained, tmp_path)).read_only = True
    visitor = Visitor(server)
    assert visitor.do(action, ratio="0", key="offered:cifar10", source="cifar10") == [READ_ONLY]
    assert visitor.workspace.history.in_use().model is server.library.first.model


def test_a_read_only_server_explains_a_fast_model(training_flags, photos, browser, tmp_path):
    assert run_cli("train", *training_flags, "--encoder-mode", "fast", "--out", tmp_path).code == 0
    picture = next(photos.glob("test/*Red*/*.png"))
    with app("--model", tmp_path, "--read-only") as address, visiting(browser, address) as page:
        with_encoder(page)
        upload(page, picture)
        expect(page.locator("#verdict")).to_contain_text("red", ignore_case=True)
        expect(page.get_by_role("tab")).to_have_text(["Explain", "Classifier"])
        expect(page.locator("[data-download], #undo")).to_have_count(0)
        screenshot(page, "read-only")
        asked = page.request.post(f"{address}/page/download", data={}, headers={"x-workspace": ""})
        assert asked.text() == READ_ONLY
        client = Client(address, verbose=False)
        assert list(client.view_api(return_format="dict")["named_endpoints"]) == ["/explain"]
        assert (
            "red" in client.predict(handle_file(picture), api_name="/explain")["class_name"].lower()
        )


def test_the_app_offers_an_export(trained, browser, tmp_path):
    with app("--model", trained) as address, visiting(browser, address) as page:
        with_encoder(page)
        open_tab(page, "Models")
        path = download(page, "Export for other programs", tmp_path / "export.zip")
        screenshot(page, "export")
    names = [name.partition("/")[2] for name in zipfile.ZipFile(path).namelist()]
    assert names == ["model.json", "model.onnx", "pixels.py", "predict.py"]
