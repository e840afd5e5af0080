import numpy as np
import pytest
import torch
from methods import build, clouds, draws
from pcssl.projects.ppf_foldnet.encoder import pair_features
from pcssl.projects.ppf_foldnet.matching import inlier_ratio, two_views
from pcssl.projects.ppf_foldnet.task import set_distance
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from pcssl import apis, ops


def test_normals_are_the_least_eigenvectors_and_zero_on_a_line():
    x, y, noise = clouds(1, 400).coords.T
    points = torch.stack([x, y, (2 * x).sin() + 0.01 * noise], dim=1)
    near = points.numpy()[cKDTree(points).query(points, 12)[1]]
    least = np.array([np.linalg.eigh(np.cov(each.T))[1][:, 0] for each in near])
    normals = ops.estimate_normals(points[None], 12)[0]
    assert np.abs((normals.numpy() * least).sum(axis=1)).min() > 0.9999
    assert_close(ops.estimate_normals(points.repeat(2, 1), 12, [0, 400, 800])[400:], normals)
    assert not ops.estimate_normals(x[None, :, None] * torch.tensor([1.0, 2, 3])).any()


@pytest.mark.parametrize("sign", [1, -1])
def test_pair_features_of_a_worked_case_whatever_the_normals_signs(sign):
    offsets, up = torch.tensor([[2.0, 0, 0], [0, 3, 3]]), torch.tensor([0.0, 0, 1])
    normals = torch.tensor([[0.5**0.5, 0, 0.5**0.5], [0, 0, -1]])
    expected = torch.tensor([[0.5, 0.25, 0.25, 2], [0.25, 0.25, 0, 18**0.5]])
    assert_close(pair_features(offsets, normals, sign * up), expected)


def test_no_turn_or_shift_changes_a_descriptor():
    own = dict(
        type="PairFeatureNet", patch_size=32, radius=0.8, widths=(8, 8), joint_width=8, width=8
    )
    backbone = build("PPFFoldNet", dict(type="FoldingDecoder"), backbone=own).backbone
    points = clouds(1, 300).coords * torch.tensor([1, 1, 0.1])
    turned = torch.tensor(Rotation.random(random_state=0).apply(points) + 3).float()
    first, second = (
        backbone.describe(backbone.patches(e, torch.arange(9))) for e in (points, turned)
    )
    assert (first - second).abs().max() < first.std(dim=0).max() / 100


def test_the_loss_is_the_larger_direction_and_only_mutual_matches_count():
    def line(*places):
        return torch.tensor([[x, 0.0, 0, 0] for x in places])

    assert set_distance(line(0, 1)[None], line(0, 7)[None]) == 3
    # 0 and 10 have mutual partners, of which one lies where it should. 12 has none.
    assert inlier_ratio([line(0, 10, 12), line(9, 1)], [line(5, 6, 7), line(7, 5)], 0.1) == 0.5


def test_two_views_overlap_share_no_point_and_are_turned():
    first, second = two_views(clouds(1, 1000).coords.numpy(), draws(1))
    nearest = cKDTree(first.origins).query(second.origins)[0]
    assert nearest.min() > 0 and (nearest < 0.25).mean() > 0.4
    assert_close(torch.pdist(first.points), torch.pdist(first.origins))
    assert not first.points.allclose(first.origins, atol=0.1)


def test_a_run_is_scored_by_matching_and_shows_its_descriptors(tmp_path):
    options = {"dataset": dict(type="ProceduralRooms", train_size=4, test_size=1, num_points=900)}
    options |= {"voxel_size": 0.25, "train_cfg.max_epochs": 1, "model.backbone.patch_size": 16}
    scores = apis.train("ppf_foldnet/quickstart", work_dir=tmp_path, cfg_options=options)
    assert scores.keys() == {
        f"matching/{a}{b}" for a in ("", "untrained_") for b in ("inliers", "recall")
    }
    assert "Descriptors as colours" in (tmp_path / "report.html").read_text()
