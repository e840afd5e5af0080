import numpy as np
import pytest
import torch
from pcssl.projects.pointsd import Mixing, SmallDiffusion, Whitening
from pcssl.projects.pointsd.convolutions import speed_up_convolutions
from pcssl.projects.pointsd.latents import VaeLatents
from PIL import Image
from support import SMALL_BACKBONE, TINY, assert_same_tensors, weights
from teachers import save_stable_diffusion, save_timm_model

from pcssl.apis import train
from pcssl.datasets import ProceduralShapes
from pcssl.datasets.loading import batches_of
from pcssl.engine import Runner
from pcssl.models.teachers import Frozen, Pictures
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Patches


@pytest.mark.parametrize("size", [1, 4, 5])
@pytest.mark.parametrize("step", range(3))
def test_mixing_swaps_the_same_slots_within_each_pair(size, step):
    owners = torch.arange(float(size))
    mix = Mixing(1.0).draw(BatchGenerator(0, range(size), step=step), 16)
    mixed = mix.patches(
        Patches(
            owners.view(-1, 1, 1).expand(-1, 16, 3), owners.view(-1, 1, 1, 1).expand(-1, 16, 2, 3)
        )
    )
    source = mixed.centers[..., 0]
    assert source.equal(mixed.neighbors[..., 0, 0])
    counts = {int((source[first] == first + 1).sum()) for first in range(0, size - 1, 2)}
    assert len(counts) <= 1 and 0 not in counts
    for first in range(0, size - 1, 2):
        assert (source[first] + source[first + 1] == 2 * first + 1).all()
    if size % 2:
        assert (source[-1] == size - 1).all()


def test_a_mixed_picture_has_its_own_left_and_its_partners_right_on_white():
    pictures = (
        torch.tensor([10, 20, 30], dtype=torch.uint8).view(3, 1, 1, 1, 1).expand(3, 1, 3, 4, 4)
    )
    mixed = Mixing(1.0).draw(BatchGenerator(0, range(3)), 8).pictures(pictures)
    assert mixed[0, 0, 0].tolist() == [[255] * 4, [10, 10, 20, 20], [10, 10, 20, 20], [255] * 4]
    assert mixed[1, 0, 0, 1].tolist() == [20, 20, 10, 10]
    assert mixed[2].equal(pictures[2])


def test_half_of_all_batches_are_mixed_and_ranks_mix_as_one_process_does():
    draws = [Mixing().draw(BatchGenerator(0, range(4), step=step), 16) for step in range(400)]
    assert np.mean([mix is not None for mix in draws]) == pytest.approx(0.5, abs=0.07)
    for step, whole in enumerate(draws[:20]):
        half = Mixing().draw(BatchGenerator(0, [2, 3], step=step), 16)
        assert half is None if whole is None else half.swapped.equal(whole.swapped[2:])


def test_student_and_teacher_see_the_same_mixed_patches(tiny_run):
    task = MODELS.build(
        dict(
            type="FeatureAlignment",
            backbone=SMALL_BACKBONE,
            teacher=dict(type="StageOneTeacher", checkpoint=str(tiny_run / "stage1" / "final.pth")),
            head=dict(type="AlignmentProjector", width=16, num_heads=2),
            pictures=dict(type="Pictures", size=16, views=[(35, 25), (0, 90)]),
            augmentations=[dict(type="RandomRotate")],
            mixing=dict(type="Mixing", probability=1.0),
        )
    ).train()
    teacher, seen = task.teacher.frozen.network, []
    for backbone in (task.backbone, teacher.backbone):
        backbone.patch_net.register_forward_pre_hook(lambda module, args: seen.append(args[0]))
    dataset = ProceduralShapes(train_size=5, num_points=64)
    task.prepare(dataset)
    task.loss(next(batches_of(dataset, range(5))), BatchGenerator(0, range(5)))["loss"].backward()
    assert len(seen) == 2 and seen[0].equal(seen[1])
    assert not any(module.training for module in teacher.modules())
    assert all(weight.grad is not None for weight in task.parameters())


