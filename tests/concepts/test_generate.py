import json
import time
from itertools import count, product

import pytest
from chat_server import HANG, Raw, chat_server, failure
from helpers import free_port, refusal, run_cli

from hybridcbm.data.candidates import read_concept_file
from hybridcbm.language.llm import local, served
from hybridcbm.language.llm.writer import phrases_in
from hybridcbm.runtime.files import cache_dir

KEY = "made-up-key-for-this-test"
LIST = json.dumps(["pointed ears", "long whiskers", "soft gray fur", "green eyes"])


@pytest.fixture(autouse=True)
def own_folder(empty_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYBRIDCBM_SERVER_KEY", raising=False)


@pytest.fixture
def waits(monkeypatch):
    """The pauses that the client asks for, which are then skipped."""
    asked = []
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked


def command(server, *flags, classes="cat,dog"):
    fixed = ["--model", "m", "--server", server.url, "--per-class", 3]
    return ["concepts", *fixed, *(["--classes", classes] if classes else []), *flags]


def saved(tmp_path):
    return json.loads((tmp_path / "concepts.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("reply", "phrases"),
    [
        ('["Hooked bill", "webbed  feet."]', ["hooked bill", "webbed feet"]),
        ('Here:\n```json\n[\n "long, thin bill",\n]\n```\nSee [1].', ["long, thin bill"]),
        ('["black tail", "a long, dark br', ["black tail"]),
        ('["tail", 7, ["red crest"], "it has a tail that is so long that it drags"]', []),
        ("- black tail\n- red crest", []),
        ("I'm sorry, I can't help with a large request.", []),
        ("\x00{]] 0x7f [<b>red</b> ???\n- \n: \n:", []),
    ],
)
def test_only_the_short_strings_of_a_json_list_are_phrases(reply, phrases):
    assert phrases_in(reply) == phrases


def test_the_five_prompts_give_a_concept_file(tmp_path):
    name = 'F/A-18 {0} "%s" é'
    (tmp_path / "classes.txt").write_text(f"cat\n{name}\n", encoding="utf-8")
    with chat_server(lambda request: LIST) as server:
        result = run_cli(*command(server, "--super-class", "toy", classes="classes.txt"))
    assert "6 model-written phrases" in result.out
    phrases = ["pointed ears", "long whiskers", "soft gray fur"]
    assert read_concept_file(tmp_path / "concepts.json") == {"cat": phrases, name: phrases}
    aspects = ("looks like", "appearance", "color", "pattern", "shape")
    for request, aspect in zip(server.requests[5:], aspects, strict=True):
        assert aspect in request.text and f'toy "{name}"' in request.text


def test_a_classs_own_name_and_near_duplicates_go(tmp_path):
    listed = ["grey fur", "gray furs", "fur and gray", "orange paws", "cat's flat nose", "fat cats"]
    with chat_server(lambda request: json.dumps(listed)) as server:
        result = run_cli(*command(server, "--per-class", 500, classes="cat,orange"))
    assert saved(tmp_path)["cat"] == ["grey fur", "orange paws"]
    assert saved(tmp_path)["orange"] == ["grey fur", "cat's flat nose", "fat cats"]
    assert "ran out of new phrases" in result.err and len(server.requests) == 2 * 3 * 5


def test_it_asks_until_there_are_500(tmp_path):
    made_up = ("".join(letters) for letters in product("bcdfgklmnp", repeat=4))

    def fresh(request):
        return json.dumps([f"red {next(made_up)}" for _ in range(25)])

    with chat_server(fresh) as server:
        assert run_cli(*command(server, "--per-class", 500)).code == 0
    assert [len(set(phrases)) for phrases in saved(tmp_path).values()] == [500, 500]
    assert len(server.requests) == 40


def test_class_names_come_from_the_pictures(photos, tmp_path):
    with chat_server(lambda request: LIST) as server:
        assert run_cli(*command(server, "--data", photos, classes=None)).code == 0
    assert list(saved(tmp_path)) == ["Red Disc", "Green Disc", "Blue Disc"]


def test_an_edited_file_is_never_replaced(tmp_path):
    path = tmp_path / "concepts.json"
    with chat_server(lambda request: LIST) as server:
        assert run_cli(*command(server)).code == 0
        assert run_cli(*command(server, "--per-class", 4)).code == 0
        assert len(saved(tmp_path)["cat"]) == 4 and len(server.requests) == 10
        path.write_text(edited := path.read_text().replace("green", "amber"))
        assert "was edited" in refusal(*command(server, "--seed", 1))
        assert path.read_text() == edited and len(server.requests) == 10


def test_nor_is_one_that_appears_during_the_run(tmp_path):
    def reply(request):
        (tmp_path / "concepts.json").write_text("{}")
        return LIST

    with chat_server(reply) as server:
        assert "was edited" in refusal(*command(server))
    assert saved(tmp_path) == {}


def test_a_stopped_run_goes_on(tmp_path, monkeypatch):
    ask, calls = served.ServedModel._ask, count()

    def interrupted(*arguments, **settings):
        if next(calls) == 7:
            raise KeyboardInterrupt
        return ask(*arguments, **settings)

    monkeypatch.setattr(served.ServedModel, "_ask", interrupted)
    with chat_server(lambda request: LIST) as server:
        assert run_cli(*command(server)).code == 130
        assert not (tmp_path / "concepts.json").exists()
        assert run_cli(*command(server)).code == 0
    assert len(server.requests) == len({request.text for request in server.requests}) == 10


def test_passing_faults_are_retried_as_the_server_asks(tmp_path, waits):
    faults = iter([failure(429, headers=[("Retry-After", "7")]), failure(500), "", None])
    with chat_server(lambda request: next(faults, LIST)) as server:
        assert run_cli(*command(server)).code == 0
    assert waits[0] == pytest.approx(7, abs=0.5) and len(server.requests) == 12
    assert len(saved(tmp_path)["cat"]) == 3


@pytest.mark.parametrize(
    ("reply", "cause", "requests"),
    [
        (failure(429), "rate limit", served.RETRIES + 1),
        (failure(500, "out of memory"), "out of memory", served.RETRIES + 1),
        (failure(404, "no model m"), "no model m", 1),
        (failure(401), "set HYBRIDCBM_SERVER_KEY", 1),
        (Raw(200, "{not json"), "not a chat completion", 1),
        (Raw(200, "<html>", [("Content-Type", "text/html")]), "not a chat completion", 1),
        (Raw(200, '{"choices": []}'), "not a chat completion", 1),
        ("", "nothing usable", 20),
        ("@@@ 1234 ###", "nothing usable", 20),
    ],
)
def test_a_lasting_fault_gets_one_message(reply, cause, requests, tmp_path, waits):
    with chat_server(lambda request: reply) as server:
        assert cause in refusal(*command(server))
    assert len(server.requests) == requests and not (tmp_path / "concepts.json").exists()


def test_a_server_that_hangs_or_is_gone(monkeypatch, waits):
    monkeypatch.setattr(served, "TIMEOUT_SECONDS", 0.05)
    with chat_server(lambda request: HANG) as server:
        assert "no reply within" in refusal(*command(server))
    server.url = f"http://127.0.0.1:{free_port()}/v1"
    assert "connection failed" in refusal(*command(server))


def test_a_setting_that_the_server_refuses_is_dropped():
    def reply(request):
        return failure(400, param="temperature") if "temperature" in request.body else LIST

    with chat_server(reply) as server:
        assert run_cli(*command(server)).code == 0
    assert len(server.requests) == 11


@pytest.mark.parametrize("reply", [failure(401, f"bad key {KEY}"), failure(403, KEY), LIST + KEY])
def test_the_key_is_sent_but_never_shown_or_stored(reply, monkeypatch):
    monkeypatch.setenv("HYBRIDCBM_SERVER_KEY", KEY)
    with chat_server(lambda request: reply) as server:
        result = run_cli(*command(server))
    assert server.requests[0].authorization == f"Bearer {KEY}"
    assert (result.code == 0) == isinstance(reply, str) and KEY not in result.out + result.err
    assert all(KEY.encode() not in path.read_bytes() for path in cache_dir().iterdir())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--per-class", 501], "between 1 and 500"),
        (["--seed", -1], "seed must be"),
        (["--out", "phrases.csv"], "end in .json"),
        (["--server", ""], "not an address"),
        (["--classes", ""], "--data or --classes"),
        (["--classes", ","], "no class names"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_asked(flags, cause):
    with chat_server(lambda request: LIST) as server:
        assert cause in refusal(*command(server, *flags))
    assert not server.requests


@pytest.mark.slow
def test_a_real_local_model_writes_phrases(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "NEW_TOKENS", 28)
    flags = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--super-class", "animal"]
    (tmp_path / "classes.txt").write_text("zebra")
    assert run_cli("concepts", *flags, "--classes", "classes.txt", "--per-class", 1).code == 0
    (phrase,) = saved(tmp_path)["zebra"]
    assert 2 <= len(phrase.split()) <= 8 and "zebra" not in phrase
