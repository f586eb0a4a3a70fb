from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import synthetic_data
from test_backbones import tiny_clip  # noqa: F401

from hybridcbm import Config, HybridCBM, load_backbone
from hybridcbm.fitting import Fitter


@pytest.mark.parametrize("encoder", ["tiny_encoder", "tiny_clip", "siglip"])
def test_the_module_gives_the_models_numbers_and_shares_nothing(request, photos, encoder):
    found = request.getfixturevalue(encoder)
    backbone = found if encoder == "siglip" else load_backbone(found)
    data = replace(synthetic_data(3, width=backbone.space.width), space=backbone.space)
    model = HybridCBM._of(Fitter(None).fit(data, Config(per_class=2)))
    model._encoders._loaded[backbone.name, "None"] = backbone
    pictures, module = sorted(photos.glob("test/*/0.png"))[:2], model.to_torch()
    pixels = torch.stack([module.preprocess(each) for each in pictures])
    expected = model.transform(pictures)

    scores, logits = module.cpu()(pixels)
    assert scores.numpy() == pytest.approx(expected, abs=1e-3)
    assert logits.numpy() == pytest.approx(expected @ model.weights.T + model.bias, abs=1e-2)
    if encoder != "siglip":
        module(pixels.requires_grad_())[1][0, 0].backward()
        assert pixels.grad[0].any()
        for parameter in module.parameters():
            parameter.zero_()
        assert np.array_equal(model.transform(pictures), expected)
