"""CrossPoint's part of the report."""

from torch.nn import functional

from pcssl.datasets.transforms.frames import from_z_up
from pcssl.models.tasks import load_task
from pcssl.registry import PANELS
from pcssl.runtime.devices import default_device
from pcssl.visualization import Panel, RunView, StageView, picture_grid
from pcssl.visualization.figures import draw_points
from pcssl.visualization.panels import sample_name

from .paired_task import PairedTask

_CANDIDATES, _QUERIES, _MATCHES = 64, 4, 7


@PANELS.register_module()
def matching_pictures(run: RunView, stage: StageView) -> Panel:
    """A report panel that retrieves the nearest pictures of a few clouds."""
    device, batch = default_device(), stage.examples(_CANDIDATES)
    task = load_task(stage.checkpoint, stage.final_file, PairedTask)
    task.to(device).requires_grad_(False)
    queries = batch.select(range(min(_QUERIES, len(batch))))
    pictures = task.pictures.pick(batch, [0] * len(batch))
    clouds = task.project_clouds(from_z_up(queries.to(device), task.up_axis))
    cosines = clouds @ functional.normalize(task.project_pictures(pictures.to(device) / 255)).T
    rows, titles = [], []
    for query, drawn in enumerate(draw_points(queries)):
        best = cosines[query].argsort(descending=True)[:_MATCHES].tolist()
        rows.append([drawn, *pictures[best]])
        names = [sample_name(stage.dataset, batch.indices[row]) for row in (query, *best)]
        if query in best:
            names[1 + best.index(query)] = "its own"
        titles.append(names)
    caption = f"On the left a training cloud; beside it the nearest of {len(batch)} pictures."
    return Panel("Clouds find their pictures", caption, picture_grid(rows, titles=titles))
