"""Choosing a run's folder, and recording what made it."""

import platform
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import get_world_size

from pcssl import __version__
from pcssl.checkpoint.format import to_plain
from pcssl.datasets import PointDataset
from pcssl.errors import PcsslError
from pcssl.io.sheets import SPLIT
from pcssl.runtime.devices import default_device
from pcssl.runtime.files import encoded, read_json, write_json, write_text
from pcssl.runtime.progress import logger

from .config import Tree, flatten

RECORD = "run.json"
# The config key under which `pcssl test` records its checkpoint.
TESTED = "tested_checkpoint"
_LIBRARIES = (
    "torch",
    "numpy",
    "numba",
    "mmengine-lite",
    "scikit-learn",
    "timm",
    "diffusers",
    "transformers",
)
# These change where or how fast a run goes, not its result.
_FREE_ON_RESUME = ("work_dir", "num_workers", "persistent_workers", "prefetch_factor")


def choose_folder(given: str | Path | None, name: str, resume: bool = False) -> Path:
    """`given`, which must be free unless resuming; or else a new (the newest) one in work_dirs/."""
    if given is None:
        numbered = (
            Path("work_dirs") / (name if number == 1 else f"{name}_{number}") for number in count(1)
        )
        newest = None
        for folder in numbered:
            if not _is_taken(folder):
                return newest if resume and newest else folder
            newest = folder
    folder = Path(str(given)).expanduser()
    if _is_taken(folder) and not (resume and (folder / RECORD).is_file()):
        way_out = ", or continue its training with --resume" if (folder / RECORD).is_file() else ""
        raise PcsslError(
            f"{folder} already exists, and is never overwritten. Choose another "
            f"--work-dir{way_out}."
        )
    return folder


def run_holding(path: Path, work_dir: str | Path | None) -> Path:
    """The run folder that is, or holds, `path`. It must be `work_dir` if that is given."""
    path = path.expanduser().resolve()
    folder = next((each for each in (path, *path.parents) if (each / RECORD).is_file()), None)
    if folder is None:
        raise PcsslError(
            f"{path} is not part of a run folder. Pass --resume the folder that holds {RECORD}."
        )
    if work_dir is not None and Path(work_dir).expanduser().resolve() != folder:
        raise PcsslError(f"A run resumes in its own folder, {folder}. Leave out --work-dir.")
    return folder


def _is_taken(folder: Path) -> bool:
    return folder.exists() and (
        not folder.is_dir() or any(path.suffix != ".partial" for path in folder.iterdir())
    )


def check_resumable(folder: Path, config: Tree) -> None:
    """Refuse to continue a run under another config."""
    if not (folder / RECORD).is_file():
        logger.warning(f"{folder} holds no run to resume, so training starts from the beginning.")
        return
    stored, current = (
        dict(flatten(read_json(folder / RECORD)["config"])),
        dict(flatten(to_plain(config))),
    )
    if TESTED in stored:
        raise PcsslError(f"{folder} holds scores, and no training. Choose another --work-dir.")
    for key in sorted(stored.keys() | current.keys()):
        if stored.get(key) != current.get(key) and key.rpartition(".")[2] not in _FREE_ON_RESUME:
            raise PcsslError(
                f"{folder} was started with {key}={stored.get(key)!r}, not {current.get(key)!r}. "
                "Resume with the same options, or choose another --work-dir."
            )


def record_data(folder: Path, dataset: PointDataset) -> None:
    """Write the dataset's own records. A run that has them must still have the same data."""
    for name, text in dataset.records().items():
        if not (path := folder / name).exists():
            write_text(path, text)
        elif name == SPLIT and path.read_bytes() != encoded(text):
            raise PcsslError(
                f"The files, labels or split are no longer those in {path}. Restore them, or "
                "choose another --work-dir."
            )


def record_run(folder: Path, config: Tree) -> None:
    """Write the resolved config, the seeds and the versions, unless the run has them already."""
    if (folder / RECORD).is_file():
        return
    record: dict[str, Any] = {
        "seeds": config["seeds"] or [config["randomness"]["seed"]],
        "device": default_device().type,
        "ranks": get_world_size(),
        "versions": {
            "pcssl": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        },
        "config": to_plain(config),
    }
    write_json(folder / RECORD, record)
    write_text(folder / "config.py", Config(config).pretty_text)
