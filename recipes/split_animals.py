"""Split class folders as the bundled `animals` was: python recipes/split_animals.py IN OUT"""

import shutil
import sys
from pathlib import Path

SPLITS = ["train"] * 21 + ["val"] * 4 + ["test"] * 5

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    for folder in source.iterdir():
        for split, file in zip(SPLITS, sorted(folder.iterdir()), strict=True):
            (target / split / folder.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target / split / folder.name)
