"""Whether hiding a heat map's hottest fifth lowers the concept's score more than a random fifth."""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from hybridcbm import HybridCBM, load_backbone
from hybridcbm.data.readers.trees import read_tree
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.explain.heat_maps import GRID, heat_map

HIDDEN = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pictures", type=Path, help="a folder of held-out pictures")
    parser.add_argument("--pairs", type=int, default=100)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    model = HybridCBM.from_pretrained(arguments.model)
    encoder, paths = load_backbone(model.backbone), read_tree(arguments.pictures).pictures
    wins = []
    for path in rng.choice(list(paths.values()), arguments.pairs, replace=False):
        picture = load_picture(path)
        (why,) = model.explain(encoder.encode_images(picture), top_k=3)
        shown = [each.index for each in why.static + why.dynamic if each.weight > 0]
        vector = model.concepts.vectors[rng.choice(shown)]
        heat, pixels = heat_map(encoder, picture, vector), encoder.pixels(picture)
        hottest = heat > np.quantile(heat, 1 - HIDDEN)
        scattered = rng.permutation(hottest.ravel()).reshape(hottest.shape)
        elsewhere = np.roll(hottest, rng.integers(2, GRID - 1, 2), (0, 1))
        masks = torch.tensor(np.array([hottest, scattered, elsewhere]), device=pixels.device)
        masks = F.interpolate(masks[:, None].float(), pixels.shape[1:])
        with torch.inference_mode():
            hidden = torch.lerp(pixels, pixels.mean((1, 2), keepdim=True), masks)
            scores = encoder.embed_pixels(hidden).cpu().numpy() @ vector
        wins.append(scores[0] < scores[1:])
    scattered, elsewhere = np.sum(wins, 0)
    print(f"Of {len(wins)} pairs, the hottest cells beat as many random cells in {scattered},")
    print(f"and the same shape moved to a random place in {elsewhere}.")


if __name__ == "__main__":
    main()
