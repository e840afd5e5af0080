"""Measuring a command of pcssl's from outside."""

import os
import sys
import time


def measured(*arguments: object) -> tuple[float, float]:
    """Run a pcssl command, and return its seconds and its largest process's peak MB."""
    command, started = [sys.executable, "-m", "pcssl", *map(str, arguments)], time.monotonic()
    _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, command[0], command), 0)
    if status:
        sys.exit(f"pcssl {arguments[0]} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.monotonic() - started, peak / 1e6
