"""Split class folders as the bundled `animals` was: python recipes/split_animals.py IN OUT"""

import shutil
import sys
from pathlib import Path

# More would not fit among the assets, at 30 KB a picture.
SPLITS = ["train"] * 16 + ["val"] * 3 + ["test"] * 3

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    for folder in source.iterdir():
        for split, file in zip(SPLITS, sorted(folder.iterdir()), strict=False):
            (target / split / folder.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target / split / folder.name)
