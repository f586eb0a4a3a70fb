"""Train a model, or a translator, on any number of processes: `accelerate launch` this file."""

import sys

from hybridcbm.cli import main

if __name__ == "__main__":
    words = sys.argv[1:]
    sys.exit(main(words if words[:1] in (["translator"], ["train"]) else ["train", *words]))
