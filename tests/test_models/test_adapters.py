"""LoRA and PointGST: their arithmetic, what trains, and the checkpoints that they leave."""

from copy import deepcopy

import numpy as np
import pytest
import scipy
import torch
from scenes import NETWORKS
from support import CLASSIFY, FINETUNE, SMALL_BACKBONE, SMALL_BACKBONES, count_parameters

import pcssl
from pcssl import apis
from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.models.adapters import attach_adapter
from pcssl.models.adapters.point_gst import fourier_basis
from pcssl.models.backbones import build_backbone
from pcssl.models.tasks import Task, load_task
from pcssl.structures import PointBatch

pytestmark = pytest.mark.usefixtures("no_report")
LORA, GST = dict(type="LoRA", rank=2), dict(type="PointGST", rank=4, run=3)
TRANSFORMERS = [
    SMALL_BACKBONE,
    NETWORKS["ptv3"],
    dict(type="SonataEncoder", voxel_size=0.25, widths=(8, 8), depths=(1, 1), head_width=4),
    dict(type="SceneTransformer", num_patches=8, patch_size=4, radius=0.5, widths=(8, 8)),
    dict(SMALL_BACKBONE, type="ReConTransformer"),
]


def clouds(count=3):
    return PointBatch.from_dense(torch.rand(count, 64, 3, generator=torch.manual_seed(1)) - 0.5)


def trainable(module):
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def adapted(config, adapter):
    torch.manual_seed(0)
    plain = build_backbone(config).eval()
    attach_adapter(backbone := deepcopy(plain), adapter)
    return plain, backbone


def shake(backbone):
    for name, weight in trainable(backbone).items():
        if "class_" not in name:
            weight.data.normal_(std=0.3)


@pytest.mark.parametrize(
    ("config", "adapter"), [*((config, LORA) for config in TRANSFORMERS), (SMALL_BACKBONE, GST)]
)
def test_an_adapter_starts_as_the_backbone_and_all_of_it_learns(config, adapter):
    plain, backbone = adapted(config, adapter)
    torch.testing.assert_close(backbone(clouds()).pooled, plain(clouds()).pooled)
    shake(backbone)
    backbone(clouds()).pooled.square().sum().backward()
    assert all(weight.grad.any() for weight in trainable(backbone).values())
    kept = sum(w.numel() for name, w in trainable(backbone).items() if "class_" in name)
    added = count_parameters(backbone) - count_parameters(plain)
    assert sum(weight.numel() for weight in trainable(backbone).values()) == added + kept


def test_lora_equals_the_merged_weights():
    plain, backbone = adapted(SMALL_BACKBONE, LORA | dict(alpha=3))
    shake(backbone)
    for merged, block in zip(plain.blocks, backbone.blocks, strict=True):
        merged.attn.qkv.weight.data += 1.5 * block.attn.qkv.up.weight @ block.attn.qkv.down.weight
    torch.testing.assert_close(backbone(clouds()).pooled, plain(clouds()).pooled)


def test_point_gst_has_the_papers_size():
    backbone = adapted(dict(type="PointTransformer"), dict(type="PointGST"))[1]
    head = 768 * 256 + 256 * 256 + 256 * 40
    assert round((sum(w.numel() for w in trainable(backbone).values()) + head) / 1e6, 1) == 0.6


def test_the_basis_diagonalises_scipys_laplacian():
    points = np.random.default_rng(0).normal(size=(12, 3))
    distances = scipy.spatial.distance.pdist(points)
    weights = scipy.spatial.distance.squareform(distances.min() / distances) + np.eye(12)
    laplacian = np.eye(12) - weights / np.sqrt(np.outer(weights.sum(1), weights.sum(1)))
    basis = fourier_basis(torch.tensor(points)[None])[0].numpy()
    spectrum = np.diag(scipy.linalg.eigvalsh(laplacian))
    np.testing.assert_allclose(basis @ laplacian @ basis.T, spectrum, atol=1e-5)


def test_point_gst_depends_neither_on_the_batch_nor_on_the_patches_order():
    backbone = adapted(SMALL_BACKBONE, GST | dict(run=4))[1]
    shake(backbone)
    patches, order = backbone.group(clouds()), torch.randperm(8)
    whole = backbone.forward_patches(patches).pooled
    alone = backbone.forward_patches(type(patches)(*(part[1:2, order] for part in patches)))
    torch.testing.assert_close(alone.pooled, whole[1:2], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("adapter", [LORA, GST])
def test_a_run_tunes_only_the_adapter_and_its_checkpoint_opens(tiny_run, tmp_path, adapter):
    start, options = tiny_run / "final.pth", {"model.adapter": adapter}
    apis.train(FINETUNE, pretrained=start, work_dir=tmp_path / "run", cfg_options=options)
    tuned, control = tmp_path / "run/final.pth", tmp_path / "run/scratch/final.pth"
    before, after = (pcssl.load_encoder(path).backbone for path in (start, tuned))
    weights = {name.replace(".base.", "."): weight for name, weight in after.named_parameters()}
    for name, weight in before.named_parameters():
        assert torch.equal(weights[name], weight) != ("class_" in name), name
    assert all(weight.any() for name, weight in weights.items() if name.endswith("up.weight"))
    task = load_task(Checkpoint.load(tuned), tuned, Task)
    assert torch.equal(task.backbone(clouds()).pooled, after(clouds()).pooled)
    scratch = load_task(Checkpoint.load(control), control, Task)
    assert len(trainable(scratch.backbone)) == len([*before.parameters()])

    options = {"stages.scratch": None}
    apis.train(FINETUNE, pretrained=tuned, work_dir=tmp_path / "again", cfg_options=options)
    assert Checkpoint.load(tmp_path / "again/final.pth").model["adapter"] == adapter


def test_an_adapter_without_a_pretrained_backbone_is_refused(tmp_path):
    with pytest.raises(PcsslError, match="--pretrained"):
        apis.train(CLASSIFY, work_dir=tmp_path, cfg_options={"model.adapter": LORA})


@pytest.mark.parametrize("adapter", [LORA, GST])
def test_a_backbone_that_is_no_transformer_is_refused(adapter):
    with pytest.raises(PcsslError, match="PointNet"):
        adapted(SMALL_BACKBONES["pointnet"], adapter)
