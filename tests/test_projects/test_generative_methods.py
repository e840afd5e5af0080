"""The methods that decode a whole cloud."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from methods import build, chamfer, clouds, draws
from pcssl.projects.foldingnet.encoder import local_covariances
from pcssl.projects.latent_gan.scoring import mmd_and_coverage
from pcssl.projects.pu_net.upsampler import repulsion
from support import SMALL_BACKBONE
from torch.testing import assert_close

from pcssl import apis
from pcssl.errors import PcsslError
from pcssl.models.losses import EarthMoverLoss
from pcssl.structures import PointBatch

PCN = dict(type="CoarseToFineDecoder", coarse=5, grid=2, widths=(8,), fine_widths=(8,))
DENOISER = dict(type="PointDenoiser", pool_width=8, condition_width=8, widths=(8,))


def on_joined(fold, codes, points):
    return fold.out(
        fold.hidden(torch.cat([codes[:, None].expand(-1, points.shape[1], -1), points], 2))
    )


def test_foldingnet_folds_a_grid_twice_and_reads_local_covariances():
    task, batch = build("FoldingNet", dict(type="FoldingDecoder", grid=3, widths=(8, 8))), clouds()
    grid = torch.tensor([[x, y] for x in (-0.3, 0, 0.3) for y in (-0.3, 0, 0.3)]).expand(3, -1, -1)
    codes = task.backbone(batch).pooled
    folded = on_joined(task.head.second, codes, on_joined(task.head.first, codes, grid))
    assert_close(task(batch, draws())["loss"], chamfer(folded, batch.dense()).mean())
    found = local_covariances(batch.dense()[:1], torch.tensor([[[2, 5, 7, 11]]]))
    expected = np.cov(batch.dense()[0, [2, 5, 7, 11]].T, bias=True)
    np.testing.assert_allclose(found.view(3, 3), expected, atol=1e-6)


@pytest.mark.parametrize("points", [512, 8192])
def test_occo_sees_the_near_side_of_a_sphere(points):
    sphere = torch.nn.functional.normalize(draws(4).normal(points, 3), dim=2)
    seen = build("OcCo", PCN, points=400).occluded(PointBatch.from_dense(sphere), draws(4)).dense()
    middles = seen.mean(dim=1)  # a hemisphere's is at half the radius
    assert middles.norm(dim=1).tolist() == pytest.approx([0.5] * 4, abs=0.08)
    assert middles.std(dim=0).max() > 0.2


@pytest.mark.parametrize(("progress", "weight"), [(0, 0.01), (0.1, 0.1), (0.2, 0.5), (0.9, 1)])
def test_occos_loss_moves_from_the_coarse_points_to_the_fine_ones(progress, weight):
    task, batch = build("OcCo", PCN, points=20), clouds()
    task.progress = progress
    codes = task.backbone(task.occluded(batch, draws())).pooled
    coarse = task.head.coarse(codes).view(3, 5, 3)
    grid = 0.05 * torch.tensor([[-1, -1], [-1, 1], [1, -1], [1, 1]] * 5).expand(3, -1, -1)
    centers = coarse[:, torch.arange(20) // 4]
    fine = centers + on_joined(task.head.fine, codes, torch.cat([grid, centers], dim=2))
    losses = task(batch, draws())
    assert_close(losses["coarse_loss"], chamfer(coarse, batch.dense(), 1).mean() / 2)
    assert_close(losses["fine_loss"], weight * chamfer(fine, batch.dense(), 1).mean() / 2)


def test_the_earth_movers_distance_is_the_best_of_all_matchings():
    first, second = (clouds(4, 6, seed).dense() for seed in (1, 2))
    every = torch.tensor(list(permutations(range(6))))
    costs = (first[:, None] - second[:, every]).square().sum(dim=3).mean(dim=2)
    assert_close(EarthMoverLoss()(first, second), costs.amin(dim=1).mean())
    first, second = (clouds(2, 256, seed).dense() for seed in (1, 2))
    assert 1 <= EarthMoverLoss(64)(first, second) / EarthMoverLoss()(first, second) < 1.5
    assert EarthMoverLoss(64)(first, first.flip(1)) == 0
    with pytest.raises(PcsslError, match="not 256 with 9"):
        EarthMoverLoss()(first, second[:, :9])


def test_pu_net_repels_four_neighbours_and_expands_each_point_by_branches_of_its_own():
    line = torch.tensor([[[step, 0.0, 0] for step in range(5)]])
    # On a line of five, 8 ordered pairs are 1 apart, 6 are 2, 4 are 3, and 2 are 4.
    pushes = sum(n * d * np.exp(-(d**2) / 4) for d, n in ((1, 8), (2, 6), (3, 4), (4, 2)))
    assert float(repulsion(line, 2.0)) == pytest.approx(-pushes / 20)
    task, batch = build("PUNet", dict(type="Upsampler", widths=(16, 16))), clouds()
    before = task.upsample(batch)
    task.head.branches[2][-1].bias.data += 1
    changed = (task.upsample(batch) != before).any(dim=2)
    assert changed.view(3, 4, 48).all(dim=2).tolist() == [[False, False, True, False]] * 3


def test_pointdif_draws_a_step_from_each_interval_and_noises_as_ddpm_does(monkeypatch):
    from diffusers import DDPMScheduler

    task, batch = build("PointDif", DENOISER), clouds()
    steps = task.draw_steps(draws(500))
    assert (steps // 500 == torch.arange(4)).all() and steps.float().std(dim=0).min() > 130
    signals = DDPMScheduler(2000, 1e-4, 0.02).alphas_cumprod

    def knowing(noisy, betas, condition):
        signal = signals[((betas - 1e-4) / (0.0199 / 1999)).round().long()][..., None, None]
        return (noisy - signal.sqrt() * batch.dense()[:, None]) / (1 - signal).sqrt()

    assert task(batch, draws())["loss"] > 0.01
    monkeypatch.setattr(task.head, "forward", knowing)
    assert task(batch, draws())["loss"] < 1e-8


def test_mmd_and_coverage_of_a_worked_case():
    def at(*places):
        return torch.tensor([[[x, 0.0, 0]] * 2 for x in places])

    # The real clouds are 1, 1 and 8 from the nearest drawn one, and two of them are chosen.
    assert mmd_and_coverage(at(1, -1, 12), at(0, 11, 20)) == pytest.approx((2 * 66 / 3, 2 / 3))


def test_a_linear_critics_losses_are_its_gap_and_its_slope():
    task = build(
        "LatentGAN", dict(type="PointDecoder", code_width=2), autoencoder="", critic_widths=()
    )
    task.critic[0].weight.data = slope = torch.tensor([[3.0, 4.0]])
    task.codes, fake = torch.randn(5, 2), task.generator(draws().normal(128))
    batch, task.turn = replace(clouds(), indices=(4, 0, 2)), "critic"
    losses = task(batch, draws())
    assert_close(losses["distance_loss"], ((fake - task.codes[[4, 0, 2]]) @ slope.T).mean())
    assert losses["slope_loss"].item() == pytest.approx(10 * (5 - 1) ** 2)
    task.turn = "generator"
    assert_close(task(batch, draws())["loss"], -task.critic(fake).mean())


def test_the_gan_is_scored_beside_the_training_set(tmp_path, no_report):
    options = {"model.backbone": SMALL_BACKBONE, "dataset.train_size": 48, "dataset.test_size": 12}
    options |= {f"stages.{name}.train_cfg.max_epochs": 1 for name in ("autoencoder", "gan")}
    scores = apis.train("latent_gan/quickstart", work_dir=tmp_path, cfg_options=options)
    assert scores["generation/training_set/MMD_x1000"] < scores["generation/MMD_x1000"] / 2
    assert scores["generation/training_set/coverage"] > scores["generation/coverage"] > 0
