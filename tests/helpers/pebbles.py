"""A dataset with a field of each cloud, and a metric that reads it, as from an outside package."""

import numpy as np
import torch

from pcssl.datasets import Listing, PointDataset
from pcssl.evaluation import Metric, ScoreKind
from pcssl.registry import DATASETS, METRICS
from pcssl.structures import PointCloud


@DATASETS.register_module()
class RoughPebbles(PointDataset):
    def list_split(self, split):
        self.stream = ["train", "test"].index(split)
        self.roughness = np.random.default_rng(self.stream).uniform(0, 0.1, 40)
        ids, fields = [f"{split}/{row}" for row in range(40)], {"roughness": self.roughness}
        return Listing(ids, np.arange(40) % 2, ["octahedron", "ball"], fields=fields)

    def read(self, row):
        rng = np.random.default_rng([self.stream, row])
        points = rng.normal(size=(64, 3))
        points /= np.linalg.norm(points, 1 + row % 2, axis=1, keepdims=True)
        return PointCloud(rng.normal(points, self.roughness[row]))


@METRICS.register_module()
class NeighborRoughness(Metric):
    """How much a cloud differs in roughness from the one with the nearest features."""

    needs = "features"
    kinds = {"gap": ScoreKind(higher_is_better=False)}  # noqa: RUF012

    def process(self, sample, output):
        return sample.fields["roughness"], output

    def compute_metrics(self, results):
        roughness, features = zip(*results, strict=True)
        distances = torch.cdist(torch.stack(features), torch.stack(features))
        nearest = distances.fill_diagonal_(np.inf).argmin(dim=1).numpy()
        return {"gap": np.abs(np.array(roughness) - np.array(roughness)[nearest]).mean()}
