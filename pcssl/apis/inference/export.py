"""A model as ONNX, checked against PyTorch."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pcssl import __version__
from pcssl.checkpoint import Checkpoint
from pcssl.datasets.transforms import Preprocessing
from pcssl.errors import PcsslError
from pcssl.models import Encoder
from pcssl.models.tasks import Task, load_task
from pcssl.registry import MODELS
from pcssl.runtime.files import atomic_write
from pcssl.runtime.progress import logger

from ..files.outputs import OutputGuard
from .onnx_graph import Graph, check_onnx, to_onnx

_USUAL_POINTS = 1024
_CHANNELS = {
    "color": "color, as RGB from 0 to 1",
    "normal": "normal, turned like the points",
    "size": "size: the cloud's distance from its mean to its farthest point, before scaling",
    "count": "count: the cloud's number of points before drawing, without strays",
}


@dataclass(frozen=True)
class Export:
    """What `export` wrote. The ONNX file's metadata says the same."""

    path: Path
    channels: dict[str, int]  # the input's columns after xyz
    points: int  # as in training
    least_points: int | None  # None if the number of points cannot vary
    preprocessing: list[str]
    classes: list[str]  # empty for an encoder
    width: int
    checked: dict[tuple[int, int], float]  # (batch, points) to the largest relative difference
    outputs: dict[str, str] = field(default_factory=dict)  # each one's shape and meaning, by name

    def __str__(self) -> str:
        columns = ["x, y, z", *(f"{name} ({width})" for name, width in self.channels.items())]
        width = 3 + sum(self.channels.values())
        if self.least_points is None:
            points, varying = str(self.points), "but the number of points may not"
        else:
            points = "points"
            varying = (
                f"and so may the number of points, from {self.least_points} up; training had "
                f"{self.points}"
            )
        lines = [
            f"Input points: float32 [batch, {points}, {width}], holding {', '.join(columns)}.",
            f"The batch size may vary, {varying}.",
        ]
        lines += [f"Output {name}: {description}." for name, description in self.outputs.items()]
        lines.append("Preprocess each cloud:")
        lines += [f"  {number}. {step}" for number, step in enumerate(self.preprocessing, 1)]
        sizes = " and ".join(f"{batch} × {count}" for batch, count in self.checked)
        lines.append(
            f"onnxruntime agrees with PyTorch at {sizes} points, to "
            f"{max(self.checked.values()):.0e} of the largest output."
        )
        return "\n".join(lines)


def export(checkpoint: str | Path, out: str | Path, *, overwrite: bool = False) -> Export:
    """Write the encoder, with its sampling and grouping, and the outputs that the task exports.

    Nothing is written unless onnxruntime gives PyTorch's outputs.
    """
    import onnx

    stored = Checkpoint.load(checkpoint)
    output = OutputGuard("export", overwrite, [checkpoint]).file(out, ".onnx")
    task = _task_to_export(stored, checkpoint)
    backbone = task.backbone if task else Encoder(stored, str(checkpoint)).backbone
    graph, preprocessing = Graph(backbone, task).eval(), Preprocessing(stored.preprocessing)
    if "voxels" in backbone.capabilities:
        raise PcsslError(
            f"ONNX has no sparse convolution, which the {type(backbone).__name__} in {checkpoint} "
            "needs. Use pcssl predict, pcssl embed or pcssl.load_encoder."
        )
    if preprocessing.window is not None:
        raise PcsslError(
            f"{checkpoint} works on scenes in tiles, which one ONNX graph cannot hold. Use pcssl "
            "predict or pcssl embed."
        )
    points, least = preprocessing.count or _USUAL_POINTS, backbone.least_points
    if least is not None and least > points:
        least = None
    model = to_onnx(graph, points, least)

    sizes = [(1, points), (5, points if least is None else max(least, points * 3 // 4) + 1)]
    checked = check_onnx(graph, model.SerializeToString(), sizes)
    shared = stored.without_local_paths()
    steps = _steps(shared, Preprocessing(shared.preprocessing), graph.channels)
    classes, meanings = (task.class_names(stored), task.exports) if task else ([], {})
    outputs = {}
    for name, shape in graph.output_shapes(points).items():
        dimensions = f"[{', '.join(['batch', *map(str, shape)])}]"
        outputs[name] = f"{dimensions}, {meanings[name]}" if name in meanings else dimensions
    width = backbone.pooled_width
    result = Export(
        output.path, graph.channels, points, least, steps, classes, width, checked, outputs
    )
    model.doc_string = str(result)
    metadata = {"classes": classes, "preprocessing": steps, "transforms": shared.preprocessing}
    with output.writing() as mark, atomic_write(output.path) as stream:
        properties = {key: json.dumps(value) for key, value in metadata.items()}
        onnx.helper.set_model_props(model, properties | {"pcssl": __version__, "mark": mark})
        stream.write(model.SerializeToString())
    return result


def _task_to_export(checkpoint: Checkpoint, source: str | Path) -> Task | None:
    """The stored task if it exports anything. Others are not built, as a teacher may be large."""
    name = checkpoint.model.get("type")
    task_class = MODELS.lookup(str(name))
    if name and task_class is None:
        logger.warning(
            f"Warning: {name} is not registered, so only the encoder of {source} is exported. For "
            "the task's own outputs, pass --import MODULE."
        )
    return load_task(checkpoint, source, Task) if getattr(task_class, "exports", None) else None


def _steps(stored: Checkpoint, preprocessing: Preprocessing, channels: Iterable[str]) -> list[str]:
    first = "Drop points that are not finite. Of a mesh, draw points by area."
    turn = (
        "y is up in the training files: turn (x, y, z) into (x, -z, y)."
        if stored.data_info.up_axis == "y"
        else "z must be up. If y is, turn (x, y, z) into (x, -z, y)."
    )
    steps = [first, turn, *filter(None, map(str, preprocessing.transforms))]
    if stored.up_axis == "y":
        steps.append("Turn (x, y, z) into (x, z, -y), as the network takes y to be up.")
    meanings = (_CHANNELS.get(name, f"{name}, as stored") for name in channels)
    return steps + [f"Append each point's {meaning}." for meaning in meanings]
