"""Small models with random weights, saved as their libraries save real ones."""

import torch
from diffusers import AutoencoderKL, PNDMScheduler, UNet2DConditionModel


def save_stable_diffusion(folder, unet=None):
    torch.manual_seed(0)
    unet = unet or UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=12,
        attention_head_dim=2,
        norm_num_groups=4,
    )
    vae = AutoencoderKL(
        block_out_channels=(8, 8, 8),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        norm_num_groups=4,
    )
    unet.save_pretrained(folder / "unet")
    vae.save_pretrained(folder / "vae")
    # Stable Diffusion v1.5 stores its noise schedule under this sampler's name.
    PNDMScheduler(
        1000, 0.00085, 0.012, "scaled_linear", skip_prk_steps=True, steps_offset=1
    ).save_pretrained(folder / "scheduler")
    return folder


def save_transformers_model(folder, kind, seed=0):
    import transformers as tf

    torch.manual_seed(seed)
    text = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16)
    vision = dict(**text, image_size=32, patch_size=8)
    model = {
        "dinov2": lambda: tf.Dinov2Model(tf.Dinov2Config(**vision)),
        "vit": lambda: tf.ViTForImageClassification(tf.ViTConfig(**vision)),
        "mae": lambda: tf.ViTMAEModel(tf.ViTMAEConfig(**vision)),
        "clip": lambda: tf.CLIPModel(tf.CLIPConfig(text_config=text, vision_config=vision)),
        "clip_tower": lambda: tf.CLIPVisionModelWithProjection(tf.CLIPVisionConfig(**vision)),
        "resnet": lambda: tf.ResNetModel(
            tf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
        ),
    }[kind]()
    model.save_pretrained(folder)
    return model.eval()


def save_timm_model(folder, name):
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = timm.create_model(name)
    save_for_hf(model, folder, safe_serialization=True)
    return model.eval()
