"""The check of what is seen, with the real encoder and the bundled photos."""

import numpy as np
import pytest
from chat_server import chat_server
from PIL import Image

from hybridcbm import HybridCBM
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.method.presence import SEEN_FROM, UNSEEN_BELOW
from hybridcbm.runtime.files import example_photos

pytestmark = pytest.mark.slow
LION, CUP, ROCKET, ASTRONAUT = example_photos()


@pytest.fixture(scope="module")
def bundled():
    return HybridCBM.from_pretrained("cifar100")


def test_presence_tells_what_is_in_each_picture(bundled):
    chances = bundled.presence(
        example_photos(), ["lion", "cup of coffee", "rocket", "orange spacesuit"]
    )
    assert chances.diagonal().min() >= SEEN_FROM
    assert np.median(chances[~np.eye(4, dtype=bool)]) < UNSEEN_BELOW
    assert bundled.presence(CUP, "cup of coffee")[0, 0] == pytest.approx(chances[1, 1], abs=1e-3)


def test_a_rare_word_gets_a_chance_and_a_keyboard_mash_is_not_seen(bundled):
    chances = bundled.presence(example_photos(), ["chlorosis", "kiwifruit", "xqzv jkwp", "asdfgh"])
    assert 0 < chances.min() <= chances.max() < SEEN_FROM


def test_the_first_example_has_true_reasons_in_true_places():
    (why,) = HybridCBM.from_pretrained("animals").explain(LION)
    assert (why.class_name, why.out_of_scope) == ("lion", False)
    assert any("mane" in each.concept.text for each in why.reasons)
    assert not why.reasons[0].concept.is_class_name
    assert all(each.box for each in why.evidence)
    for across, down in np.reshape([each.box for each in why.reasons], (-1, 2, 2)).mean(1):
        assert 0.1 < across < 0.9
        assert 0.1 < down < 0.9


def test_a_score_of_the_whole_picture_has_no_box(bundled):
    for picture in (LION, load_picture(LION).resize((32, 32))):
        assert {each.box for each in bundled.explain(picture)[0].evidence} == {None}


def test_a_checker_can_refute_a_reason(bundled, empty_cache):
    (before,) = bundled.explain(LION)
    with chat_server(lambda request: "No.") as chat:
        (after,) = bundled.explain(LION, checker="m", server=chat.url)
    seen = next(at for at, each in enumerate(before.reasons) if each.seen)
    assert after.reasons[seen].presence < before.reasons[seen].presence
    assert after.logit == before.logit
    assert after.seen_share < before.seen_share


def test_a_heat_map_tells_two_things_apart(bundled):
    both = Image.new("RGB", (448, 224))
    for left, photo in ((0, LION), (224, CUP)):
        both.paste(load_picture(photo).resize((224, 224)), (left, 0))
    columns = []
    for name in ("lion", "cup"):
        grid = bundled.heat_map(both, bundled.explain(both, of=name)[0].evidence[0].index)
        columns.append(grid.max(0).argmax() / grid.shape[1])
    assert columns[0] < 0.5 <= columns[1]
