"""Teachers' features, against those of their own libraries."""

import pytest
import torch
import transformers as tf
from pcssl.projects.recon import TextModel
from teachers import save_timm_model
from torch.testing import assert_close

from pcssl.errors import PcsslError
from pcssl.models.teachers import TimmModel, TransformersModel

PICTURES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LAYERS = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16)
VIT = dict(**LAYERS, image_size=32, patch_size=8)
SWIN = dict(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2)
STAGES = dict(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])
SIGLIP = "google/siglip-base-patch16-224"


def saved(folder, model_type, **settings):
    torch.manual_seed(0)
    model = tf.AutoModel.from_config(tf.AutoConfig.for_model(model_type, **settings)).eval()
    with torch.no_grad():  # some start with equal tokens, or with blocks that do nothing
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


def teachers(folder):
    by_class, by_mean = (TransformersModel(str(folder), pool) for pool in ("class", "mean"))
    return by_class, by_mean, (PICTURES - by_class.mean) / by_class.std


def first_token(output):
    return output.last_hidden_state[:, 0]


def pooler(output):
    return output.pooler_output


def mean_token(output):
    return output.last_hidden_state.mean(dim=1)


@pytest.mark.parametrize(
    ("model_type", "settings", "leading", "whole"),
    [
        ("dinov2", {}, 1, pooler),
        ("dinov2_with_registers", dict(num_register_tokens=4), 5, pooler),
        ("dinov3_vit", dict(num_register_tokens=4), 5, pooler),
        ("pixio", dict(n_cls_tokens=3), 3, pooler),
        ("deit", {}, 2, first_token),
        ("beit", dict(use_mean_pooling=False), 1, pooler),
        ("clip_vision_model", {}, 1, first_token),
        ("yolos", dict(image_size=[32, 32], num_detection_tokens=3), 1, first_token),
        ("siglip_vision_model", {}, 0, pooler),
        ("siglip_vision_model", dict(vision_use_head=False), 0, mean_token),
        ("aimv2_vision_model", {}, 0, pooler),
        ("ijepa", {}, 0, mean_token),
    ],
)
def test_only_patches_are_averaged_and_mapped(tmp_path, model_type, settings, leading, whole):
    model = saved(tmp_path, model_type, **VIT | settings)
    by_class, by_mean, pixels = teachers(tmp_path)
    output = model(pixels)
    patches = output.last_hidden_state[:, leading : leading + 16]
    assert_close(by_class(PICTURES), whole(output))
    assert_close(by_mean(PICTURES), patches.mean(dim=1))
    pooled, maps = by_class.with_map(PICTURES)
    assert_close(pooled, whole(output))
    assert_close(maps[:, :, 1, 3], patches[:, 7])


def test_a_masked_autoencoder_sees_all_patches_in_their_order(tmp_path):
    saved(tmp_path, "vit_mae", **VIT)
    by_class, _, pixels = teachers(tmp_path)
    output = tf.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)(pixels)
    patches = output.last_hidden_state[:, 1:].take_along_dim(output.ids_restore[..., None], dim=1)
    pooled, maps = by_class.with_map(PICTURES)
    assert_close(pooled, first_token(output))
    assert_close(maps.flatten(2).mT, patches)


@pytest.mark.parametrize(
    ("model_type", "settings", "leading"),
    [
        ("swin", SWIN, 0),
        ("swinv2", SWIN, 0),
        ("focalnet", dict(image_size=32, embed_dim=8, depths=[1, 1]), 0),
        ("hiera", dict(image_size=[32, 32], embed_dim=8, depths=[1] * 4), 0),
        ("dinov3_convnext", dict(hidden_sizes=[8, 16], depths=[1, 1]), 1),
    ],
)
def test_merged_patches_are_all_averaged(tmp_path, model_type, settings, leading):
    model = saved(tmp_path, model_type, **settings)
    by_class, by_mean, pixels = teachers(tmp_path)
    output = model(pixels)
    assert_close(by_class(PICTURES), output.pooler_output)
    assert_close(by_mean(PICTURES), output.last_hidden_state[:, leading:].mean(dim=1))


def test_a_convnexts_map_covers_only_its_whole_cells(tmp_path):
    saved(tmp_path, "convnext", **STAGES)
    teacher = TransformersModel(str(tmp_path))
    for size, cells in ((32, 4), (39, 4), (40, 5)):
        maps = teacher.with_map(torch.ones(1, 3, size, size))[1]
        assert maps.shape[-1] == size // teacher.patch_size == cells


