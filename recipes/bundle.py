"""Put a model of a public data set among the assets: python recipes/bundle.py MODEL NAME"""

import argparse
from dataclasses import replace

import numpy as np

from hybridcbm.method.accuracy import with_figures
from hybridcbm.method.calibration import with_review_threshold
from hybridcbm.runtime.files import assets_dir
from hybridcbm.store import checkpoint
from hybridcbm.store.checkpoint import load_model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("name")
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    # Sketches are tiny copies of the pictures, and only embeddings may be passed on.
    splits = model.data.without_files().splits
    splits = {name: replace(pictures, sketches=None) for name, pictures in splits.items()}
    model = replace(model, data=replace(model.data, splits=splits, is_public=True))
    # To keep the assets small. The test split gives the accuracy, so the folds can go.
    halves = {name: getattr(model.bank, name).astype(np.float16) for name in ("probes", "vectors")}
    bank = replace(model.bank, **halves)
    model = with_review_threshold(replace(model, bank=bank, folds=()))
    checkpoint.save(with_figures(model), assets_dir() / arguments.name)
