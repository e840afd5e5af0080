"""The backbones that look at pictures of points, and how they draw them."""

import shutil

import numpy as np
import pytest
import torch
from methods import clouds, shaken
from support import CLASSIFY, EVERY_BACKBONE, weights
from teachers import save_timm_model

from pcssl import apis, ops
from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.models import Encoder
from pcssl.models.backbones import build_backbone
from pcssl.ops.rendering.splatting import in_views, soft_depth, sum_in_pixels
from pcssl.structures import PointBatch


def test_views_have_the_axes_of_an_orbiting_camera():
    points, angles = clouds(2).dense(), torch.tensor([[[0, 35], [200, -60]], [[77, 90], [-20, 0]]])
    found = in_views(points, *angles.unbind(dim=2))
    for cloud, view in np.ndindex(2, 2):
        axes = ops.Camera.orbit(*angles[cloud, view].tolist()).axes()
        np.testing.assert_allclose(found[cloud, view], points[cloud].numpy() @ axes.T, atol=1e-6)


def test_sums_in_pixels_are_a_weighted_histogram_without_the_points_outside():
    torch.manual_seed(0)
    (rows, columns), values = torch.randint(-3, 9, (2, 1, 300)), torch.rand(1, 300, 1)
    edges = np.arange(7) - 0.5
    expected = np.histogram2d(rows[0], columns[0], [edges, edges], weights=values[0, :, 0])[0]
    np.testing.assert_allclose(sum_in_pixels(rows, columns, values, 6)[0, 0], expected, atol=1e-5)


def test_a_point_lights_its_pixel_and_hides_those_behind_it():
    near, far = torch.tensor([[[0.25, -0.75, -0.9]]]), torch.tensor([[[0.25, -0.75, 0.9]]])
    picture = soft_depth(near, 4)[0, 0]
    assert picture.nonzero().tolist() == [[0, 2]] and picture[0, 2] > soft_depth(far, 4).max()
    both = soft_depth(torch.cat([far, near], 1), 4, torch.tensor([[[0.0], [1.0]]]))
    assert both[0, 1, 0, 2] == pytest.approx(1 - np.exp(-4), abs=0.01)
    assert soft_depth(near, 4, side=3)[0, 0].count_nonzero() == 6


def test_the_gradient_of_a_picture_is_its_change_as_the_camera_turns():
    points, wanted = 0.5 * clouds(1, 300).dense(), torch.linspace(-1, 1, 12)

    def score(azimuth):
        view = in_views(points, azimuth.view(1, 1), torch.tensor([[20.0]]))[0]
        return (soft_depth(view, 12) * wanted).sum()

    score(azimuth := torch.tensor(30.0, requires_grad=True)).backward()
    change = (score(torch.tensor(30.02)) - score(torch.tensor(29.98))) / 0.04
    assert azimuth.grad.item() == pytest.approx(change.item(), rel=0.05)


def test_simpleview_draws_each_point_in_perspective_and_averages_depths_harmonically():
    backbone = build_backbone(EVERY_BACKBONE["simpleview"])
    # Both lie on one ray of the first camera, which looks along z from z = -1.4.
    points = torch.tensor([[[0.35, 0.1, -0.4], [0.7, 0.2, 0.6]]])
    first, *others = backbone.pictures(PointBatch.from_dense(points))[:, 0]
    assert first.nonzero().tolist() == [[4, 5]] and first[4, 5] == pytest.approx(2 / (1 + 1 / 2))
    assert len(others) == 5 and all(picture.any() for picture in others)


def test_mvcnn_is_blind_to_a_turn_from_one_camera_to_the_next():
    backbone, points = shaken(EVERY_BACKBONE["mvcnn"] | dict(views=4)), 0.6 * clouds(2).dense()
    x, y, z = points.unbind(dim=2)
    pooled = [
        backbone(PointBatch.from_dense(e)).pooled
        for e in (points, torch.stack([-y, x, z], 2), torch.stack([x, z, -y], 2))
    ]
    torch.testing.assert_close(pooled[0], pooled[1], atol=1e-4, rtol=0)
    assert not pooled[0].allclose(pooled[2], atol=1e-2)


def test_mvtn_learns_its_cameras_through_the_pictures_within_their_bounds():
    torch.manual_seed(0)
    backbone, batch = build_backbone(EVERY_BACKBONE["mvtn"] | dict(dropout=0.0)), clouds(4)
    backbone(batch).pooled[:, 0].sum().backward()
    assert next(backbone.selector.parameters()).grad.any()
    backbone.to_angles.bias.data[:] = torch.tensor([50, -50, 50, -50])
    azimuths, elevations = backbone.angles(batch)
    assert azimuths[0].tolist() == [90, 90] and elevations[0].tolist() == [120, -60]


def test_p2p_sums_features_under_three_by_three_pixels_of_a_view_that_fills_the_picture():
    backbone = build_backbone(EVERY_BACKBONE["p2p"])
    backbone.coloring = torch.nn.Identity()
    places, features = torch.tensor([[[2.0, 7], [7, 7], [3, 8]]]), torch.tensor([[[1.0], [2], [4]]])
    expected = torch.zeros(8, 8)
    for (row, column), value in zip([(3, 1), (3, 6), (4, 2)], (1, 2, 4), strict=True):
        expected[row - 1 : row + 2, column - 1 : column + 2] += value
    torch.testing.assert_close(backbone.paint(places, features)[0, 0], expected.sigmoid())


def test_p2p_trains_only_its_image_models_norms_and_its_checkpoint_needs_no_download(
    tmp_path, no_report
):
    start = save_timm_model(tmp_path / "images", "test_resnet").state_dict()
    network = dict(type="TimmNetwork", name="test_resnet", weights=str(tmp_path / "images"))
    options = {"model.backbone": EVERY_BACKBONE["p2p"] | dict(network=network, size=16)}
    apis.train(
        CLASSIFY, work_dir=tmp_path / "run", cfg_options=options | {"train_cfg.max_epochs": 1}
    )
    path, prefix = tmp_path / "run/final.pth", "backbone.network.model."
    assert weights(path)[f"{prefix}conv1.0.weight"].equal(start["conv1.0.weight"])
    assert not weights(path)[f"{prefix}bn1.weight"].equal(start["bn1.weight"])
    control = Encoder(Checkpoint.load(path), trained=False).backbone.network.model
    assert control.conv1[0].weight.equal(start["conv1.0.weight"])

    shutil.rmtree(tmp_path / "images")
    path.with_name("final.paths.json").unlink()
    assert apis.load_encoder(path).embed(clouds().dense()).isfinite().all()


def test_a_stored_architecture_cannot_name_a_download():
    network = dict(type="TimmNetwork", name="hf-hub:someone/model")
    with pytest.raises(PcsslError, match="timm has no architecture"):
        build_backbone(dict(type="MVCNN", network=network))
