"""Simple classifiers on frozen features."""

from dataclasses import dataclass

import numpy as np

from pcssl.registry import PROBES


class Probe:
    """A simple classifier on frozen features."""

    # True if it scores many small episodes, and so gives no single label for each cloud.
    is_episodic = False

    def predict(self, train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Fit on `[N, D]` features and their labels, and label `[M, D]` others."""
        raise NotImplementedError

    def classes(self, labels: np.ndarray, truth: np.ndarray) -> list[str]:
        """The classes that can be scored, from both splits' labels. It may refuse too few."""
        return np.intersect1d(labels, truth).tolist()

    def right(
        self, train: np.ndarray, labels: np.ndarray, test: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        """Whether each answer is right. `test` may be `[versions, M, D]`, which share one fit."""
        predicted = self.predict(train, labels, test.reshape(-1, test.shape[-1]))
        return predicted.reshape(test.shape[:-1]) == truth


@PROBES.register_module()
@dataclass
class LinearSVMProbe(Probe):
    """Standardised features, and a one-against-one SVM with a linear kernel.

    Args:
        C: The inverse strength of the regularisation.
    """

    C: float = 0.01

    def predict(self, train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        from sklearn.svm import SVC

        svm = SVC(kernel="linear", C=self.C)
        return make_pipeline(StandardScaler(), svm).fit(train, labels).predict(test)


@PROBES.register_module()
@dataclass
class KNNProbe(Probe):
    """Standardised features. The nearest vote, weighted by the inverse of their cosine distance.

    Args:
        k: The number of neighbours that vote.
    """

    k: int = 10

    def predict(self, train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
        from sklearn.neighbors import KNeighborsClassifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        voters = KNeighborsClassifier(min(self.k, len(train)), weights="distance", metric="cosine")
        return make_pipeline(StandardScaler(), voters).fit(train, labels).predict(test)
