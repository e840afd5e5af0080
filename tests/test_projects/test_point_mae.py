import pytest
import torch
from support import SMALL_BACKBONE, read

from pcssl.apis import train
from pcssl.errors import PcsslError
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


def build(**settings):
    head = dict(type="PatchDecoder", depth=1, num_heads=2)
    return MODELS.build(
        dict(type="PointMAE", backbone=SMALL_BACKBONE, head=head, **settings)
    ).eval()


def test_each_cloud_has_its_own_mask_and_each_patch_the_same_chance():
    masks = build(mask_ratio=0.6).draw_mask(BatchGenerator(0, range(1000)))
    assert (masks.sum(dim=1) == 4).all()
    assert masks.float().mean(dim=0).tolist() == pytest.approx([0.5] * 8, abs=0.06)


def test_nothing_of_a_hidden_patch_but_its_centre_reaches_the_prediction():
    task = build()
    patches = task.backbone.group(PointBatch.from_dense(torch.randn(3, 50, 3)))
    mask = task.draw_mask(BatchGenerator(0, range(3)))
    predicted = task.fill(masked := task.encode_visible(patches, mask))
    assert masked.hidden.neighbors.flatten(0, 1).equal(patches.neighbors[mask])
    for changed, same in ((mask, True), (~mask, False)):
        moved = patches._replace(neighbors=patches.neighbors + changed[..., None, None])
        assert task.fill(task.encode_visible(moved, mask)).equal(predicted) == same


@pytest.mark.parametrize("ratio", [0.1, 1.0])
def test_a_mask_of_nothing_or_everything_is_refused(ratio):
    with pytest.raises(PcsslError, match=r"model\.mask_ratio"):
        build(mask_ratio=ratio)


def test_it_learns_and_shows_its_work(tmp_path):
    options = {"model.backbone": SMALL_BACKBONE, "dataset.train_size": 64, "evaluation": None}
    train(
        "point_mae/quickstart",
        work_dir=tmp_path,
        cfg_options=options | {"train_cfg.max_epochs": 15},
    )
    losses = [loss for _, loss in read(tmp_path / "main/history.json")["loss"]]
    assert losses[-1] < losses[0] / 2
    assert "Hidden patches, filled in" in (tmp_path / "report.html").read_text()
