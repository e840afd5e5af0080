"""The version of a stored format."""

from pathlib import Path

from pcssl.errors import PcsslError


def require_version(path: str | Path, version: object, known: int) -> None:
    if not isinstance(version, int):
        raise PcsslError(f"{path} was edited or damaged: it has no format version. Copy it again.")
    if version != known:
        raise PcsslError(
            f"{path} has format version {version}, but this pcssl reads version {known}. Upgrade "
            "pcssl."
        )
