import pytest
import torch
from methods import build, clouds, draws
from teachers import save_timm_model, save_transformers_model
from torch.nn import functional

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.registry import MODELS

TOKENIZER = dict(
    type="PatchGraphNet",
    words=16,
    width=8,
    embed_widths=(8, 8, 8),
    graph_widths=(8, 8),
    num_patches=8,
    patch_size=8,
)


def dvae_config(teacher):
    head = dict(type="PromptedDecoder", teacher=teacher, prompts=3, width=8, graph_widths=(8, 8))
    head |= dict(widths=(8,), fine_widths=(8,))
    return dict(type="PromptedDVAE", backbone=TOKENIZER, head=head)


@pytest.mark.parametrize("kind", ["dinov2", "vit", "timm"])
def test_each_frozen_block_gets_new_prompts_and_the_positions_again(kind, tmp_path):
    if kind == "timm":
        network = save_timm_model(tmp_path, "test_vit")
    else:
        network = save_transformers_model(tmp_path, kind).base_model
    lists = (e for e in network.modules() if isinstance(e, torch.nn.ModuleList))
    blocks = network.blocks if kind == "timm" else next(lists)
    teacher = dict(type="TimmModel" if kind == "timm" else "TransformersModel", name=str(tmp_path))
    task = MODELS.build(dvae_config(teacher)).eval()
    head, codes, centers = task.head, torch.randn(1, 8, 8), clouds(1, 8).dense()
    tokens = torch.cat([head.prompt_tokens[:1], head.widen(codes)], dim=1)
    for number, block in enumerate(blocks):
        tokens[0, :3] = head.prompt_tokens[number]
        tokens = block(
            tokens + torch.cat([head.prompt_positions[number], head.position(centers[0])])
        )
    last = network.norm if kind == "timm" else network.layernorm
    expected = head.graph(head.narrow(last(tokens[:, 3:])), centers)
    torch.testing.assert_close(head.features(codes, centers), expected, atol=1e-4, rtol=0)
    assert not [key for key in task.state_dict() if "teacher" in key]


def test_a_convolutional_teacher_is_refused(tmp_path):
    save_transformers_model(tmp_path, "resnet")
    with pytest.raises(PcsslError, match="plain Vision Transformer"):
        MODELS.build(dvae_config(dict(type="TransformersModel", name=str(tmp_path))))


def test_the_student_predicts_the_direction_of_each_hidden_patchs_feature(tmp_path):
    dvae = MODELS.build(config := dvae_config(dict(type="RandomBlocks"))).eval()
    preprocessing = [dict(type="SamplePoints", count=48)]
    Checkpoint(config, dvae.state_dict(), preprocessing).save(path := tmp_path / "dvae.pth")
    head = dict(type="FeatureDecoder", depth=1, num_heads=2)
    task, batch = build("ACT", head, teacher=str(path), sampled=False), clouds()
    masked, predicted, _ = task.predict(batch, draws())

    patches = task.backbone.group(batch, draws().integers(0, batch.sizes))
    codes = dvae.head.codebook[dvae.logits(patches).argmax(dim=2)]
    rows = torch.cdist(masked.hidden.centers, patches.centers).argmin(dim=2, keepdim=True)
    wanted = dvae.head.features(codes, patches.centers).take_along_dim(rows, dim=1)
    cosines = (functional.normalize(predicted, dim=2) * functional.normalize(wanted, dim=2)).sum(2)
    torch.testing.assert_close(task.loss(batch, draws())["loss"], (1 - cosines).mean())
