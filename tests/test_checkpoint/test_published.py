"""Converted checkpoints against the outputs of the authors' code, and the papers' sizes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_agrees, count_parameters, golden, refusal
from torch.nn import functional

import pcssl
from pcssl.apis import convert
from pcssl.checkpoint import Checkpoint, load_strictly
from pcssl.datasets.standard.shapenet_part import PARTS
from pcssl.engine.config.loading import find_config, load_config
from pcssl.engine.plan.stages import plan_stages
from pcssl.models.tasks import Task, load_task
from pcssl.registry import MODELS
from pcssl.structures import PointBatch


@pytest.fixture
def converted(tmp_path):
    def run(contents, **options):
        torch.save(contents, tmp_path / "theirs.pth")
        convert(tmp_path / "theirs.pth", tmp_path / "ours.pth", **options)
        return Checkpoint.load(tmp_path / "ours.pth")

    with torch.no_grad():
        yield run


@pytest.mark.parametrize(
    ("case", "count"), [("pointmae_classifier", 22_099_752), ("pointsd_classifier", 22_132_776)]
)
def test_classifiers_agree(shared, published, converted, tmp_path, case, count):
    checkpoint, expected = converted(published(case)), golden(shared, case)
    task = load_task(checkpoint, case, Task)
    assert count_parameters(task) == count
    assert_agrees(
        pcssl.load_encoder(tmp_path / "ours.pth")(expected["points"]), expected["features"]
    )
    assert_agrees(task.logits(PointBatch.from_dense(expected["points"])), expected["logits"])
    assert checkpoint.classes == np.load(shared / "data/modelnet40/test.npz")["classes"].tolist()


def test_a_classifier_of_15_classes_gets_scanobjectnns_protocol(published, converted):
    contents = published("pointmae_classifier")
    for key in ("module.cls_head_finetune.8.weight", "module.cls_head_finetune.8.bias"):
        contents["base_model"][key] = contents["base_model"][key][:15]
    checkpoint = converted(contents)
    assert count_parameters(load_task(checkpoint, "", Task)) == 22_093_327
    assert checkpoint.preprocessing == [dict(type="SampleFarthestPoints", count=2048)]
    assert (checkpoint.model["backbone"]["num_patches"], checkpoint.classes[1]) == (128, "bin")


def test_the_number_of_points_sets_that_of_patches(published, converted):
    checkpoint = converted(published("pointmae_classifier"), points=8192)
    assert checkpoint.model["backbone"]["num_patches"] == 512
    assert checkpoint.preprocessing[-1]["count"] == 8192


def test_point_mae_agrees(shared, published, converted):
    task = load_task(converted(published("pointmae_pretrain")), "", Task)
    expected = golden(shared, "pointmae_pretrain")
    assert count_parameters(task) == 29_006_432
    patches = task.backbone.group(PointBatch.from_dense(expected["points"]))
    masked = task.encode_visible(patches, expected["mask"])
    assert_agrees(patches.centers, expected["centers"])
    assert_agrees(task.fill(masked), expected["predicted_patches"])
    assert_agrees(task.filling_loss(masked), expected["loss"])


def test_the_part_segmenter_agrees(shared, published, converted):
    # The released file also holds its scores, as NumPy's numbers.
    contents = {**published("pointmae_partseg"), "test_acc": np.float64(0.9)}
    task, expected = load_task(converted(contents), "", Task), golden(shared, "pointmae_partseg")
    assert count_parameters(task) == 27_063_730
    batch = PointBatch(expected["points"].flatten(0, 1), (2048, 2048), labels=expected["category"])
    log_probs = task.logits(batch).log_softmax(dim=1).view(2, 2048, 50)
    assert_agrees(log_probs[:, :256], expected["log_probs_first_256"])


def test_pointsds_part_segmenter_has_its_own_patch_embedding(published, converted):
    state = published("pointmae_partseg")["model_state_dict"]
    state |= {
        key: value for key, value in published("pointsd_encoder").items() if "cls_" not in key
    }
    task = load_task(converted({"model_state_dict": state}), "", Task)
    assert task.backbone.widen.weight.equal(state["reduce_dim.weight"])


def projector(checkpoint, in_width):
    head = MODELS.build({**checkpoint.model["head"], "in_width": in_width}).eval()
    load_strictly(head, checkpoint.part("head"), "the projector")
    return head


def test_crosspoints_dgcnn_agrees(shared, published, converted, tmp_path):
    head = projector(converted(published("crosspoint_dgcnn")), 2048)
    encoder, expected = (
        pcssl.load_encoder(tmp_path / "ours.pth"),
        golden(shared, "crosspoint_dgcnn"),
    )
    assert (count_parameters(encoder), count_parameters(head)) == (617_856, 2_980_480 - 617_856)
    features = encoder(expected["points"])
    errors = (features - expected["features"]).abs() / expected["features"].abs().max()
    assert (errors <= 1e-4).float().mean() >= 0.98 and errors.max() <= 1e-2
    assert_agrees(head(features), expected["projection"], 1e-3)


def part_dgcnn_state():
    torch.manual_seed(0)
    state = {}

    def norm(width, *names):
        values = {key: torch.rand(width) + 0.5 for key in ("weight", "running_var")}
        values |= {key: torch.randn(width) / 10 for key in ("bias", "running_mean")}
        values["num_batches_tracked"] = torch.tensor(0)
        state.update({f"{name}.{key}": value for name in names for key, value in values.items()})

    def linear(name, *shape, bias=False):
        state[f"{name}.weight"] = torch.randn(shape) / shape[1] ** 0.5
        state.update({f"{name}.bias": torch.randn(shape[0])} if bias else {})

    for prefix, shapes in {
        "": [(64, 6), (64, 64), (64, 128), (64, 64), (64, 128), (1024, 192)],
        "transform_net.": [(64, 6), (128, 64), (1024, 128)],
    }.items():
        for number, shape in enumerate(shapes, 1):
            linear(f"{prefix}conv{number}.0", *shape, 1, *[1] * (number < len(shapes)))
            norm(shape[0], f"{prefix}conv{number}.1", f"{prefix}bn{number}")
    for number, shape in ((1, (512, 1024)), (2, (256, 512))):
        linear(f"transform_net.linear{number}", *shape)
        norm(shape[0], f"transform_net.bn{number + 2}")
    for number, width in enumerate((64, 256, 256, 128), 7):
        norm(width, f"bn{number}")
    linear("transform_net.transform", 9, 256, bias=True)
    linear("inv_head.0", 1024, 1024, bias=True)
    norm(1024, "inv_head.1")
    linear("inv_head.3", 256, 1024, bias=True)
    return state


def test_crosspoints_part_dgcnn_equals_the_sheets_definition(converted, tmp_path):
    state = part_dgcnn_state()
    assert len(state) == 137

    def layer(values, name, norm=None):
        values = values @ state[f"{name}{'' if norm else '.0'}.weight"].flatten(1).T
        own = {
            key: state[f"{norm or f'{name}.1'}.{key}"]
            for key in ("running_mean", "running_var", "weight", "bias")
        }
        return functional.leaky_relu(functional.batch_norm(values.flatten(0, -2), **own), 0.2).view(
            values.shape
        )

    def edge_conv(values, *names):
        others = values[torch.cdist(values.double(), values.double()).argsort(dim=1)[:, :15]]
        edges = torch.cat([others - values[:, None], values[:, None].expand_as(others)], dim=2)
        for name in names:
            edges = layer(edges, name)
        return edges.amax(dim=1)

    points, net = torch.randn(40, 3), "transform_net."
    code = layer(edge_conv(points, f"{net}conv1", f"{net}conv2"), f"{net}conv3").amax(0, True)
    code = layer(layer(code, f"{net}linear1", f"{net}bn3"), f"{net}linear2", f"{net}bn4")
    matrix = functional.linear(code, state[f"{net}transform.weight"], state[f"{net}transform.bias"])
    first = edge_conv(points @ matrix.view(3, 3), "conv1", "conv2")
    second = edge_conv(first, "conv3", "conv4")
    expected = layer(torch.cat([first, second, edge_conv(second, "conv5")], 1), "conv6").amax(0)
    projector(converted(state), 1024)
    assert_agrees(pcssl.load_encoder(tmp_path / "ours.pth")(points[None])[0], expected)


def test_a_file_that_lacks_a_tensor_is_refused(capsys, published, tmp_path):
    contents = published("pointmae_pretrain")
    del contents["base_model"]["module.MAE_encoder.blocks.blocks.11.mlp.fc2.bias"]
    torch.save(contents, tmp_path / "theirs.pth")
    line = refusal(capsys, "convert", tmp_path / "theirs.pth", tmp_path / "ours.pth")
    assert "1 missing (backbone.blocks.11.mlp.fc2.bias)" in line
    assert not (tmp_path / "ours.pth").exists()


PLAIN_POINTNET = dict(type="PointNet", widths=(64, 64, 64, 128, 1024), t_nets=False, bias=False)
BACKBONES = "classification/modelnet40_backbones"


@pytest.mark.parametrize(
    ("config", "case", "changes", "count"),
    [
        ("point_mae/shapenet", "", {}, 29_006_432),
        ("classification/modelnet40", "", {}, 22_099_752),
        ("classification/scanobjectnn", "", dict(num_classes=15), 22_093_327),
        (
            "classification/modelnet40",
            "",
            dict(
                backbone=dict(type="PointTransformer", variant="point_bert"),
                head=dict(type="ClassifierHead", hidden_widths=(256,), norm=False),
            ),
            22_065_960,
        ),
        (BACKBONES, "pointnet", {}, 3_471_473),
        (
            BACKBONES,
            "pointnet",
            dict(
                backbone=PLAIN_POINTNET,
                head=dict(type="ClassifierHead", hidden_widths=(512,), bias=False),
            ),
            696_168,
        ),
        (BACKBONES, "pointnet2", {}, 1_475_688),
        (BACKBONES, "dgcnn", {}, 1_809_576),
        ("part_segmentation/shapenetpart", "", {}, 27_063_730),
        ("part_segmentation/shapenetpart_pointnet2", "", {}, 1_411_250),
        ("part_segmentation/shapenetpart_dgcnn", "", {}, 1_460_361),
    ],
)
def test_the_recipes_have_the_papers_parameter_counts(config, case, changes, count):
    assert count_parameters(build_recipe(config, case, changes)) == count


def build_recipe(config, case, changes):
    plan = plan_stages(load_config(find_config(config), {}), Path("/run"))
    model = next(stage for stage in plan if stage.trial.case == case).config["model"]
    from_data = {"Classification": dict(num_classes=40), "PartSegmentation": dict(parts=PARTS)}
    with torch.device("meta"):
        return MODELS.build({**model, **from_data.get(model["type"], {}), **changes})


def test_the_parts_of_the_networks_have_the_papers_parameter_counts():
    pointnet = build_recipe(BACKBONES, "pointnet", {}).backbone
    parts = (pointnet, pointnet.input_transform, pointnet.feature_transform)
    assert [count_parameters(part) for part in parts] == [2_803_529, 803_081, 1_857_344]
    dgcnn = build_recipe("part_segmentation/shapenetpart_dgcnn", "", {}).backbone
    assert count_parameters(dgcnn.transform_conv) + count_parameters(dgcnn.transform) == 801_289
    # Its authors give 1.367 million, with a height channel and 15 classes.
    changes = dict(backbone=dict(type="PointNeXt", channels=dict(height=1)), num_classes=15)
    assert round(count_parameters(build_recipe(BACKBONES, "pointnext", changes)), -3) == 1_367_000
    multi = build_recipe(BACKBONES, "pointnet2_multi", {}).backbone
    assert multi.level_widths == (64 + 128 + 128, 128 + 256 + 256)
    crosspoint = build_recipe("crosspoint/shapenet", "", dict(pictures=dict(type="Pictures")))
    assert count_parameters(crosspoint.backbone) + count_parameters(crosspoint.head) == 2_980_480
    assert count_parameters(crosspoint.image_tower) == 25_557_032 - 2_049_000  # ResNet-50, less fc
