"""Store the example photos' embeddings and regions, so that the app needs no encoder for them."""

import numpy as np

from hybridcbm import load_backbone
from hybridcbm.runtime.files import assets_dir, example_photos
from hybridcbm.ui.library import EXAMPLES

if __name__ == "__main__":
    encoder, arrays = load_backbone(), {}
    for path in example_photos(of_all_models=True):
        # They are rounded as an upload is, so an example and its file get one answer.
        (whole,), (regions,) = encoder.encode_packed([path], regions=True)
        arrays[path.stem] = whole.astype(np.float16)
        arrays[f"{path.stem}.regions"] = np.frombuffer(regions, np.uint8)
    fields = {"space": encoder.space.identity}
    EXAMPLES.write(assets_dir() / "examples", fields, {"examples": arrays})
