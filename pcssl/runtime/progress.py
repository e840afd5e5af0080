"""What a run says: a progress bar on a terminal, plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

logger = logging.getLogger("pcssl")
_SECONDS_BETWEEN_LINES = 30


def is_main_process() -> bool:
    """Whether this is rank 0, or alone. It imports no torch, which some commands never need."""
    ranks = sys.modules.get("torch.distributed")
    return ranks is None or not (
        ranks.is_available() and ranks.is_initialized() and ranks.get_rank()
    )


class ConsoleHandler(logging.Handler):
    """Prints rank 0's records above any progress bar."""

    def __init__(self, level: int = logging.INFO) -> None:
        super().__init__(level)
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        if is_main_process():
            tqdm.write(self.format(record), file=sys.stdout)
            sys.stdout.flush()


logger.addHandler(ConsoleHandler())
logger.setLevel(logging.INFO)
logger.propagate = False


@contextmanager
def log_level(level: str) -> Iterator[None]:
    """Within the block, drop the lines below this level, such as "WARNING"."""
    previous = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(previous)


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Append rank 0's lines to `path` as well."""
    handler = (
        logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        if is_main_process()
        else logging.NullHandler()
    )
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()


class Progress:
    """Counts steps towards `total`, and shows the time left."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self.title, self.total, self.done = title, total, done
        self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        self._bar = None
        if sys.stderr.isatty() and is_main_process():
            self._bar = tqdm(desc=title, total=total, initial=done, leave=False, dynamic_ncols=True)

    def advance(self, note: str = "", steps: int = 1) -> None:
        self.done = min(self.done + steps, self.total)
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(self.done - self._bar.n)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES and self.done < self.total:
            self._last_line = now
            pace = (now - self._started) / max(1, self.done - self._done_at_start)
            left = tqdm.format_interval(pace * (self.total - self.done))
            logger.info(f"{self.title}: {self.done}/{self.total}, {left} left{note and ', '}{note}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def track(
    items: Iterable[T], title: str, total: int, steps: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    with closing(Progress(title, total)) as progress:
        for item in items:
            yield item
            progress.advance(steps=steps(item))