def test_the_down_path_equals_the_whole_unets_last_down_block():
    torch.manual_seed(0)
    diffusion, captured = SmallDiffusion(16, 1, widths=(8, 16), token_width=8), []
    latents, noise, tokens = (
        torch.randn(2, 16, 4, 4),
        torch.randn(2, 16, 4, 4),
        torch.randn(2, 4, 8),
    )
    diffusion.unet.down_blocks[-1].register_forward_hook(
        lambda module, args, output: captured.append(output[0])
    )
    diffusion.denoise(latents, noise, torch.zeros(2, dtype=torch.long), tokens)
    assert diffusion.down_features(latents, noise, tokens).equal(captured[0])


def test_latents_are_scaled_samples_of_the_vaes_posterior(tmp_path):
    space, picture = (
        VaeLatents(str(save_stable_diffusion(tmp_path)), "key", "vae"),
        torch.rand(1, 3, 8, 8),
    )
    posterior = space.vae.network.encode(picture * 2 - 1).latent_dist
    draws = (
        space.sample(space.encode(picture).expand(4000, -1, -1, -1), BatchGenerator(0, range(4000)))
        / 0.18215
    )
    torch.testing.assert_close(draws.mean(dim=0), posterior.mean[0], atol=0.08, rtol=0)
    torch.testing.assert_close(draws.std(dim=0), posterior.std[0], atol=0, rtol=0.06)


def test_whitening_runs_from_standardising_to_equal_variance():
    torch.manual_seed(0)
    features = torch.randn(500, 6) @ torch.randn(6, 6) + 3
    for whitening, variances in (
        (Whitening(strength=0), torch.linalg.eigvalsh(features.T.corrcoef())),
        (Whitening(strength=1, floor=0), torch.ones(6)),
    ):
        whitening.fit(features)
        torch.testing.assert_close(
            whitening(features).T.cov(correction=0), variances.diag(), atol=1e-3, rtol=0
        )
        assert whitening(features).mean(dim=0).abs().max() < 1e-3


@pytest.fixture
def frozen_weights(monkeypatch):
    """For each stage trained, its frozen tensors before and after."""
    original, records = Runner.train, []

    def snapshot(task):
        trained = {weight.data_ptr() for weight in task.parameters()}
        return {
            f"{name}.{key}": tensor.clone()
            for name, holder in task.named_modules()
            if isinstance(holder, Frozen)
            for key, tensor in holder.network.state_dict().items()
            if tensor.data_ptr() not in trained
        }

    def recording(runner):
        before = snapshot(runner.task)
        original(runner)
        records.append((before, snapshot(runner.task)))

    monkeypatch.setattr(Runner, "train", recording)
    return records


def test_stable_diffusion_is_neither_changed_nor_stored_but_its_adapter_is(
    tmp_path, frozen_weights
):
    folder = save_stable_diffusion(tmp_path / "sd")
    options = {
        "model.teacher": dict(type="StableDiffusion", name=str(folder)),
        "stages.stage2.model.teacher.average": True,
    }
    train(TINY, work_dir=tmp_path / "run", cfg_options=options)
    assert len(frozen_weights) == 2
    for before, after in frozen_weights:
        assert len(before) > 50
        assert_same_tensors(before, after)

    first, second = (
        weights(tmp_path / "run" / stage / "final.pth") for stage in ("stage1", "stage2")
    )
    assert all(key.startswith(("backbone.", "head.", "teacher.adapter.")) for key in first)
    assert all(key.startswith(("backbone.", "head.")) for key in second)
    original = MODELS.build(
        dict(type="StableDiffusion", name=str(folder), picture_size=16, views=1)
    ).state_dict()
    assert len(original) == 8
    for key, start in original.items():
        assert 0 < (first[f"teacher.{key}"] - start).abs().max() < 0.02


