"""Few-shot episodes on frozen features."""

from dataclasses import dataclass

import numpy as np

from pcssl.errors import PcsslError, require_positive
from pcssl.registry import PROBES
from pcssl.runtime.randomness import derive_rng

from .classifiers import LinearSVMProbe


@PROBES.register_module()
@dataclass
class FewShotProbe(LinearSVMProbe):
    """The linear SVM in seeded few-shot episodes.

    Args:
        ways: The number of classes in an episode.
        shots: The number of training clouds of each class.
        queries: The largest number of scored clouds of each class.
        episodes: The score is the mean over this many episodes.
    """

    is_episodic = True

    ways: int = 10
    shots: int = 10
    queries: int = 20
    episodes: int = 100

    def __post_init__(self) -> None:
        require_positive(ways=self.ways - 1, shots=self.shots, queries=self.queries)
        require_positive(episodes=self.episodes)

    def classes(self, labels: np.ndarray, truth: np.ndarray) -> list[str]:
        names, counts = np.unique(labels, return_counts=True)
        usable = np.intersect1d(names[counts >= self.shots], truth).tolist()
        if len(usable) < self.ways:
            raise PcsslError(
                f"FewShotProbe needs {self.ways} classes with {self.shots} clouds to fit on and "
                f"one to score, and the data has {len(usable)}. Lower its ways or shots."
            )
        return usable

    def right(
        self, train: np.ndarray, labels: np.ndarray, test: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        answers, usable = [], self.classes(labels, truth)
        for episode in range(self.episodes):
            rng = derive_rng("few-shot", episode)
            chosen = rng.choice(usable, self.ways, replace=False)
            shots, queries = (
                np.concatenate(
                    [rng.permutation(np.flatnonzero(names == name))[:count] for name in chosen]
                )
                for names, count in ((labels, self.shots), (truth, self.queries))
            )
            asked = test[..., queries, :], truth[queries]
            answers.append(super().right(train[shots], labels[shots], *asked))
        return np.concatenate(answers, axis=-1)
