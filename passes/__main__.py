"""`python -m passes` is the `graphpass` command."""

import sys

from passes.cli import main

if __name__ == "__main__":
    sys.exit(main())
