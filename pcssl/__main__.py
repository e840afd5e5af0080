"""`python -m pcssl`, as torchrun's `-m` needs."""

import sys

from pcssl.cli import main

sys.exit(main())
