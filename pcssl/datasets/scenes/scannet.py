"""ScanNet v2 (Dai et al., 2017)."""

import csv
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pcssl import io
from pcssl.errors import PcsslError, require_choice
from pcssl.io.arrays import load_npy
from pcssl.io.faults import reading
from pcssl.io.listings import read_words
from pcssl.registry import DATASETS
from pcssl.runtime.cache import cached_arrays, file_fingerprint, fingerprint
from pcssl.runtime.files import read_json
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..base import Listing, held_out_groups
from ..layout import matching, report_missing, require_file, require_root
from .arrays import read_pointcept, scene_of
from .base import SceneDataset

# The benchmark's classes, by their NYU40 ids.
CLASSES = {
    **dict(enumerate(["wall", "floor", "cabinet", "bed", "chair", "sofa", "table", "door"], 1)),
    **{9: "window", 10: "bookshelf", 11: "picture", 12: "counter", 14: "desk", 16: "curtain"},
    **{24: "refrigerator", 28: "shower curtain", 33: "toilet", 34: "sink", 36: "bathtub"},
    39: "otherfurniture",
}
_LAYOUTS = {
    "pointcept": "Pointcept's train/ and val/",
    "raw": "scans/<scene>/",
    "votenet": "VoteNet's scannet_train_detection_data/",
}
_PATTERNS = {
    "pointcept": ["train/scene*/coord.npy", "val/scene*/coord.npy"],
    "raw": ["scans/scene*/scene*_vh_clean_2.ply"],
    "votenet": ["scannet_train_detection_data/scene*_vert.npy", "scene*_vert.npy"],
}
_BESIDE = ("", "meta_data", "Tasks/Benchmark", "../meta_data")
_NAME = re.compile(r"scene(\d{4})_\d\d")


@DATASETS.register_module()
class ScanNet(SceneDataset):
    """ScanNet's rooms in 20 classes. The split `test` is the benchmark's validation split.

    Args:
        root: The folder of the download, in any of the three forms.
        form: `raw`, `votenet` or `pointcept`. By default the one that has the most scans.
        test_rooms: Score these rooms and train on all others, in place of the official lists.
        skip_missing: Go on without the listed scans that are absent.
    """

    is_in_metres = True
    codes = tuple(CLASSES)
    forms: Sequence[str] = tuple(_PATTERNS)

    def __init__(
        self,
        root: str | Path,
        form: str | None = None,
        test_rooms: Sequence[int] | None = None,
        skip_missing: bool = False,
        **inherited: Any,
    ) -> None:
        self.layout = ", or ".join(_LAYOUTS[name] for name in self.forms)
        self.root = require_root(root, self.layout)
        if form is not None:
            require_choice("dataset.form", form, self.forms)
        by_form = {name: self._find(name) for name in self.forms}
        self.form = form or max(by_form, key=lambda name: len(by_form[name]))
        self.paths = by_form[self.form]
        if not self.paths:
            raise PcsslError(
                f"{self.root} holds no {f'{form} ' if form else ''}scan. Pass --data PATH, naming "
                f"a folder that holds {self.layout}."
            )
        self.test_rooms, self.skip_missing = test_rooms, skip_missing
        super().__init__(**inherited)

    def _find(self, form: str) -> dict[str, Path]:
        paths = [path for pattern in _PATTERNS[form] for path in matching(self.root, pattern)]
        names = (_NAME.search(f"{path.parent.name} {path.name}") for path in paths)
        return {name[0]: path for name, path in zip(names, paths, strict=True) if name}

    def _beside(self, name: str) -> Path:
        paths = [self.root / folder / name for folder in _BESIDE]
        nearest = next((path for path in paths if path.is_file()), paths[0])
        return require_file(nearest, f"{name}, at its top or in meta_data/")

    def list_split(self, split: str) -> Listing:
        official, paths = "val" if split == "test" else "train", self.paths
        if self.test_rooms is not None:
            if absent := sorted(set(self.test_rooms) - set(map(_room, paths))):
                raise PcsslError(
                    f"{self.root} has no scan of room {absent[0]}. Mend dataset.test_rooms."
                )
            names = [
                name for name in paths if (_room(name) in self.test_rooms) == (split == "test")
            ]
        elif self.form == "pointcept":
            names = [name for name, path in paths.items() if path.parts[-3] == official]
        else:
            listed = list(dict.fromkeys(read_words(self._beside(f"scannetv2_{official}.txt"))))
            missing = [name for name in listed if name not in paths]
            report_missing(self.root, missing, len(listed), self.layout, self.skip_missing)
            names = [name for name in listed if name in paths]
        self.names = names = sorted(names)
        held_out = held_out_groups([_room(name) for name in names], "val rooms")
        return Listing(names, classes=list(CLASSES.values()), held_out=held_out)

    def source(self, row: int) -> str:
        path = self.paths[self.names[row]]
        return str(path.parent if self.form == "pointcept" else path)

    @cached_property
    def _categories(self) -> Path:
        return self._beside("scannetv2-labels.combined.tsv")

    def read(self, row: int) -> PointCloud:
        name = self.names[row]
        path = self.paths[name]
        if self.form == "pointcept":
            return read_pointcept(path.parent, len(CLASSES))
        arrays = (
            read_raw(path.parent, self._categories) if self.form == "raw" else read_votenet(path)
        )
        places = np.full(41, -1)
        places[list(CLASSES)] = np.arange(len(CLASSES))
        ids = arrays.pop("nyu40").astype(np.int64)
        arrays[POINT_LABELS] = places[np.where((ids > 0) & (ids < len(places)), ids, 0)]
        return scene_of(arrays.pop("points"), arrays, path, len(CLASSES))


