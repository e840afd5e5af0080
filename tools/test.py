"""The same as `pcssl test`, from this checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from pcssl.cli import main

    sys.exit(main(["test", *sys.argv[1:]]))
