import json
from functools import partial

import numpy as np
import pytest
import torch
from pcssl.projects.pointsd import StableDiffusion
from pcssl.projects.pointsd.targets import ImageTeacher
from PIL import Image
from safetensors.torch import load_file, save_file
from support import Payload
from teachers import save_stable_diffusion, save_timm_model, save_transformers_model

from pcssl.datasets import ProceduralShapes
from pcssl.datasets.loading import batches_of
from pcssl.errors import PcsslError
from pcssl.models.teachers import Album, CLIPImageTower, Pictures, TimmModel, TransformersModel
from pcssl.structures import PointBatch

PICTURES = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def normalized(pictures, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return (pictures - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


@pytest.mark.parametrize("kind", ["dinov2", "vit", "mae", "clip", "clip_tower", "resnet"])
def test_transformers_models_are_repeatable_and_store_nothing(tmp_path, kind):
    save_transformers_model(tmp_path, kind)
    first, second = TransformersModel(str(tmp_path)).train(), TransformersModel(str(tmp_path))
    assert first(PICTURES).shape == (2, 16) and first(PICTURES).equal(second(PICTURES))
    assert first.fingerprint == second.fingerprint
    assert not first.state_dict() and not list(first.parameters())


def test_a_shortened_model_gives_the_hidden_state_of_the_whole_with_its_own_normalisation(tmp_path):
    whole = save_transformers_model(tmp_path, "dinov2")
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps(dict(image_mean=[0.1, 0.2, 0.3], image_std=[1, 2, 3]))
    )
    hidden = whole(
        normalized(PICTURES, (0.1, 0.2, 0.3), (1, 2, 3)), output_hidden_states=True
    ).hidden_states[1]
    features = TransformersModel(str(tmp_path), pool="mean", blocks=1)(PICTURES)
    torch.testing.assert_close(features, whole.layernorm(hidden)[:, 1:].mean(dim=1))


@pytest.mark.parametrize(("name", "size"), [("test_resnet", 32), ("test_vit", 160)])
def test_a_timm_model_gives_its_pooled_feature(tmp_path, name, size):
    model, pictures = save_timm_model(tmp_path, name), torch.rand(2, 3, size, size)
    pixels = normalized(pictures, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    expected = model.forward_head(model.forward_features(pixels), pre_logits=True)
    teacher = TimmModel(str(tmp_path))
    torch.testing.assert_close(teacher(pictures), expected)
    assert teacher(PICTURES).shape == expected.shape


def drop_a_tensor(path):
    tensors = load_file(path)
    del tensors[max(key for key in tensors if key.endswith("weight") and not key.startswith("fc"))]
    save_file(tensors, path, metadata={"format": "pt"})


def test_missing_weights_are_never_filled_at_random(tmp_path):
    save_transformers_model(tmp_path / "dino", "dinov2")
    save_timm_model(tmp_path / "timm", "test_resnet")
    save_stable_diffusion(tmp_path / "sd")
    for pattern in ("dino/*.safetensors", "timm/*.safetensors", "sd/unet/*.safetensors"):
        drop_a_tensor(next(tmp_path.glob(pattern)))
    for build in (
        lambda: TransformersModel(str(tmp_path / "dino")),
        lambda: TimmModel(str(tmp_path / "timm")),
        lambda: StableDiffusion(16, 1, str(tmp_path / "sd")),
    ):
        with pytest.raises(PcsslError, match="could not be loaded"):
            build()


def test_features_are_cached_until_anything_behind_them_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))
    save_transformers_model(tmp_path / "model", "dinov2")

    def computes(points=32, size=16, view=(0, 0), dtype=None, **settings):
        model, calls = TransformersModel(str(tmp_path / "model"), **settings), []
        model.register_forward_hook(lambda *args: calls.append(1))
        dataset, pictures = (
            ProceduralShapes(train_size=3, num_points=points),
            Pictures(size, [view]),
        )
        batch = next(batches_of(dataset, [2, 0]))
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            album = Album(dataset, pictures, ImageTeacher(model), mirrored=True)
        computed = bool(calls)
        own = pictures(batch)[:, 0] / 255
        expected = model(torch.stack([own[0], own[1].flip(-1)]))
        torch.testing.assert_close(
            album.look_up(batch, torch.tensor([False, True]))[:, 0],
            expected,
            atol=0.1 if dtype else 1e-5,
            rtol=0,
        )
        return computed

    assert computes() and not computes()
    for change in (
        dict(points=40),
        dict(size=24),
        dict(view=(9, 0)),
        dict(pool="mean"),
        dict(blocks=1),
        dict(dtype=torch.bfloat16),
    ):
        assert computes(**change), change
    for path in (tmp_path / "cache").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:-9])
    assert computes() and not computes()
    save_transformers_model(tmp_path / "model", "dinov2", seed=1)
    assert computes()