def _room(name: str) -> int:
    return int(name[5:9])


def read_votenet(path: Path) -> dict[str, np.ndarray]:
    vertices, ids, instances = (
        load_npy(path.with_name(path.name.replace("_vert", f"_{part}")))
        for part in ("vert", "sem_label", "ins_label")
    )
    if vertices.shape[1:] != (6,):
        raise PcsslError(
            f"{path} has the shape {list(vertices.shape)}, not [points, 6]. Convert it again."
        )
    points, colors = np.hsplit(vertices, 2)
    return {"points": points, "color": colors, "nyu40": ids, INSTANCES: instances.astype(int) - 1}


def read_raw(folder: Path, categories: Path) -> dict[str, np.ndarray]:
    """A scan turned onto the axes, with NYU40 ids as `nyu40`. The cache keeps it."""
    endings = ("_vh_clean_2.ply", "_vh_clean_2.0.010000.segs.json", ".aggregation.json", ".txt")
    layout = f"scans/<scene>/<scene> with each of {', '.join(endings)}"
    paths = [require_file(folder / f"{folder.name}{ending}", layout) for ending in endings]
    key = fingerprint("ScanNet", *map(file_fingerprint, [*paths, categories]))
    return cached_arrays(key, lambda: _convert(categories, *paths))


def _convert(
    categories: Path, mesh_file: Path, segment_file: Path, object_file: Path, info_file: Path
) -> dict[str, np.ndarray]:
    mesh = io.read(mesh_file)
    with reading(info_file, "a scan's description"):
        words = read_words(info_file)
        numbers = words[words.index("axisAlignment") + 2 :][:16]
        matrix = np.array(numbers, float).reshape(4, 4)
    with reading(categories, "ScanNet's table of labels"):
        rows = csv.DictReader(categories.read_text("utf-8-sig").splitlines(), delimiter="\t")
        nyu40 = {row["raw_category"]: int(row["nyu40id"]) for row in rows}
    with reading(segment_file, "a scan's segments"):
        segments = np.delete(read_json(segment_file)["segIndices"], mesh.dropped_rows)
        if len(segments) != len(mesh):
            raise ValueError(f"it lists {len(segments)} of {len(mesh)} vertices")
    ids, instances = np.zeros(len(mesh), np.int32), np.full(len(mesh), -1, np.int32)
    with reading(object_file, "a scan's objects"):
        for group in read_json(object_file)["segGroups"]:
            if group["label"] not in nyu40:
                raise ValueError(f"{categories.name} lacks its label {group['label']!r}")
            members = np.isin(segments, group["segments"])
            ids[members], instances[members] = nyu40[group["label"]], group["objectId"]
    points = mesh.points @ matrix[:3, :3].T + matrix[:3, 3]
    arrays = {"points": points, "nyu40": ids, INSTANCES: instances}
    if "color" in mesh.fields:
        arrays["color"] = (255 * mesh.fields["color"]).round().astype(np.uint8)
    if mesh.faces is not None:
        arrays["normal"] = _vertex_normals(points, mesh.faces)
    return arrays


def _vertex_normals(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each face counts by its area."""
    first, second, third = points[faces.T]
    sums = np.zeros_like(points)
    np.add.at(sums, faces, np.cross(second - first, third - first)[:, None])
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-20)).astype(np.float32)
