"""The base class of preprocessing steps."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from pcssl.structures import PointCloud


class CloudTransform:
    """A transform of one cloud. Call it with the cloud and a NumPy generator."""

    # The fields that it adds to every cloud, with their widths.
    adds: ClassVar[Mapping[str, int]] = {}

    def check(self) -> None:
        """Run the checks that the constructor cannot. Called before any cloud is read."""

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        raise NotImplementedError

    def evaluate(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        """The transform for evaluation and embedding. By default it is that of training."""
        return self(cloud, rng)

    def __str__(self) -> str:
        """Instructions, which `export` writes for those who must reproduce this step."""
        return f"Apply pcssl's {self!r}."