def test_real_renders_are_laid_on_white_and_missing_ones_named(tmp_path):
    (tmp_path / "02-a").mkdir()
    stored = np.zeros((32, 32, 4), np.uint8)
    stored[:16] = (255, 0, 0, 255)
    Image.fromarray(stored).save(tmp_path / "02-a" / "02-a_r_036.png")
    pictures = Pictures(8, [(35, 25)], folder=str(tmp_path))
    picture = pictures(PointBatch(torch.zeros(1, 3), (1,), ids=("02-a",)))[0, 0]
    assert (picture[:, 0, 0].tolist(), picture[:, -1, -1].tolist()) == (
        [255, 0, 0],
        [255, 255, 255],
    )
    with pytest.raises(PcsslError, match=r"02-b_r_036\.png"):
        pictures.check(["02-a", "02-b"])


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_models_own_code_is_never_run(tmp_path):
    save_transformers_model(tmp_path, "dinov2")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    edit_config(tmp_path, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    assert type(TransformersModel(str(tmp_path)).frozen.network).__name__ == "Dinov2Model"
    edit_config(tmp_path, model_type="own")
    with pytest.raises(PcsslError, match=r"could not be loaded .*custom code"):
        TransformersModel(str(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["dinov2", "clip_tower"])
def test_a_model_cannot_ask_for_kernels_from_the_hub(tmp_path, monkeypatch, kind):
    fetched = []
    monkeypatch.setattr(
        "transformers.modeling_utils.lazy_import_flash_attention",
        lambda name, **options: fetched.append(name),
    )
    save_transformers_model(tmp_path, kind)
    edit_config(tmp_path, attn_implementation="someone/kernel")
    load = TransformersModel if kind == "dinov2" else CLIPImageTower
    assert load(str(tmp_path))(torch.rand(1, 3, 32, 32)).isfinite().all() and not fetched
    edit_config(tmp_path, quantization_config={"quant_method": "mxfp4"})
    with pytest.raises(PcsslError, match="quantised"):
        load(str(tmp_path))


@pytest.mark.parametrize("library", ["timm", "transformers", "diffusers"])
def test_a_teachers_pickle_runs_no_code(tmp_path, library):
    if library == "timm":
        save_timm_model(tmp_path, "test_resnet")
        load, name = TimmModel, "pytorch_model.bin"
    elif library == "transformers":
        save_transformers_model(tmp_path, "dinov2")
        load, name = TransformersModel, "pytorch_model.bin"
    else:
        save_stable_diffusion(tmp_path)
        load, name = partial(StableDiffusion, 16, 1), "diffusion_pytorch_model.bin"
    for path in list(tmp_path.rglob("*.safetensors")):
        torch.save({"weight": Payload(str(tmp_path / "ran"))}, path.with_name(name))
        path.unlink()
    with pytest.raises(PcsslError, match="could not be loaded"):
        load(str(tmp_path))
    assert not (tmp_path / "ran").exists()
