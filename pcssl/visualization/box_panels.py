"""The panel of runs that detect objects."""

from pcssl.datasets.boxes.base import require_boxes
from pcssl.models.tasks import Detection, load_task
from pcssl.registry import PANELS
from pcssl.runtime.devices import default_device

from .base import Panel, RunView, StageView
from .box_figures import PREDICTED, TRUE, draw_scene, scene_figure

_SCENES = 3
_MIN_SCORE = 0.3


@PANELS.register_module()
def detected_boxes(run: RunView, stage: StageView) -> Panel:
    dataset, classes = require_boxes(run.dataset, "The report"), stage.checkpoint.classes
    task = load_task(stage.checkpoint, stage.final_file, Detection).to(default_device())
    figure = scene_figure(len(indices := run.shown[:_SCENES]))
    for row, index in enumerate(indices):
        scene = dataset.scene(index)
        truth, predicted = scene.boxes, task.detect(scene, dataset.window)
        assert truth is not None and predicted.scores is not None
        count = max(len(truth), int((predicted.scores >= _MIN_SCORE).sum()))
        pairs = zip(predicted.labels[:count].tolist(), predicted.scores.tolist(), strict=False)
        groups = [
            (truth, TRUE, [dataset.classes[label] for label in truth.labels.tolist()]),
            (predicted[:count], PREDICTED, [f"{classes[k]} {score:.2f}" for k, score in pairs]),
        ]
        draw_scene(figure, row, dataset.ids[index], scene.points, groups)
    caption = (
        "Scenes drawn at random, from above and at a slant. True boxes are green. Orange ones are "
        f"predicted: all from a score of {_MIN_SCORE}, and at least as many as there are true "
        "ones. A line on top points ahead."
    )
    return Panel("Boxes", caption, figure)
