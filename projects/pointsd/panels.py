"""PointSD's part of the report."""

from pcssl.datasets.transforms.frames import from_z_up
from pcssl.registry import PANELS
from pcssl.runtime.devices import default_device
from pcssl.runtime.randomness import BatchGenerator
from pcssl.visualization import Panel, RunView, StageView, picture_grid
from pcssl.visualization.figures import draw_points
from pcssl.visualization.panels import sample_name

from .stage1 import load_stage_one


@PANELS.register_module()
def point_to_image(run: RunView, stage: StageView) -> Panel:
    """A report panel of the pictures that stage I generates from a few clouds."""
    device, batch = default_device(), stage.examples()
    task = load_stage_one(stage.final_file).to(device).requires_grad_(False)
    tokens = task.tokens(task.backbone.frozen_features(from_z_up(batch.to(device), task.up_axis)))
    noise = BatchGenerator(0, batch.indices, device=device).normal(*task.teacher.latent_shape)
    drawn, true = task.teacher.draw(tokens, noise, task.timesteps[0]), task.pictures(batch)
    rows, names = [draw_points(batch)], ["points"]
    for view in range(min(2, drawn.shape[1])):
        rows += [true[:, view], drawn[:, view]]
        names += [f"view {view + 1}", "drawn"]
    titles = [[sample_name(stage.dataset, index) for index in batch.indices]]
    caption = (
        "Under each true picture, what the diffusion model makes of pure noise and the cloud's "
        "tokens."
    )
    return Panel("What stage I draws", caption, picture_grid(rows, names, titles))
