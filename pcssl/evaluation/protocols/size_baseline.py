"""What height and size alone tell of a scene's classes."""

import numpy as np

from pcssl.datasets import SceneDataset
from pcssl.datasets.subsets import limited
from pcssl.models.tasks import Labelling
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

_MOST_SCENES = 300


class SizeBaseline:
    """A random forest that is given the true instances, and sees four numbers of each.

    They are its lowest and highest point above the floor, and its length and width in plan.
    """

    def __init__(self, train: SceneDataset) -> None:
        from sklearn.ensemble import RandomForestClassifier

        few, sizes, labels = limited(train, _MOST_SCENES), [], []
        for scene in map(few.scene, range(len(few))):
            measures, firsts, _ = _measured(scene)
            known = scene.fields[POINT_LABELS][firsts]
            sizes += list(measures[known >= 0])
            labels += list(known[known >= 0])
        self.forest = RandomForestClassifier(min_samples_leaf=3, random_state=0).fit(sizes, labels)

    def __call__(self, scene: PointCloud) -> Labelling:
        sizes, _, members = _measured(scene)
        probabilities = self.forest.predict_proba(sizes)
        classes = self.forest.classes_[probabilities.argmax(axis=1)]
        return Labelling(classes[members], members, probabilities.max(axis=1))


def _measured(scene: PointCloud) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each instance's four numbers and first row, and each point's instance."""
    _, firsts, members = np.unique(scene.fields[INSTANCES], return_index=True, return_inverse=True)
    floor, sizes = np.percentile(scene.points[:, 2], 1), []
    for points in np.split(scene.points[members.argsort()], np.bincount(members).cumsum()[:-1]):
        plan, heights = points[:, :2] - points[:, :2].mean(axis=0), points[:, 2] - floor
        sides = np.ptp(plan @ np.linalg.eigh(plan.T @ plan)[1], axis=0)
        sizes.append([heights.min(), heights.max(), *np.sort(sides)])
    return np.array(sizes), firsts, members
