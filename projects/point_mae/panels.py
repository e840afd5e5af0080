"""Point-MAE's part of the report."""

import torch
from torch import Tensor

from pcssl.datasets.transforms.frames import from_z_up, to_z_up
from pcssl.models.tasks import load_task
from pcssl.registry import PANELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch
from pcssl.visualization import Panel, RunView, StageView, picture_grid
from pcssl.visualization.figures import draw_points
from pcssl.visualization.panels import sample_name

from .task import PointMAE

_GREY, _ORANGE = (0.45, 0.5, 0.55), (1.0, 0.5, 0.1)


@PANELS.register_module()
def filled_patches(run: RunView, stage: StageView) -> Panel:
    batch = stage.examples()
    task = load_task(stage.checkpoint, stage.final_file, PointMAE).requires_grad_(False)
    patches = task.backbone.group(from_z_up(batch, task.up_axis))
    mask = task.draw_mask(BatchGenerator(0, batch.indices))
    predicted, true = task.reconstruct(patches, mask)

    def placed(points: Tensor, chosen: Tensor) -> Tensor:
        points = (points + patches.centers[chosen][:, None]).flatten(0, 1)
        return torch.from_numpy(to_z_up(points.numpy(), task.up_axis)).view(len(batch), -1, 3)

    visible = placed(patches.neighbors[~mask][..., :3], ~mask)
    rows = []
    for hidden in (
        visible[:, :0],
        *(placed(each.flatten(0, 1), mask) for each in (predicted, true)),
    ):
        colors = torch.tensor([_GREY] * visible.shape[1] + [_ORANGE] * hidden.shape[1])
        clouds = PointBatch.from_dense(torch.cat([visible, hidden], dim=1))
        rows.append(draw_points(clouds, colors=colors.repeat(len(batch), 1)))
    titles = [[sample_name(stage.dataset, index) for index in batch.indices]]
    return Panel(
        "Hidden patches, filled in",
        "The encoder sees the grey points. The decoder is also told the hidden patches' centres.",
        picture_grid(rows, ["visible", "predicted", "true"], titles),
    )
