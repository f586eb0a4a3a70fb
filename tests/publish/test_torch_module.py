import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import synthetic_data

from hybridcbm import Config, HybridCBM, load_backbone
from hybridcbm.pipeline import Pipeline


@pytest.mark.parametrize("encoder", ["tiny_encoder", "tiny_clip", "siglip"])
def test_the_module_gives_the_models_numbers_and_shares_nothing(request, photos, encoder):
    found = request.getfixturevalue(encoder)
    encoder = found if encoder == "siglip" else load_backbone(found)
    data = replace(synthetic_data(3, width=encoder.space.width), space=encoder.space)
    model = HybridCBM._of(Pipeline().fit(data, Config(per_class=2)))
    model._encoders._loaded[encoder.name, "None"] = encoder
    pictures, module = sorted(photos.glob("test/*/0.png"))[:2], model.to_torch()
    pixels = torch.stack([module.preprocess(each) for each in pictures])
    expected = model.transform(pictures)

    scores, logits = module.cpu()(pixels)
    assert scores.numpy() == pytest.approx(expected, abs=1e-3)
    assert logits.numpy() == pytest.approx(expected @ model.weights.T + model.bias, abs=1e-2)
    if encoder != "siglip":
        copy = pickle.loads(pickle.dumps(module))
        assert torch.equal(copy(copy.preprocess(pictures[0])[None])[1], module(pixels[:1])[1])
        module(pixels.requires_grad_())[1][0, 0].backward()
        assert pixels.grad[0].any()
        for parameter in module.parameters():
            parameter.zero_()
        assert np.array_equal(model.transform(pictures), expected)
