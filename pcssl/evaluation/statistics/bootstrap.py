"""A paired bootstrap of the difference in mIoU, over spatial blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pcssl.runtime.randomness import derive_rng

from ..metrics.blocks import miou_of_counts

_RESAMPLES, _CONFIDENCE = 2000, 0.95

# For each repeat `[blocks, 3, classes]`, as `block_counts` gives them.
RepeatedBlocks = Sequence[Any]


class BlockComparison(NamedTuple):
    """Two models' mIoU on the same blocks, as means over the repeats."""

    score: float
    other: float
    margin: float  # half the width of the difference's 95% interval
    blocks: int
    points: int


def compare_blocks(model: RepeatedBlocks, other: RepeatedBlocks) -> BlockComparison:
    """Draw blocks with replacement, the same for both models, and pool their counts.

    The margin is Student's t times the bootstrap's standard error, since the bootstrap's own
    percentiles are too narrow with few blocks.
    """
    from scipy.stats import t

    scores, resampled = (
        np.mean([[function(np.array(blocks)) for blocks in side] for side in (model, other)], 1)
        for function in (_pooled_miou, _resampled_mious)
    )
    # Seeds are scored on the same blocks, and folds on others.
    distinct = {(true := np.array(blocks)[:, 1]).tobytes(): true for blocks in model}.values()
    count, margin = sum(map(len, distinct)), np.inf
    if count > 1:
        error = np.std(resampled[0] - resampled[1]) * np.sqrt(count / (count - 1))
        margin = t.ppf((1 + _CONFIDENCE) / 2, count - 1) * error
    points = sum(int(true.sum()) for true in distinct)
    return BlockComparison(float(scores[0]), float(scores[1]), float(margin), count, points)


def _pooled_miou(blocks: np.ndarray) -> np.ndarray:
    return miou_of_counts(blocks.sum(axis=0))


def _resampled_mious(blocks: np.ndarray) -> np.ndarray:
    """`[resamples]`. The draws depend only on the number of blocks, which makes them paired."""
    count = len(blocks)
    draws = derive_rng("blocks", count).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return miou_of_counts(np.tensordot(draws.astype(float), blocks, axes=1))
