"""Importing published weights."""

from pathlib import Path

from pcssl.checkpoint import import_published
from pcssl.errors import PcsslError
from pcssl.models import Encoder


def convert(theirs: str | Path, ours: str | Path) -> str:
    """Write a published checkpoint in pcssl's format, and say what it was."""
    if Path(ours).exists():
        raise PcsslError(f"{ours} already exists, and is never overwritten. Choose another name.")
    checkpoint, description = import_published(Path(theirs))
    Encoder(checkpoint, str(theirs))  # refuses tensors that do not fit
    checkpoint.save(Path(ours))
    return description
