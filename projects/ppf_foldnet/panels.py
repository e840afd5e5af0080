"""PPF-FoldNet's part of the report."""

import numpy as np
import torch

from pcssl import ops
from pcssl.models import Encoder
from pcssl.registry import PANELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.visualization import Panel, RunView, StageView, picture_grid
from pcssl.visualization.figures import main_colors

from .matching import descriptors, two_views

_SCANS, _KEYPOINTS = 3, 3000


@PANELS.register_module()
def descriptor_colors(run: RunView, stage: StageView) -> Panel:
    """A report panel that colours two views of a scan by their descriptors."""
    backbone, rows = Encoder(stage.checkpoint).backbone, [list[torch.Tensor]() for _ in range(2)]
    for index in run.shown[:_SCANS]:
        scan = run.dataset[index].cloud.points
        views = two_views(scan, BatchGenerator(0, [index]))
        indices = [torch.arange(min(_KEYPOINTS, len(view.points))) for view in views]
        codes = [descriptors(backbone, views[n].points, indices[n]) for n in range(2)]
        colors = torch.tensor(main_colors(torch.cat(codes).numpy())).split(list(map(len, indices)))
        center = (scan.min(axis=0) + scan.max(axis=0)) / 2
        radius = np.linalg.norm(scan - center, axis=1).max()
        for row, view, keypoints, color in zip(rows, views, indices, colors, strict=True):
            shown = (view.origins[keypoints] - torch.tensor(center)) / radius
            camera = ops.Camera.orbit(20, 55)
            row.append(ops.render(shown[None], camera, 400, 0.014, solid=False, colors=color)[0])
    figure = picture_grid(rows, ["one view", "another"])
    figure.set_size_inches(10.4, 7)
    caption = (
        "Colours are the descriptors' three principal components. The views share no point, and "
        "the network saw each turned at random; here they are turned back."
    )
    return Panel("Descriptors as colours", caption, figure)
