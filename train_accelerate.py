"""Train a model, or a translator, on any number of processes: `accelerate launch` this file."""

import sys

from hybridcbm.cli import main_for_training

if __name__ == "__main__":
    sys.exit(main_for_training())
