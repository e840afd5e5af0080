"""Whether a data set's boxes lie where its objects do."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from pcssl.datasets import KITTI, ONCE, SUNRGBD, BoxDataset, BoxFolder, ScanNetBoxes
from pcssl.datasets.transforms.boxes import counts_in
from pcssl.errors import PcsslError
from pcssl.io.finding import box_files_beside, find_clouds
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointCloud
from pcssl.visualization import Panel
from pcssl.visualization.box_figures import (
    EMPTY,
    TRUE,
    CloseUp,
    close_ups,
    draw_scene,
    scene_figure,
)

from .findings import Findings, quantiles, spread

_SCENES, _CLOSE_UPS, _PER_SCENE = 3, 18, 6


@dataclass(frozen=True)
class BoxInspection(Findings):
    """What `inspect` found in data for detection."""

    root: Path
    layout: str
    scenes: int
    without_objects: int
    sizes: dict[str, np.ndarray]  # by class, `[boxes, 3]`
    points: tuple[float, ...]  # in a box: least, median and most
    empty: list[str]  # where each box stands that holds no point
    bad: dict[str, str]  # file to problem

    def facts(self) -> dict[str, str]:
        boxes = sum(map(len, self.sizes.values()))
        facts = {
            "Layout": self.layout,
            "Scenes": f"{self.scenes} readable, of which {self.without_objects} without objects; "
            f"{len(self.bad)} unreadable",
            "Boxes": f"{boxes}, of which {len(self.empty)} hold no point",
            "Points a box": spread(self.points, ",.0f"),
        }
        return {name: value for name, value in facts.items() if value}

    def lists(self) -> dict[str, list[str]]:
        classes = [
            f"{name}: {len(sizes)}, of {' × '.join(f'{side:.3g}' for side in sizes.mean(axis=0))}"
            for name, sizes in self.sizes.items()
        ]
        note = (
            "Empty boxes are the usual sign of another convention. A box is its centre and its "
            "full size in the scan's own coordinates, and its yaw runs anticlockwise."
        )
        lists = {
            "Classes, with their mean length, width and height": classes,
            "Boxes without points": self.empty,
            "Notes": [note] if self.empty else [],
            "Unreadable": list(self.bad.values()),
        }
        return {title: lines for title, lines in lists.items() if lines}


def box_datasets(
    data: Path, up_axis: str | None, columns: str | Sequence[str] | None
) -> list[BoxDataset]:
    """All labelled scenes there. Empty if it holds no boxes."""
    for kind in (KITTI, ONCE, SUNRGBD, ScanNetBoxes) if data.is_dir() else ():
        if datasets := kind.found_in(data):
            if up_axis or columns:
                raise PcsslError(f"{data} is {kind.__name__}. Leave out --up-axis and --columns.")
            return datasets
    if not (
        find_clouds(data).boxes if data.is_dir() else data.is_file() and box_files_beside(data)
    ):
        return []
    folder = BoxFolder(root=data, up_axis=up_axis, columns=columns, test_share=0, skip_bad=True)
    return [folder.with_every_scan()]


def inspect_boxes(root: Path, datasets: Sequence[BoxDataset]) -> tuple[BoxInspection, list[Panel]]:
    """Reads every scene. Those with empty boxes are drawn first, and else a random few."""
    places = [(dataset, index) for dataset in datasets for index in range(len(dataset))]
    sizes, counts, empty, tally = defaultdict(list), [], [], Counter[bool]()
    bad = dict(datasets[0].folder.index.bad) if isinstance(datasets[0], BoxFolder) else {}
    drawn: list[tuple[bool, str, PointCloud, list[str], torch.Tensor]] = []
    near: list[CloseUp] = []
    order, rng = derive_rng("sheet").permutation(len(places)).tolist(), derive_rng("close-ups")
    for dataset, index in track([places[place] for place in order], "reading scenes", len(places)):
        row = int(dataset.rows[index])
        try:
            scene = dataset.scene(index)
        except PcsslError as error:
            bad[dataset.source(row)] = str(error)
            continue
        boxes = scene.boxes
        assert boxes is not None
        inside = counts_in(boxes, torch.from_numpy(scene.points))
        names = [dataset.classes[label] for label in boxes.labels.tolist()]
        for name, size in zip(names, boxes.sizes.tolist(), strict=True):
            sizes[name].append(size)
        hollow = np.flatnonzero(inside == 0).tolist()
        empty += [f"{dataset.box_source(row, box)}: {names[box]}" for box in hollow]
        counts += inside.tolist()
        tally[bool(names)] += 1
        drawn.append((not hollow, dataset.ids[index], scene, names, inside))
        drawn = sorted(drawn, key=lambda item: (item[0], not item[3]))[:_SCENES]
        wanted = max(_PER_SCENE, _CLOSE_UPS // len(places)) if len(near) < _CLOSE_UPS else 0
        for box in [
            *dict.fromkeys([*hollow[:_PER_SCENE], *rng.permutation(len(names))[:wanted].tolist()])
        ]:
            near.append(CloseUp.of(scene.points, boxes[[box]], names[box], int(inside[box])))
        near = sorted(near, key=lambda close_up: close_up.inside > 0)[:_CLOSE_UPS]

    result = BoxInspection(
        root=root,
        layout=type(datasets[0]).__name__,
        scenes=tally.total(),
        without_objects=tally[False],
        sizes={name: np.array(sizes[name]) for name in sorted(sizes)},
        points=quantiles(counts),
        empty=sorted(empty),
        bad=bad,
    )
    panels = []
    if drawn:
        figure = scene_figure(len(drawn))
        for row, (_, name, scene, names, inside) in enumerate(drawn):
            assert scene.boxes is not None
            groups = [
                (scene.boxes[mask], color, np.array(names, str)[mask.numpy()].tolist())
                for mask, color in ((inside == 0, EMPTY), (inside > 0, TRUE))
            ]
            draw_scene(figure, row, name, scene.points, groups)
        caption = "From above and at a slant. Boxes without points are magenta."
        panels.append(Panel("Scenes", caption, figure))
    if near:
        caption = "Each from above and from its side, facing right, with its number of points."
        panels.append(Panel("Single boxes", caption, close_ups(near)))
    return result, panels