def test_a_timm_teacher_needs_only_stage_two_and_keeps_its_weights(
    tmp_path, frozen_weights, no_report
):
    saved = save_timm_model(tmp_path / "timm", "test_resnet").state_dict()
    options = {
        "stages.stage1": None,
        "stages.stage2.model.teacher": dict(
            _delete_=True, type="TimmModel", name=str(tmp_path / "timm")
        ),
    }
    assert "linear/accuracy" in train(TINY, work_dir=tmp_path / "run", cfg_options=options)
    [(_, after)] = frozen_weights
    expected = {
        f"teacher.model.frozen.{key}": value
        for key, value in saved.items()
        if not key.startswith("fc.")
    }
    assert_same_tensors(after, expected)


def test_a_small_unet_can_work_on_a_given_vaes_latents(tmp_path, no_report):
    options = {"model.teacher.vae": str(save_stable_diffusion(tmp_path / "sd") / "vae")}
    train(TINY, work_dir=tmp_path / "run", cfg_options=options)
    stored = weights(tmp_path / "run" / "stage1" / "final.pth")
    assert stored["teacher.network.conv_in.weight"].shape[1] == 2 * 4  # views × the VAE's channels
    assert not any("vae" in key for key in stored)


def test_the_papers_recipe_runs_on_shapenets_layout_with_real_renders(tmp_path, monkeypatch):
    for folder in ("ShapeNet-55", "shapenet_pc"):
        (tmp_path / folder).mkdir()
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        names = [f"0{number % 2}-{split}{number}" for number in range(5)]
        (tmp_path / "ShapeNet-55" / f"{split}.txt").write_text("".join(f"{n}.npy\n" for n in names))
        for name in names:
            np.save(tmp_path / "shapenet_pc" / f"{name}.npy", rng.normal(size=(2000, 3)))
            (tmp_path / "renders" / name).mkdir(parents=True)
            picture = Image.fromarray(rng.integers(0, 256, (20, 20, 4), np.uint8))
            picture.save(tmp_path / "renders" / name / f"{name}_r_000.png")
    options = {
        "model.backbone": SMALL_BACKBONE,
        "model.pictures.size": 16,
        "model.pictures.folder": str(tmp_path / "renders"),
        "model.teacher.name": str(save_stable_diffusion(tmp_path / "sd")),
        "stages.stage2.model.head.width": 24,
        "train_cfg.max_epochs": 3,
    }
    read, original = set(), Pictures._read
    monkeypatch.setattr(
        Pictures, "_read", lambda self, path: read.add(path.name) or original(self, path)
    )
    metrics = train(
        "pointsd/shapenet_sd15", work_dir=tmp_path / "run", data=tmp_path, cfg_options=options
    )
    assert read == {f"0{number % 2}-train{number}_r_000.png" for number in range(5)}
    assert "linear/accuracy" in metrics


def test_smoothing_adds_the_nearest_targets_and_spares_small_sets():
    from pcssl.projects.pointsd import NeighborSmoothing
    from sklearn.neighbors import NearestNeighbors

    targets = torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
    nearest = NearestNeighbors(n_neighbors=3, metric="cosine").fit(targets).kneighbors()[1]
    unit = targets / targets.norm(dim=1, keepdim=True)
    expected = unit + 2 * unit[nearest].mean(dim=1)
    expected -= expected.mean(dim=0)
    smoothed = NeighborSmoothing(10, 2.0, clouds_per_neighbor=100)(targets)
    torch.testing.assert_close(smoothed, expected / expected.std())
    assert NeighborSmoothing()(targets) is targets


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 3), (4, 4), (16, 24), (40, 48), (30, 32)])
def test_the_fast_convolutions_equal_torchs(shape):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(64, 72, 3, padding=1), torch.nn.Conv2d(72, 4, 3, 2, padding=1)]
    network, maps = torch.nn.Sequential(*layers), torch.randn(3, 64, *shape)
    expected = network(maps)
    speed_up_convolutions(network)
    torch.testing.assert_close(network(maps), expected)
