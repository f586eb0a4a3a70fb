"""Copy a seeded sample of a set's `train` and `test` class folders, with a validation split."""

import argparse
import random
import shutil
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sizes", type=int, nargs=3, default=(16, 10, 100), help="for each class")
    arguments, rng = parser.parse_args(), random.Random(0)
    train, val, test = arguments.sizes
    for folder in sorted((arguments.source / "train").iterdir()):
        seen = rng.sample(sorted(folder.iterdir()), train + val)
        unseen = rng.sample(sorted((arguments.source / "test" / folder.name).iterdir()), test)
        for split, paths in (("train", seen[:train]), ("val", seen[train:]), ("test", unseen)):
            (target := arguments.out / split / folder.name).mkdir(parents=True)
            for path in paths:
                shutil.copy(path, target)
