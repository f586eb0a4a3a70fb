import pytest
from chat_server import Raw, chat_server, failure

from hybridcbm import HybridCBMError
from hybridcbm.llm.registry import language_model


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
