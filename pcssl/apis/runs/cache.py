"""Looking at the cache, and emptying it."""

from dataclasses import dataclass
from pathlib import Path

from pcssl.runtime import cache_limit
from pcssl.runtime.cache import configured_dir


@dataclass(frozen=True)
class CacheUsage:
    """What the cache holds that can be computed again. Sizes are in bytes."""

    folder: Path
    entries: int
    size: int
    limit: float
    cleared: int = 0

    def __str__(self) -> str:
        return (
            (f"Cleared {self.cleared / 1e9:.2f} GB.\n" if self.cleared else "")
            + f"{self.folder} holds {self.entries:,} entries of {self.size / 1e9:.2f} GB in all. "
            f"The limit is {self.limit / 1e9:g} GB; PCSSL_CACHE_LIMIT sets it."
        )


def cache(clear: bool = False) -> CacheUsage:
    """The cache's folder, size and limit.

    Args:
        clear: First delete all that can be computed again. Models that you put there stay, and so
            do the records of which files are pcssl's own output.
    """
    folder, limit = configured_dir(), cache_limit.limit()
    cleared = cache_limit.trim(folder, -1) if clear else 0
    sizes = [entry.size for entry in cache_limit.entries(folder)]
    return CacheUsage(folder, len(sizes), sum(sizes), limit, cleared)
