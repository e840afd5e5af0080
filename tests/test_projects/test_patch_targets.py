import numpy as np
import pytest
import torch
from pcssl.projects.pointsd.patch_targets import MappingTeacher
from sklearn.decomposition import PCA
from support import SMALL_BACKBONE, SMALL_BACKBONES
from teachers import save_transformers_model

from pcssl.datasets import ProceduralShapes
from pcssl.datasets.loading import batches_of
from pcssl.errors import PcsslError
from pcssl.models.teachers import Pictures, TransformersModel
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

VIEWS = dict(size=32, views=[(35, 25)], x_rays=[(0, 0), (0, 90)])


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    save_transformers_model(folder, "dinov2")
    return dict(type="TransformersModel", name=str(folder), pool="mean")


def student(teacher, **changes):
    config = dict(
        type="FeatureAlignment",
        backbone=SMALL_BACKBONE,
        teacher=teacher,
        pictures=dict(type="Pictures", **VIEWS),
        head=dict(type="MLPProjector"),
        patch_head=dict(type="PatchProjector", components=4),
        fixed_targets=True,
    )
    return MODELS.build(config | changes)


def prepared(task):
    dataset = ProceduralShapes(train_size=4, num_points=64)
    task.prepare(dataset)
    return next(batches_of(dataset, range(4)))


@pytest.mark.parametrize("seed", range(3))
def test_a_point_is_located_where_it_is_drawn(seed):
    point = torch.tensor(np.random.default_rng(seed).uniform(-0.5, 0.5, (1, 1, 3))).float()
    pictures = Pictures(**VIEWS | dict(size=200))
    ink = (pictures(PointBatch.from_dense(point))[0, :, 0] < 200).float()
    steps = (torch.arange(200) + 0.5) / 100 - 1
    middles = torch.stack([ink.sum(dim=1) @ steps, ink.sum(dim=2) @ steps], dim=1)
    torch.testing.assert_close(
        pictures.locate(point)[0, :, 0], middles / ink.sum((1, 2))[:, None], atol=0.01, rtol=0
    )


@pytest.mark.parametrize("kind", ["dinov2", "mae", "resnet"])
def test_a_map_changes_most_where_the_picture_does(tmp_path, kind):
    save_transformers_model(tmp_path, kind)
    model, pictures = TransformersModel(str(tmp_path), "mean"), torch.ones(2, 3, 32, 32)
    pictures[1, :, 8:16, 24:] = 0
    pooled, maps = model.with_map(pictures)
    torch.testing.assert_close(pooled, model(pictures))
    change = torch.nn.functional.adaptive_avg_pool2d((maps[0] - maps[1]).abs(), 4).sum(dim=0)
    assert divmod(int(change.argmax()), 4) == (1, 3)


def test_each_views_maps_are_reduced_to_their_principal_components(teacher):
    dataset, pictures = ProceduralShapes(train_size=8, num_points=64), Pictures(**VIEWS)
    mapping = MappingTeacher(MODELS.build(teacher), pictures, 3)
    mapping.fit(dataset.subset(np.arange(128) % 8))
    drawn = pictures(next(batches_of(dataset, range(8)))) / 255
    encoded = mapping.encode(drawn.flatten(0, 1)).unflatten(0, (8, 3))
    mapping.center(encoded)
    for view in range(3):
        maps = mapping.model.with_map(drawn[:, view])[1]
        expected = PCA(3).fit_transform((maps - maps.mean(dim=0)).movedim(1, -1).flatten(0, 2))
        own = encoded[:, view, 16:].view(8, 3, 16).mT.flatten(0, 1)
        agreement = np.corrcoef(own.T, expected.T)[:3, 3:]
        np.testing.assert_allclose(abs(agreement), np.eye(3), atol=1e-3)
        assert own.square().mean() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("size", [32, 36])
def test_a_tokens_target_is_the_map_where_it_lay_before_augmentation(teacher, size):
    moves = [
        dict(type="RandomSubset", low=0.5, high=0.9),
        dict(type="RandomScale", low=2, high=2),
        dict(type="ShufflePoints"),
    ]
    pictures = dict(type="Pictures", size=size, views=[], x_rays=[(0, 0)])
    task = student(teacher, augmentations=moves, pictures=pictures, mask_ratio=0.5)
    batch = prepared(task)
    # Each of the 4 × 4 parts of a map holds its own middle, in pixels from the left and the top.
    middles = torch.arange(4.0, 32, 8)
    maps = torch.stack(torch.meshgrid(middles, middles, indexing="xy")).repeat(2, 1, 1)
    task.album.encoded[..., 16:] = maps.flatten()
    centers, targets = [], []
    task.backbone.position.register_forward_pre_hook(lambda _, args: centers.append(args[0]))
    task.patch_head.loss.register_forward_pre_hook(lambda _, args: targets.append(args[1]))
    task.loss(batch, BatchGenerator(0, range(4)))
    _, y, z = (centers[0].flatten(0, 1) / 2).T
    expected = (torch.stack([1 + y, 1 - z], dim=1) * size / 2).clamp(4, 28)
    torch.testing.assert_close(targets[0][:, :2], expected, atol=1e-3, rtol=0)


def test_masking_hides_patches_until_near_the_end(teacher):
    task, counts = student(teacher, mask_ratio=0.75), []
    batch = prepared(task)
    task.backbone.position.register_forward_pre_hook(lambda _, e: counts.append(e[0].shape[1]))
    for task.progress in (0.0, 0.9, 0.95):
        task.loss(batch, BatchGenerator(0, range(4)))
    assert counts == [2, 2, 8]


@pytest.mark.parametrize("name", ["pointnet2", "dgcnn"])
def test_any_backbone_with_levels_takes_patch_targets(teacher, name):
    task = student(teacher, backbone=SMALL_BACKBONES[name])
    losses = task.loss(prepared(task), BatchGenerator(0, range(4)))
    losses["patch_loss"].backward()
    assert next(task.backbone.parameters()).grad.norm() > 0


@pytest.mark.parametrize(
    "change",
    [
        dict(mirror=True, fixed_targets=False),
        dict(pictures=dict(type="Pictures", folder="renders")),
        dict(teacher=dict(type="TimmModel", name="any")),
    ],
)
def test_patch_targets_are_refused_where_places_are_unknown(teacher, change):
    with pytest.raises(PcsslError, match="patch_head needs"):
        student(**dict(teacher=teacher) | change)


def test_a_teacher_that_merges_its_patches_is_refused(tmp_path):
    from transformers import SwinConfig, SwinModel

    config = SwinConfig(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2)
    SwinModel(config).save_pretrained(tmp_path)
    with pytest.raises(PcsslError, match="merges its patches"):
        student(dict(type="TransformersModel", name=str(tmp_path)))
