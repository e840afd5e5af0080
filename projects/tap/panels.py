"""TAP's part of the report."""

from pcssl.models.tasks import load_task
from pcssl.registry import PANELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.visualization import Panel, RunView, StageView, picture_grid

from .task import TAP


@PANELS.register_module()
def photographs(run: RunView, stage: StageView) -> Panel:
    """A report panel of predicted pictures above the true ones."""
    batch = stage.examples()
    task = load_task(stage.checkpoint, stage.final_file, TAP).requires_grad_(False)
    pair = task.photograph(batch, BatchGenerator(0, batch.indices))
    figure = picture_grid([pictures[:, 0] for pictures in pair], ["predicted", "true"])
    return Panel("Photographs", "Drawn from each cloud's features and a camera's pose.", figure)
