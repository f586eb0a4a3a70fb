"""A CLIP so small that it loads at once, and needs no download."""

import json

import numpy as np
import torch
import torch.nn.functional as F
from helpers import COLOURS, shape_picture, textured_picture
from safetensors.torch import save_file

from hybridcbm import load_backbone

TINY = {
    "embed_dim": 24,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 1},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}


def save_tiny_encoder(folder, seed, knows_colours=False):
    """Its weights are random. If it `knows_colours`, "red stripe" matches what is red."""
    import open_clip

    torch.manual_seed(seed)
    clip = open_clip.CLIP(**TINY)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
    save_file(clip.state_dict(), folder / "open_clip_model.safetensors")
    if knows_colours:
        _teach_colours(clip, _colour_directions(load_backbone(folder, device="cpu")))
        (folder / "open_clip_model.safetensors").unlink()
        save_file(clip.state_dict(), folder / "open_clip_model.safetensors")
    return folder


def _colour_directions(encoder):
    """For each colour, where it moves a picture's embedding and its blocks."""
    rng, means = np.random.default_rng(0), []
    for colour in COLOURS.values():
        pictures = [textured_picture(colour, rng) for _ in range(8)]
        pictures += [shape_picture(colour, "circle", rng, 48) for _ in range(8)]
        encoded = encoder.encode_regions(pictures)
        views = torch.tensor(encoded.whole)[:, None], torch.tensor(encoded.blocks)
        means.append(torch.stack([F.normalize(each.float(), dim=2).mean((0, 1)) for each in views]))
    means = torch.stack(means)
    return F.normalize(F.normalize(means - means.mean(0), dim=2).sum(1))


@torch.no_grad()
def _teach_colours(clip, directions):
    """A phrase becomes the mean of its words. Colours point these ways, and others elsewhere."""
    import open_clip

    width, count, layer = clip.transformer.width, len(directions), clip.transformer.resblocks[0]
    for each in (clip.positional_embedding, *layer.attn.parameters(), *layer.mlp.parameters()):
        each.zero_()
    layer.attn.in_proj_weight[-width:] = layer.attn.out_proj.weight[:] = torch.eye(width)

    # Layer normalisation removes the first of these axes, along which all features are equal.
    axes = torch.linalg.qr(torch.cat([torch.ones(width, 1), torch.randn(width, width)], 1)).Q.T
    of_colours, of_others = axes[1 : 1 + count], axes[1 + count :]
    words = clip.token_embedding.weight
    words[:] = words @ of_others.T @ of_others
    words[open_clip.tokenize(list(COLOURS))[:, 1]] = of_colours
    words[open_clip.tokenize("")[0, :2]] = 0
    elsewhere = torch.linalg.svd(directions).Vh[count : count + len(of_others)]
    clip.text_projection[:] = of_colours.T @ directions + of_others.T @ elsewhere
