import base64
import os

import pytest
from chat_server import Raw, chat_server, failure
from PIL import Image

from hybridcbm import HybridCBMError
from hybridcbm.encoders.pictures import data_url, load_picture
from hybridcbm.language.llm import language_model
from hybridcbm.language.llm.served import key_variable


@pytest.mark.parametrize("thoughts", ["<think>No, wait.</think>\n", "No, wait.\n</think>\n\n", ""])
def test_reasoning_is_cut_off_with_or_without_its_opening_tag(thoughts, empty_cache):
    with chat_server(lambda request: f"{thoughts}Yes") as server:
        model = language_model("m", server.url)
        assert model.verdicts(["Is it?"]) == [True]
        assert model.write(["Say."], 0) == ["Yes"]


@pytest.mark.parametrize(
    "refusal",
    [failure(400, "Unknown name"), Raw(422, '{"detail": [{"loc": ["body", "seed"]}]}')],
)
def test_a_server_that_refuses_a_seed_is_asked_without_one(refusal, empty_cache):
    with chat_server(lambda request: refusal if "seed" in request.body else "fur") as server:
        assert language_model("m", server.url).write(["a", "b"], 0) == ["fur", "fur"]
    assert [sorted(each.body.keys() & {"seed", "temperature"}) for each in server.requests] == [
        ["seed", "temperature"],
        ["temperature"],
        ["temperature"],
    ]


def test_a_server_that_refuses_everything_is_still_reported(empty_cache):
    with (
        chat_server(lambda request: failure(400, "too long")) as server,
        pytest.raises(HybridCBMError, match="too long"),
    ):
        language_model("m", server.url).write(["a"], 0)


def test_a_reply_in_chunks_gives_its_text_without_the_reasoning(empty_cache):
    chunks = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "No, wait."}]},
        {"type": "reasoning", "text": "No."},
        {"type": "text", "text": "Yes, "},
        {"type": "text", "text": "it is."},
    ]
    with chat_server(lambda request: chunks) as server:
        model = language_model("m", server.url)
        assert model.write(["Say."], 0) == ["Yes, it is."]
        assert model.verdicts(["Is it?"]) == [True]


@pytest.mark.parametrize("content", [7, {"text": "Yes"}, [7], [{"type": "text", "text": 7}]])
def test_content_of_any_other_shape_gets_one_message(content, empty_cache):
    with (
        chat_server(lambda request: content) as server,
        pytest.raises(HybridCBMError, match="not a chat completion"),
    ):
        language_model("m", server.url).write(["a"], 0)


@pytest.fixture
def openai_account(monkeypatch, empty_cache):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"secret-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: secret-team")
    for name in ("OPENAI_BASE_URL", "HYBRIDCBM_SERVER_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("own_key", ["", "key-of-this-server"])
def test_another_server_gets_nothing_that_was_set_for_openai(own_key, openai_account, monkeypatch):
    monkeypatch.setenv("HYBRIDCBM_SERVER_KEY", own_key)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: secret\nX-Team: secret-team")
    with chat_server(lambda request: "fur") as server:
        language_model("m", server.url).write(["a"], 0)
    (request,) = server.requests
    assert "secret" not in str(request)
    assert request.authorization == f"Bearer {own_key or 'none'}"


def test_the_server_in_openai_base_url_gets_the_account(openai_account, monkeypatch):
    with chat_server(lambda request: "fur") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/")
        language_model("m", server.url).write(["a"], 0)
    (request,) = server.requests
    assert request.authorization == "Bearer secret-API_KEY"
    assert request.headers["openai-organization"] == "secret-ORG_ID"


@pytest.mark.parametrize(
    ("address", "is_trusted"),
    [
        ("https://api.openai.com/v1", True),
        ("https://API.OpenAI.com:443/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("https://Gateway.example/openai", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://myapi.openai.com/v1", False),
        ("https://ap\u0131.openai.com/v1", False),
        ("https://other.example/api.openai.com", False),
        ("https://other.example#.api.openai.com", False),
        ("https://gateway.example/other", False),
        ("http://gateway.example/openai", False),
    ],
)
def test_which_addresses_the_openai_key_is_for(address, is_trusted, openai_account, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/openai/")
    monkeypatch.setenv("HYBRIDCBM_SERVER_KEY", "other")
    assert os.environ[key_variable(address)] == ("secret-API_KEY" if is_trusted else "other")


def test_a_redirect_is_not_followed(openai_account, monkeypatch):
    with (
        chat_server(lambda _: "yes") as other,
        chat_server(lambda _: Raw(307, "", (("Location", f"{other.url}/chat"),))) as server,
    ):
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        with pytest.raises(HybridCBMError, match="redirects to"):
            language_model("m", server.url)._ask("a question")
    assert server.requests and not other.requests


def test_a_photos_comment_stays_behind(tmp_path):
    Image.new("RGB", (40, 40)).save(tmp_path / "a.jpg", comment="Ward 7")
    address = data_url(load_picture(tmp_path / "a.jpg"))
    assert b"Ward 7" not in base64.b64decode(address.partition(",")[2])
