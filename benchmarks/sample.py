"""Copy a set's `test` folder whole, and a seeded sample of each class in its `train` folder."""

import argparse
import random
import shutil
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("per_class", type=int, help="a smaller sample is a part of a larger one")
    arguments = parser.parse_args()
    shutil.copytree(arguments.source / "test", arguments.out / "test")
    for folder in (arguments.source / "train").iterdir():
        paths = sorted(folder.iterdir())
        random.Random(0).shuffle(paths)
        (target := arguments.out / "train" / folder.name).mkdir(parents=True)
        for path in paths[: arguments.per_class]:
            shutil.copy(path, target)
