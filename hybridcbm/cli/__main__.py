import sys

from hybridcbm.cli import main

sys.exit(main())
