"""Models with regions, on a tiny encoder of each kind of tower."""

import json

import torch
from helpers import COLOURS, save_textured
from safetensors.torch import save_file

from hybridcbm import HybridCBM

TEXT = {"context_length": 16, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1}
TOWERS = {
    "vit": {"image_size": 64, "patch_size": 8, "width": 32, "head_width": 16, "layers": 1},
    "resnet": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 4, "head_width": 16},
    "siglip": {
        "image_size": 64,
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_pool": "map",
        "timm_proj": "none",
        "timm_model_kwargs": {"img_size": 64, "embed_dim": 24, "depth": 1, "num_heads": 2},
    },
    "without regions": {
        "image_size": 64,
        "patch_size": 16,
        "width": 32,
        "head_width": 16,
        "layers": 1,
        "attentional_pool": True,
    },
}


def save_encoder(folder, kind):
    import open_clip

    folder.mkdir()
    config = {"embed_dim": 24, "vision_cfg": TOWERS[kind], "text_cfg": TEXT}
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


def small_model(folder, kind="vit", count=8, **settings):
    """Trained on `count` textured pictures a class."""
    paths = sorted(save_textured(folder / "pictures", COLOURS, count).glob("*/*.png"))
    things = ("paint", "spot", "ball", "patch", "light", "button")
    phrases = {colour: [f"{colour} {thing}" for thing in things] for colour in COLOURS}
    encoder = save_encoder(folder / "encoder", kind)
    model = HybridCBM(backbone=encoder, candidates=phrases, device="cpu", per_class=4, **settings)
    return model.fit(paths, [path.parent.name for path in paths])
