import pickle

import numpy as np
import pytest
import torch
from helpers import COLOURS, save_textured
from small_models import small_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kind", "regions"), [("vit", True), ("resnet", True), ("siglip", True), ("vit", False)]
)
def test_the_module_gives_the_models_numbers_and_shares_nothing(kind, regions, tmp_path):
    model = small_model(tmp_path, kind, count=4, regions=regions)
    pictures = sorted(save_textured(tmp_path / "new", COLOURS, 1, seed=1).glob("*/*.png"))
    module = model.to_torch()
    pixels = torch.stack([module.preprocess(each) for each in pictures])
    expected = model.transform(pictures)
    assert model.has_regions == regions
    assert not module.training and not any(each.requires_grad for each in module.parameters())

    scores, logits = module(pixels)
    assert scores.numpy() == pytest.approx(expected, abs=1e-3)
    assert logits.numpy() == pytest.approx(expected @ model.weights.T + model.bias, abs=1e-2)

    copy = pickle.loads(pickle.dumps(module))
    assert torch.equal(copy(copy.preprocess(pictures[0])[None])[1], module(pixels[:1])[1])
    assert copy.double()(pixels.double())[1].argmax(1).tolist() == logits.argmax(1).tolist()

    module(pixels.requires_grad_())[1][0, 0].backward()
    assert pixels.grad[0].any() and not pixels.grad[1:].any()

    for values in module.state_dict().values():
        values.zero_()
    assert np.array_equal(model.transform(pictures), expected)
