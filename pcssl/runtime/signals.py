"""Requests to stop, put off until the state can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Slurm warns by the signal that its --signal names, commonly one of the last two.
_STOPPING = [
    getattr(signal, name)
    for name in ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]


class Stopped(KeyboardInterrupt):
    """A signal has ended the run."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect the signals in a list, and stop on leaving. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    handled = _STOPPING if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, note) for number in handled}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if received:
        raise Stopped(received[0])


def ignore_signals(worker: int) -> None:
    """For loader workers, which get the same signals, and whose death would prevent saving."""
    for number in _STOPPING:
        signal.signal(number, signal.SIG_IGN)
