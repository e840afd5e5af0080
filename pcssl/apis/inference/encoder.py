"""Using a trained encoder."""

from pathlib import Path

from pcssl.checkpoint import Checkpoint
from pcssl.models import Encoder


def load_encoder(path: str | Path) -> Encoder:
    """The encoder of a `final.pth` or a converted checkpoint, on the CPU and in eval mode."""
    return Encoder(Checkpoint.load(path), str(path))