def test_siglip_2_gets_its_patches_as_from_its_processor(tmp_path):
    vision = dict(**LAYERS, patch_size=8, num_patches=9)
    model = saved(tmp_path, "siglip2", vision_config=vision, text_config=LAYERS)
    processor = tf.Siglip2ImageProcessor(patch_size=8, max_num_patches=16, do_rescale=False)
    expected = model.get_image_features(**processor(PICTURES, return_tensors="pt")).pooler_output
    assert_close(TransformersModel(str(tmp_path))(PICTURES), expected)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {}),
        ("ViT", dict(do_normalize=False)),
        ("ViT", dict(image_mean=100.0, image_std=50.0, do_rescale=False)),
        ("EfficientNet", dict(image_std=[0.4, 0.5, 0.6])),
        ("EfficientNet", dict(rescale_offset=True, rescale_factor=1 / 127.5, include_top=False)),
        ("MobileViT", {}),
    ],
)
def test_pixels_are_normalised_as_by_the_image_processor(tmp_path, kind, settings):
    model = saved(tmp_path, "dinov2", **VIT)
    build = getattr(tf, f"{kind}ImageProcessor")
    processor = build(do_resize=False, do_center_crop=False, **settings)
    processor.save_pretrained(tmp_path)
    pictures = (PICTURES * 255).byte()
    expected = model(**processor(pictures, return_tensors="pt")).pooler_output
    assert_close(TransformersModel(str(tmp_path))(pictures / 255), expected)


@pytest.mark.parametrize(("model_type", "kind"), [("clip", "CLIP"), ("siglip", "Siglip")])
def test_a_folder_without_a_processor_gets_its_familys_statistics(tmp_path, model_type, kind):
    saved(tmp_path, model_type, vision_config=VIT, text_config=LAYERS)
    teacher, processor = TransformersModel(str(tmp_path)), getattr(tf, f"{kind}ImageProcessor")()
    assert teacher.mean.flatten().tolist() == pytest.approx(processor.image_mean)
    assert teacher.std.flatten().tolist() == pytest.approx(processor.image_std)


def test_tokens_that_are_no_patches_are_refused(tmp_path):
    backbone = tf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    sizes = dict(d_model=32, encoder_layers=1, decoder_layers=1, num_queries=4)
    saved(tmp_path, "detr", backbone_config=backbone, **sizes)
    with pytest.raises(PcsslError, match="which of the 4 tokens of a detr"):
        TransformersModel(str(tmp_path))(PICTURES)


def test_a_timm_model_is_left_to_timm(tmp_path):
    save_timm_model(tmp_path, "test_resnet")
    with pytest.raises(PcsslError, match="type=TimmModel"):
        TransformersModel(str(tmp_path))


@pytest.mark.parametrize("name", ["test_vit2", "test_vit3", "test_convnext", "test_mambaout"])
def test_timm_pools_registers_attention_heads_and_maps_itself(tmp_path, name):
    model, teacher = save_timm_model(tmp_path, name), TimmModel(str(tmp_path))
    pictures = torch.rand(2, *model.pretrained_cfg["input_size"])
    features = model.forward_features((pictures - teacher.mean) / teacher.std)
    assert_close(teacher(pictures), model.forward_head(features, pre_logits=True))


@pytest.mark.parametrize("model_type", ["siglip", "siglip2"])
def test_siglips_text_is_padded_to_its_full_length_without_a_mask(tmp_path, model_type):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[MASK]\na\ntall\nchair\n[SEP]")
    tf.BertTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    text = dict(**LAYERS, vocab_size=8, max_position_embeddings=12)
    model = saved(tmp_path, model_type, vision_config=VIT, text_config=text)
    tokenizer = tf.AutoTokenizer.from_pretrained(tmp_path)
    tokens = tokenizer(["a chair"], padding="max_length", max_length=12, return_tensors="pt")
    expected = model.get_text_features(tokens.input_ids).pooler_output
    assert_close(TextModel(str(tmp_path))(["a chair"]), expected)


@pytest.fixture(scope="module")
def siglip():
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(SIGLIP, "model.safetensors")
    except Exception as error:
        pytest.skip(f"the teacher cannot be downloaded: {type(error).__name__}")
    return tf.SiglipModel.from_pretrained(SIGLIP).requires_grad_(False)


def test_the_real_siglip_gives_its_image_embedding(siglip):
    pictures = torch.full((1, 3, 224, 224), 255, dtype=torch.uint8)
    pictures[:, 1:, 60:160, 60:160] = 0
    inputs = tf.AutoImageProcessor.from_pretrained(SIGLIP)(pictures, return_tensors="pt")
    expected = siglip.get_image_features(**inputs).pooler_output
    assert_close(TransformersModel(SIGLIP)(pictures / 255), expected, atol=1e-4, rtol=0)


def test_the_real_siglip_gives_its_text_embedding(siglip):
    pytest.importorskip("sentencepiece")
    texts, tokenizer = ["a chair", "a very tall lamp"], tf.AutoTokenizer.from_pretrained(SIGLIP)
    inputs = tokenizer(texts, padding="max_length", return_tensors="pt")
    assert_close(TextModel(SIGLIP)(texts), siglip.get_text_features(**inputs).pooler_output)
