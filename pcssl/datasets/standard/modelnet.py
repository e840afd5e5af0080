"""ModelNet, in each of the forms in which it is downloaded."""

from pathlib import Path
from typing import Any

import numpy as np

from pcssl import io
from pcssl.errors import PcsslError
from pcssl.io.faults import reading
from pcssl.io.listings import read_table, read_words
from pcssl.io.pickles import read_pickle
from pcssl.registry import DATASETS
from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud

from ..base import Listing, PointDataset
from ..layout import (
    listed_files,
    matching,
    report_missing,
    require_file,
    require_match,
    require_root,
    stack_files,
)
from ..transforms import SampleSurface
from .arrays import ArrayDataset
from .stores import ParsedFiles, Reader, Stacks, Tables, class_numbers

MODELNET40 = """
airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser
flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano plant radio
range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox
""".split()  # noqa: SIM905
MODELNET10 = [MODELNET40[label] for label in (1, 2, 8, 12, 14, 22, 23, 30, 33, 35)]

_MESHES = "<class>/{train,test}/*.off"
_RESAMPLED = "modelnet40_shape_names.txt, modelnet40_{train,test}.txt and <class>/<id>.txt"
_HDF5 = "ply_data_{train,test}*.h5"
_LAYOUTS = f"{_MESHES}; or {_RESAMPLED}; or {_HDF5}; or train.npz and test.npz"


@DATASETS.register_module()
class ModelNet(PointDataset):
    """ModelNet40 or 10, as meshes, resampled text or its cache, HDF5, or arrays.

    Args:
        root: The folder of the download. Its layout is detected.
        subset: 40, or 10 for ModelNet10's classes alone.
        skip_missing: Skip the shapes that a split lists but the folder lacks.
        up_axis: The files' up axis, "y" or "z". By default it follows from the layout.
    """

    def __init__(
        self,
        root: str | Path,
        subset: int = 40,
        skip_missing: bool = False,
        up_axis: str | None = None,
        **inherited: Any,
    ) -> None:
        if subset not in (10, 40):
            raise PcsslError(f"dataset.subset must be 10 or 40, not {subset!r}.")
        self.root = require_root(root, _LAYOUTS)
        self.size, self.skip_missing = subset, skip_missing
        layouts = {
            "train.npz": (self._arrays, "z"),
            "modelnet[14]0_*.txt": (self._resampled, "y"),
            "modelnet[14]0_*.dat": (self._resampled, "y"),
            "ply_data_*.h5": (self._hdf5, "y"),
            "*/t*/*.off": (self._meshes, "z"),
        }
        detected = next((pattern for pattern in layouts if matching(self.root, pattern)), None)
        if detected is None:
            raise PcsslError(
                f"{self.root} holds no ModelNet. Pass --data PATH, naming a folder that holds "
                f"{_LAYOUTS}."
            )
        self._open, axis = layouts[detected]
        super().__init__(up_axis=up_axis or axis, **inherited)

    def list_split(self, split: str) -> Listing:
        listing, self._read = self._open(split)
        self._stored = np.arange(len(listing.ids))
        if self.size == 40 or listing.labels is None:
            return listing
        names = np.array(listing.classes)[listing.labels]
        self._stored = np.flatnonzero(np.isin(names, MODELNET10))
        labels = np.searchsorted(MODELNET10, names[self._stored])
        return Listing([listing.ids[row] for row in self._stored.tolist()], labels, MODELNET10)

    def read(self, row: int) -> PointCloud:
        return self._read(int(self._stored[row]))

    def _arrays(self, split: str) -> tuple[Listing, Reader]:
        arrays = ArrayDataset(self.root, split=split)
        return Listing(arrays.ids, arrays.labels, arrays.classes), arrays.read

    def _hdf5(self, split: str) -> tuple[Listing, Reader]:
        listing = self.root / f"{split}_files.txt"
        paths = stack_files(listing, f"ply_data_{split}*.h5", _HDF5, self.skip_missing)
        stacks = Stacks(paths, len(MODELNET40))
        return Listing(stacks.ids, stacks.labels, MODELNET40), stacks

    def _meshes(self, split: str) -> tuple[Listing, Reader]:
        paths = require_match(self.root, f"*/{split}/*.off", _MESHES)
        classes = sorted({path.parents[1].name for path in matching(self.root, "*/t*/*.off")})
        present = {path.parents[1].name for path in paths}
        missing = [f"{name}/{split}/*.off" for name in classes if name not in present]
        report_missing(self.root, missing, len(classes), _MESHES, self.skip_missing)
        if len(classes) < self.size:
            logger.warning(f"Warning: {self.root} holds {len(classes)} of the {self.size} classes.")
        labels = np.searchsorted(classes, [path.parents[1].name for path in paths])
        listing = Listing([path.stem for path in paths], labels, classes)
        return listing, ParsedFiles(paths, _sample_mesh)

    def _resampled(self, split: str) -> tuple[Listing, Reader]:
        prefix, layout = f"modelnet{self.size}", _RESAMPLED.replace("40", str(self.size))
        if (cache := self.root / f"{prefix}_{split}_8192pts_fps.dat").is_file():
            return _pickled(cache, MODELNET40 if self.size == 40 else MODELNET10)
        names_file = require_file(self.root / f"{prefix}_shape_names.txt", layout)
        classes = read_words(names_file)
        ids = read_words(require_file(self.root / f"{prefix}_{split}.txt", layout))
        if unknown := [name for name in ids if name.rpartition("_")[0] not in classes]:
            raise PcsslError(
                f"{prefix}_{split}.txt lists {unknown[0]!r}, which is of no class in "
                f"{names_file}. List one <class>_<number> a line."
            )
        names = [f"{name.rpartition('_')[0]}/{name}.txt" for name in ids]
        paths = [
            self.root / name for name in listed_files(self.root, names, layout, self.skip_missing)
        ]
        labels = np.array([classes.index(path.parent.name) for path in paths], np.int64)
        listing = Listing([path.stem for path in paths], labels, classes)
        return listing, ParsedFiles(paths, _parse_text)


