"""Open the HybridCBM app: the same as `hybridcbm app`."""

import sys

from hybridcbm.cli import main

if __name__ == "__main__":
    sys.exit(main(["app", *sys.argv[1:]]))
