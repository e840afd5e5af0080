"""Average precision of boxes, in percent, by the rules of the indoor and the driving benchmarks."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np


class MatchTable(NamedTuple):
    """The IoUs of one scene's predicted and true boxes, for the score of one class."""

    scores: np.ndarray  # [predicted]
    ious: np.ndarray  # [predicted, true]
    # False marks a box that is ignored: neither it nor its match is a true or a false positive.
    counted: np.ndarray  # [predicted]
    valid_gt: np.ndarray  # [true]

    def pruned(self, threshold: float) -> "MatchTable":
        """Without the boxes that neither count nor match any above that IoU, to save memory."""
        matches = self.ious > threshold
        rows, columns = self.counted | matches.any(axis=1), self.valid_gt | matches.any(axis=0)
        ious = self.ious[np.ix_(rows, columns)]
        return MatchTable(self.scores[rows], ious, self.counted[rows], self.valid_gt[columns])


class BestMatches(NamedTuple):
    """What the indoor scores need of a `MatchTable`, which in a large scan would be gigabytes."""

    scores: np.ndarray  # [predicted]
    ious: np.ndarray  # [predicted], with the true box that it overlaps most
    partners: np.ndarray  # [predicted]: that box
    valid_gt: np.ndarray  # [true], all of which count

    @classmethod
    def of(cls, scores: np.ndarray, blocks: Iterable[np.ndarray]) -> "BestMatches":
        """From one or more blocks of the rows of `MatchTable.ious`."""
        ious, partners = [], []
        for block in blocks:
            ious.append(block.max(axis=1, initial=0))
            partners.append(block.argmax(axis=1) if block.size else np.zeros(len(block), int))
        valid_gt = np.ones(block.shape[1], bool)
        return cls(scores, np.concatenate(ious), np.concatenate(partners), valid_gt)


def count_valid_gt(scenes: Sequence[MatchTable | BestMatches]) -> int:
    return sum(int(scene.valid_gt.sum()) for scene in scenes)


def indoor_scores(scenes: Sequence[BestMatches], threshold: float) -> tuple[float, float]:
    """The area under the envelope of the precision, and the recall. Some scene has a true box.

    A prediction is right if its best true box is above the `threshold`, and is still free.
    """
    rights = []
    for scores, ious, partners, _ in scenes:
        rights.append(right := np.zeros(len(scores), bool))
        order = np.argsort(-scores, kind="stable")
        order = order[ious[order] > threshold]
        right[order[np.unique(partners[order], return_index=True)[1]]] = True
    order = np.argsort(-np.concatenate([scene.scores for scene in scenes]), kind="stable")
    right, total = np.concatenate(rights)[order], count_valid_gt(scenes)
    precision = _envelope(right.cumsum() / np.arange(1, len(right) + 1))
    return 100 * float(precision[right].sum()) / total, 100 * int(right.sum()) / total


def kitti_ap(scenes: Sequence[MatchTable], threshold: float) -> float:
    """KITTI's AP at 40 recalls. With n true boxes, it is at most 100 * (n - 1) / 40."""
    return _sampled_ap(scenes, threshold, 40, _kitti_score_cuts)


def once_ap(scenes: Sequence[MatchTable], threshold: float) -> float:
    """ONCE's AP at 50 recalls."""
    return _sampled_ap(scenes, threshold, 50, _once_score_cuts)


def _sampled_ap(
    scenes: Sequence[MatchTable],
    threshold: float,
    steps: int,
    choose_cuts: Callable[[np.ndarray, int, int], list[float]],
) -> float:
    """The mean of the precision's envelope at `steps` recalls above 0; 0 without true boxes."""
    matched_scores = np.concatenate([_matched_scores(scene, threshold) for scene in scenes])
    cuts = np.array(choose_cuts(np.sort(matched_scores)[::-1], count_valid_gt(scenes), steps))
    right, wrong = np.sum([_counts(scene, threshold, cuts) for scene in scenes], axis=0)
    return 100 * float(_envelope(right / (right + wrong).clip(min=1))[1:].sum()) / steps


def _envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]


def _matched_scores(scene: MatchTable, threshold: float) -> np.ndarray:
    """The true positives' scores. Each true box in turn takes its highest-scoring free match."""
    free, scores = np.ones(len(scene.scores), bool), []
    for ious, is_valid in zip(scene.ious.T, scene.valid_gt, strict=True):
        if len(rivals := np.flatnonzero(free & (ious > threshold))):
            best = rivals[scene.scores[rivals].argmax()]
            free[best] = False
            if is_valid and scene.counted[best]:
                scores.append(scene.scores[best])
    return np.array(scores)


# Both benchmarks reach their next recall by a running sum of 1 / steps. Its rounding settles the
# ties between two scores, so exact arithmetic or a rearranged comparison would change the AP.


def _kitti_score_cuts(scores: np.ndarray, num_true: int, steps: int) -> list[float]:
    """Of the falling `scores`, the one nearest to each recall in turn. None serves twice."""
    cuts, target = [], 0.0
    for rank, score in enumerate(scores, 1):
        next_is_nearer = (rank + 1) / num_true - target < target - rank / num_true
        if rank == len(scores) or not next_is_nearer:
            cuts.append(score)
            target += 1 / steps
    return cuts


def _once_score_cuts(scores: np.ndarray, num_true: int, steps: int) -> list[float]:
    """Of the falling `scores`, the one nearest to each recall in turn. One may serve several."""
    cuts, target = [], 0.0
    for rank, score in enumerate(scores, 1):
        midpoint = (rank / num_true + min(rank + 1, len(scores)) / num_true) / 2
        serves = rank == len(scores) or midpoint >= target
        while serves:
            cuts.append(score)
            target += 1 / steps
            serves = midpoint + 5e-7 > target
    return cuts


def _counts(scene: MatchTable, threshold: float, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The right and the wrong predictions at each cut. Each true box takes its best overlap."""
    free = scene.scores[scene.counted] >= cuts[:, None]
    right, every = np.zeros(len(cuts)), np.arange(len(cuts))
    for ious, is_valid in zip(scene.ious[scene.counted].T, scene.valid_gt, strict=True):
        if (ious > threshold).any():
            offers = np.where(free & (ious > threshold), ious, 0)
            best, is_taken = offers.argmax(axis=1), offers.any(axis=1)
            free[every[is_taken], best[is_taken]] = False
            right += is_taken & is_valid
    return right, free.sum(axis=1)
