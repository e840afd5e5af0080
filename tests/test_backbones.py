import numpy as np
import pytest
import torch
from support import SMALL_BACKBONE, count_parameters

from pcssl.checkpoint import load_strictly
from pcssl.checkpoint.published import transformer_weights
from pcssl.errors import PcsslError
from pcssl.models.backbones import PointTransformer, build_backbone
from pcssl.structures import PointBatch, PointCloud


@pytest.mark.parametrize(
    ("variant", "count"), [("point_bert", 21_858_816), ("point_mae", 21_825_024)]
)
def test_parameter_counts_are_the_papers(variant, count):
    with torch.device("meta"):
        assert count_parameters(PointTransformer(variant)) == count


def test_the_point_mae_variant_agrees_with_the_authors_code(shared, published):
    golden = np.load(shared / "golden" / "expected" / "pointmae_classifier.npz")
    state = {
        key.removeprefix("module."): value
        for key, value in published("pointmae_classifier")["base_model"].items()
        if "cls_head" not in key
    }
    backbone = PointTransformer("point_mae", class_token=True)
    load_strictly(backbone, transformer_weights(state), "the golden")
    features = backbone.frozen_features(PointBatch.from_dense(torch.from_numpy(golden["points"])))
    np.testing.assert_allclose(
        features, golden["features"], atol=1e-4 * np.abs(golden["features"]).max(), rtol=0
    )


@pytest.mark.parametrize("variant", ["point_bert", "point_mae"])
def test_the_output_is_as_declared_and_a_ragged_batch_equals_its_clouds_alone(variant):
    torch.manual_seed(0)
    backbone = build_backbone(
        {**SMALL_BACKBONE, "variant": variant, "out_blocks": (0, 1), "channels": {"color": 3}}
    ).eval()
    rng = np.random.default_rng(0)
    clouds = [
        PointCloud(rng.normal(size=(size, 3)), {"color": rng.random((size, 3))})
        for size in (50, 3, 20)
    ]
    output = backbone(PointBatch.from_clouds(clouds))
    assert output.pooled.shape == (3, backbone.pooled_width)
    assert [level.features.shape for level in output.levels] == [
        (24, width) for width in backbone.level_widths
    ]
    alone = torch.cat([backbone(PointBatch.from_clouds([cloud])).pooled for cloud in clouds])
    torch.testing.assert_close(output.pooled, alone, atol=1e-5, rtol=0)
    with pytest.raises(PcsslError, match="3 columns of 'color'"):
        backbone(PointBatch.from_dense(torch.zeros(1, 9, 3)))


def test_frozen_features_are_float32_and_leave_the_backbone_as_it_was():
    backbone, batch = build_backbone(SMALL_BACKBONE), PointBatch.from_dense(torch.randn(2, 30, 3))
    with torch.autocast("cpu", torch.bfloat16):
        features = backbone.frozen_features(batch)
    assert all(module.training for module in backbone.modules())
    torch.testing.assert_close(features, backbone.eval()(batch).pooled)
