"""What a set of feature vectors tells without labels, or with a few."""

from collections.abc import Sequence

import numpy as np

_COMPONENTS = 32
_NEIGHBORS = 5
_REFERENCE = 10_000  # rows, among which neighbours are sought
_FOLDS, _LEAST_OF_A_CLASS = 5, 3
_DOUBT = 0.5  # a label looks wrong if its probability is under this share of another's


def joined_space(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """The principal components of `[N, width]` blocks, each of which has the same variance."""
    from sklearn.decomposition import PCA

    parts = []
    for block in blocks:
        centered = block - block.mean(axis=0)
        parts.append(centered / (np.sqrt(np.square(centered).sum(axis=1).mean()) or 1))
    rows = np.concatenate(parts, axis=1)
    if min(rows.shape) <= _COMPONENTS or not rows.any():
        return rows
    return PCA(_COMPONENTS, random_state=0).fit_transform(rows)


def clusters(rows: np.ndarray, count: int, weights: np.ndarray | None = None) -> list[np.ndarray]:
    """Up to `count` clusters by k-means, the largest first, each from its most typical row."""
    from sklearn.cluster import KMeans

    count = min(count, len(np.unique(rows, axis=0)))
    model = KMeans(count, n_init=3, random_state=0).fit(rows, sample_weight=weights)
    order = np.linalg.norm(rows - model.cluster_centers_[model.labels_], axis=1).argsort()
    members = [order[model.labels_[order] == number] for number in np.unique(model.labels_)]
    return sorted(members, key=len, reverse=True)


def oddness(rows: np.ndarray) -> np.ndarray:
    """Each row's mean distance from its nearest others, as a multiple of the median of those."""
    from sklearn.neighbors import NearestNeighbors

    if len(rows) < 2:
        return np.ones(len(rows))
    drawn = np.random.default_rng(0).permutation(len(rows))[:_REFERENCE]
    search = NearestNeighbors(n_neighbors=min(_NEIGHBORS + 1, len(drawn))).fit(rows[drawn])
    distances = search.kneighbors(rows)[0]
    is_drawn = np.isin(np.arange(len(rows)), drawn)[:, None]  # and so its own nearest
    means = np.where(is_drawn, distances[:, 1:], distances[:, :-1]).mean(axis=1)
    return means / (np.median(means) or means.mean() or 1)


def to_label(rows: np.ndarray, count: int, doubts: np.ndarray | None = None) -> np.ndarray:
    """Rows that between them cover the others: the most typical of each of `count` clusters.

    Args:
        doubts: A classifier's, from 0 to 1. The doubtful rows are then the ones to cover.
    """
    if not len(rows):
        return np.zeros(0, int)
    if doubts is None:
        return np.array([members[0] for members in clusters(rows, count)])
    doubtful = np.argsort(-doubts, kind="stable")[: 10 * count]
    found = clusters(rows[doubtful], count, doubts[doubtful] + 1e-3)
    return doubtful[[members[0] for members in found]]


def likelier_labels(rows: np.ndarray, labels: np.ndarray) -> dict[int, str]:
    """For the rows whose label looks wrong, the worst first: the class that the others suggest.

    A classifier may know its own labels by heart, so forests judge that have not seen the row.
    """
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    names, counts = np.unique(labels, return_counts=True)
    names, counts = names[counts >= _LEAST_OF_A_CLASS], counts[counts >= _LEAST_OF_A_CLASS]
    if len(names) < 2:
        return {}
    judged = np.flatnonzero(np.isin(labels, names))
    forest = ExtraTreesClassifier(class_weight="balanced", max_features=0.5, random_state=0)
    folds = StratifiedKFold(min(_FOLDS, counts.min()), shuffle=True, random_state=0)
    votes = cross_val_predict(
        forest, rows[judged], labels[judged], cv=folds, method="predict_proba"
    )
    shares = votes[names == labels[judged, None]] / votes.max(axis=1)
    worst = [place for place in shares.argsort(kind="stable") if shares[place] < _DOUBT]
    return {int(judged[place]): str(names[votes[place].argmax()]) for place in worst}
