"""A folder of objects as a model sees it: its clusters, its odd files, and what to label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.datasets.folder.catalog import read_catalog
from pcssl.datasets.transforms import Measure, RemoveStrays
from pcssl.datasets.transforms.frames import batch_to_z_up
from pcssl.errors import PcsslError, require_count
from pcssl.evaluation import exploring
from pcssl.io.tables import as_csv
from pcssl.models import Encoder
from pcssl.models.input_pipeline import ObjectPipeline
from pcssl.models.object_features import WIDTHS, describe
from pcssl.models.tasks import Classification, load_task
from pcssl.registry import MODELS
from pcssl.runtime.devices import default_device
from pcssl.runtime.files import write_text
from pcssl.runtime.progress import logger
from pcssl.structures import PointBatch

from ..files.inputs import explains_memory, report_bad_files
from ..files.outputs import OutputGuard
from ..files.streaming import map_outputs, open_pipeline
from .explore_page import write_exploration
from .inspect_files import MIXED_UNITS


class ExploredFile(NamedTuple):
    """One row of `explore`. The last five are None without a classifier."""

    file: str
    cluster: int  # from 1, the largest
    oddness: float  # its distance from the nearest files, where 1 is usual
    to_label: int | None  # its place among the files to label next, from 1
    predicted: str | None = None
    score: float | None = None
    unknown: bool | None = None
    given: str | None = None  # its label in the folder
    suggested: str | None = None  # another class, if that label looks wrong


@dataclass(frozen=True)
class Exploration:
    """What `explore` found. Its lists hold the names of files, as in `rows`."""

    rows: list[ExploredFile]
    clusters: list[list[str]]  # the largest first, each with its most typical file first
    to_label: list[str]
    mislabelled: list[str]  # the most doubtful first
    bad: dict[str, str]


@explains_memory
def explore(
    checkpoint: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    *,
    count: int = 25,
    clusters: int = 12,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> Exploration:
    """Cluster a folder's objects, and choose `count` to label. Writes the CSV `out`, and a page.

    With a classifier, the folder's labels of its classes are checked, and the files to label are
    those without one about which it is least sure.

    Args:
        data: A folder, or a CSV of labels at the top of one.

    Raises:
        BadFilesError: After the results for the good files are written, unless `skip_bad`.
    """
    require_count("count", count)
    require_count("clusters", clusters)
    stored, device = Checkpoint.load(checkpoint), default_device()
    kind = MODELS.lookup(str(stored.model.get("type")))
    is_classifier = kind is not None and issubclass(kind, Classification)
    task = load_task(stored, checkpoint, Classification).to(device) if is_classifier else None
    model = task or Encoder(stored, str(checkpoint)).to(device).backbone
    backbone, classes = (task.backbone, task.class_names(stored)) if task else (model, [])
    pipeline = open_pipeline(stored, model, checkpoint, up_axis=up_axis, columns=columns)
    if not isinstance(pipeline, ObjectPipeline):
        raise PcsslError(
            f"{checkpoint} was trained on scenes, and explore needs a model for objects. Pass the "
            "final.pth of a recipe such as pointsd/folder."
        )
    catalog = read_catalog(data, subfolders_are_classes=is_classifier)
    labels = {catalog.path(entry.file).as_posix(): entry.label for entry in catalog.entries}
    guard = OutputGuard("explore", overwrite, [checkpoint, data, *labels])
    table = guard.file(out, ".csv") if out else None
    page = guard.file(table.path.with_suffix(".html"), ".html") if table else None

    def outputs(view: PointBatch) -> Tensor:
        groups = describe(batch_to_z_up(view, stored.up_axis), ("box", "size"))
        answers = [task.answers(view)] if task else []
        return torch.cat([backbone.frozen_features(view), *groups.values(), *answers], dim=1)

    bad: dict[str, str] = {}
    found = dict(map_outputs(_measuring(pipeline), outputs, lambda *row: row, list(labels), bad))
    if not found:
        report_bad_files(None, 0, bad, skip_bad)
    widths = np.cumsum([backbone.pooled_width, WIDTHS["box"], WIDTHS["size"], len(classes)])
    embeddings, *lengths, logits, flags = torch.stack([*found.values()]).tensor_split([*widths], 1)
    space = exploring.joined_space([embeddings.numpy(), _comparable(*lengths)])
    given = np.array([labels[file] if labels[file] in classes else "" for file in found])
    result = _explored(list(found), space, count, clusters, classes, given, logits, flags)
    result = replace(result, bad=bad)
    if table and page:
        with table.writing():
            write_text(table.path, as_csv(_as_table(result.rows)))
        write_exploration(page, str(data), result, pipeline)
        logger.info(f"Wrote {table.path}, and {page.path} with pictures")
    report_bad_files(result, len(found), bad, skip_bad)
    return result


def _measuring(pipeline: ObjectPipeline) -> ObjectPipeline:
    """It also gives each cloud's size, whatever the model was trained with."""
    steps = pipeline.preprocessing.transforms
    if not any(isinstance(step, Measure) for step in steps):
        steps.insert(sum(isinstance(step, RemoveStrays) for step in steps[:1]), Measure())
    return replace(pipeline, channels={**pipeline.channels, "size": 1})


