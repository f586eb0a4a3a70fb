"""The whole loop, by the manual's own commands: train in two processes, push, serve, retrain."""

import gzip
import json
import re
import shutil

import pytest
from browsing import app, said, slide_to, upload, visiting
from chat_server import chat_server
from hub_server import WRITER, hub_server
from manual import blocks, like_a_clone, shell
from miniatures import assertion, cub
from playwright.sync_api import expect

LOOKS = {
    "albatross": ["long gray wings", "hooked bill", "dark brown body", "black webbed feet"],
    "cardinal": ["bright red feathers", "pointed crest", "thick orange bill", "black face mask"],
}


def write_inputs(data, photos):
    cub(data / "cub")
    shutil.copytree(photos / "val" / "001.Red_Disc", data / "train2014")
    coco = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in range(3)],
        "annotations": [{"image_id": n, "caption": f"A red ball, number {n}."} for n in range(3)],
    }
    (data / "captions_train2014.json").write_text(json.dumps(coco))
    edge = assertion("/c/en/bird", "/c/en/wing", surfaceText="[[A bird]] has [[wings]]")
    (data / "conceptnet-assertions-5.7.0.csv.gz").write_bytes(gzip.compress(edge.encode()))


def describe(request):
    name = next(name for name in LOOKS if name in request.text.lower())
    return json.dumps(LOOKS[name])


@pytest.mark.slow
def test_train_push_serve_and_retrain(browser, tiny_encoder, photos, tmp_path):
    settings, commands = blocks("docs/reproduce.md", "sh", "Train at scale")
    like_a_clone(tmp_path)
    write_inputs(tmp_path / "data", photos)
    with hub_server() as hub, chat_server(describe) as chat:
        hub.add("lab/encoder", tiny_encoder)
        small = f"OWNER=me GPUS=2 ENCODER=lab/encoder SIZE=tiny EPOCHS=5 SERVER={chat.url}\n"
        env = hub.environment(tmp_path / "trainer", WRITER) | {"OPENAI_API_KEY": ""}
        env |= {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
        assert shell(settings + small + commands, tmp_path, env).count("Pushed to") == 2
        assert [len(hub.models[name].commits) for name in ("me/translator", "me/cub")] == [2, 2]
        shutil.rmtree(tmp_path / "runs")

        with (
            app("--model", "me/cub", env=hub.environment(tmp_path / "reader")) as address,
            visiting(browser, address) as page,
        ):
            upload(page, next((tmp_path / "data" / "cub").rglob("*.jpg")))
            expect(page.locator(".verdict")).to_have_text(re.compile("lbatross|ardinal"))
            expect(page.locator("#reason_list .dynamic .reason").first).to_be_visible()
            slide_to(page, 0)
            said(page, "Retrained at ratio 0")
            expect(page.locator("#reason_list .dynamic")).to_have_count(0)
    assert list((tmp_path / "reader").rglob("translator.json"))