@DATASETS.register_module()
class ModelNetFewShot(PointDataset):
    """Point-BERT's published few-shot episodes of ModelNet40.

    Args:
        root: The folder that holds `<ways>way_<shots>shot/<fold>.pkl`.
        ways: The number of classes in an episode.
        shots: The number of training shapes in each class.
        fold: The episode's number, from 0.
        up_axis: The files' up axis, "y" or "z".
    """

    def __init__(
        self,
        root: str | Path,
        ways: int,
        shots: int,
        fold: int,
        up_axis: str = "y",
        **inherited: Any,
    ) -> None:
        layout = "<ways>way_<shots>shot/<fold>.pkl"
        name = f"{ways}way_{shots}shot/{fold}.pkl"
        self.path, self.ways = require_file(require_root(root, layout) / name, layout), ways
        super().__init__(up_axis=up_axis, **inherited)

    def list_split(self, split: str) -> Listing:
        contents = read_pickle(self.path)
        with reading(self.path, "an episode, with lists of (points, label, original label)"):
            tables, labels, _ = zip(*contents[split], strict=True)
            self._read = Tables(tables, self.path)
            numbers = class_numbers(np.array(labels), self.ways, self.path)
            named = {
                int(np.ravel(episode_label)[0]): MODELNET40[int(np.ravel(original_label)[0])]
                for _, episode_label, original_label in contents["train"]
            }
            classes = [named[label] for label in range(self.ways)]
        return Listing([f"{split}/{row}" for row in range(len(tables))], numbers, classes)

    def read(self, row: int) -> PointCloud:
        return self._read(row)


def _pickled(path: Path, classes: list[str]) -> tuple[Listing, Reader]:
    contents = read_pickle(path)
    with reading(path, "a list of clouds and a list of their labels"):
        tables, labels = zip(*zip(*contents, strict=True), strict=True)
        numbers = class_numbers(np.array(labels), len(classes), path)
    ids = [f"{path.stem}/{row}" for row in range(len(tables))]
    return Listing(ids, numbers, classes), Tables(tables, path)


def _parse_text(path: Path) -> np.ndarray:
    return read_table(path, 6, ",")


def _sample_mesh(path: Path) -> np.ndarray:
    mesh = io.read(path)
    try:
        cloud = SampleSurface()(mesh, np.random.default_rng(0))
    except PcsslError as error:
        raise PcsslError(f"{path} has no surface to sample. Fetch it again.") from error
    return np.hstack([cloud.points, cloud.fields["normal"]])