def _comparable(in_unit_ball: Tensor, as_stored: Tensor) -> np.ndarray:
    """The objects' lengths, by their logarithms: as stored, unless the units seem to differ."""
    small, large = np.quantile(as_stored[:, -1], [0.02, 0.98])
    if has_many_units := large > MIXED_UNITS * small:
        logger.info("Sizes differ a hundredfold or more, so they are ignored.")
    lengths = (in_unit_ball if has_many_units else as_stored).numpy()
    return np.arcsinh(lengths / (np.abs(lengths).mean(axis=0) / 2 + 1e-30))


def _explored(
    files: list[str],
    space: np.ndarray,
    count: int,
    num_clusters: int,
    classes: Sequence[str],
    given: np.ndarray,
    logits: Tensor,
    flags: Tensor,
) -> Exploration:
    members = exploring.clusters(space, num_clusters)
    numbers = {int(row): number for number, rows in enumerate(members, 1) for row in rows}
    unlabelled, labelled = np.flatnonzero(given == ""), np.flatnonzero(given != "")
    doubts, scores = None, logits.softmax(dim=1).numpy()
    if classes:
        second, best = np.sort(scores, axis=1)[:, -2:].T
        doubts = np.maximum(1 - (best - second), (flags > 0).any(dim=1).numpy())[unlabelled]
    picks = unlabelled[exploring.to_label(space[unlabelled], count, doubts)]
    places = {row: place for place, row in enumerate(picks.tolist(), 1)}
    likelier = exploring.likelier_labels(space[labelled], given[labelled])
    suggested = {int(labelled[place]): name for place, name in likelier.items()}
    rows = []
    for row, (file, oddness) in enumerate(zip(files, exploring.oddness(space), strict=True)):
        explored = ExploredFile(file, numbers[row], round(float(oddness), 2), places.get(row))
        if classes:
            explored = explored._replace(
                predicted=classes[scores[row].argmax()],
                score=round(float(scores[row].max()), 4),
                unknown=bool(flags[row] > 0) if flags.shape[1] else None,
                given=str(given[row]) or None,
                suggested=suggested.get(row),
            )
        rows.append(explored)
    names = np.array(files, object)
    clusters = [names[cluster].tolist() for cluster in members]
    return Exploration(rows, clusters, names[picks].tolist(), names[[*suggested]].tolist(), {})


def _as_table(rows: Sequence[ExploredFile]) -> list[tuple[object, ...]]:
    """Without the classifier's columns that are empty throughout."""
    columns = [
        (
            name,
            *("" if cell is None else int(cell) if type(cell) is bool else cell for cell in cells),
        )
        for name, cells in zip(ExploredFile._fields, zip(*rows, strict=True), strict=True)
        if name not in ExploredFile._field_defaults or any(cell is not None for cell in cells)
    ]
    return list(zip(*columns, strict=True))
