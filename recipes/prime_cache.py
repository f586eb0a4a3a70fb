"""Put a pack's ready-made picture embeddings in the cache, once our encoder has reproduced them.

A pack is a folder with `pictures/`, `index.json` and `embeddings.safetensors`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from hybridcbm import load_backbone
from hybridcbm.encoders.embedder import picture_key
from hybridcbm.encoders.space import unit
from hybridcbm.method.data import SPLITS
from hybridcbm.runtime.cache import Cache

SAMPLE, LEAST_COSINE = 24, 0.999


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packs", type=Path, nargs="+")
    for pack in parser.parse_args().packs:
        index = json.loads((pack / "index.json").read_bytes())
        stored = load_file(pack / "embeddings.safetensors")
        paths = [pack / "pictures" / name for split in SPLITS for name in index["files"][split]]
        vectors = np.concatenate([stored[split] for split in SPLITS])
        encoder = load_backbone(index["encoder"])
        rows = np.random.default_rng(0).choice(len(paths), SAMPLE, replace=False)
        ours = encoder.encode_images([paths[row] for row in rows])
        cosine = (unit(ours) * unit(vectors[rows])).sum(1).min()
        print(f"{pack.name}: lowest cosine over {SAMPLE} pictures {cosine:.6f}")
        if cosine < LEAST_COSINE:
            raise SystemExit(f"{pack} was not embedded by this encoder.")
        rows = zip(map(picture_key, paths), map(bytes, vectors.astype("<f2")), strict=True)
        Cache("embeddings", encoder.fingerprint).write(dict(rows))


if __name__ == "__main__":
    main()
