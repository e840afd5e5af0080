"""Denoise, filter and resample a file, or the files in a folder."""

import argparse
from typing import Any

from .file_options import (
    add_launcher,
    add_neighbors,
    add_overwrite,
    add_reading_arguments,
    add_skip_bad,
    keywords,
)

_OPTIONAL: dict[str, Any] = {"nargs": "?", "const": True, "default": False}
_STEPS: dict[str, dict[str, Any]] = {
    "remove_outliers": {
        **_OPTIONAL,
        "type": float,
        "metavar": "RATIO",
        "help": "drop points that lie so many times as sparsely as is usual there; default: 3",
    },
    "denoise": {
        **_OPTIONAL,
        "metavar": "METHOD",
        "choices": ["planes", "laplacian"],
        "help": "move points onto the surface, by planes (the default) or laplacian",
    },
    "noise": {
        "type": float,
        "metavar": "SIGMA",
        "help": "for --denoise: its deviation, in the files' units; default: estimated",
    },
    "low_pass": {
        **_OPTIONAL,
        "type": float,
        "metavar": "CUTOFF",
        "help": "smooth the shape, from 0.001 (most) to 1; default: 0.1",
    },
    "upsample": {"type": float, "metavar": "R", "help": "make R times as many points"},
    "checkpoint": {"help": "for --upsample: the final.pth of a PU-Net"},
    "normals": {
        **_OPTIONAL,
        "type": int,
        "metavar": "K",
        "help": "estimate normals from so many neighbours; default: 16",
    },
    "no_orient": {
        "dest": "orient",
        "action": "store_false",
        "help": "for --normals: let each face up, and not agree with its neighbours; faster",
    },
    "high_pass": {
        **_OPTIONAL,
        "type": float,
        "metavar": "CUTOFF",
        "help": "add the field high_pass, which marks contours; default: 0.1",
    },
    "voxel_size": {"type": float, "metavar": "SIZE", "help": "keep one point in each such cube"},
    "downsample": {"type": int, "metavar": "N", "help": "keep N points"},
    "sampling": {
        "choices": ["contour", "farthest", "voxel", "uniform"],
        "help": "for --downsample; default: contour",
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="a file, or a folder to search")
    parser.add_argument("out", metavar="OUT", help="the file to write, or a folder")
    steps = parser.add_argument_group("steps, which run in this order")
    for name, settings in _STEPS.items():
        steps.add_argument(f"--{name.replace('_', '-')}", **settings)
    parser.add_argument("--picture", metavar="X.png", help="also draw before and after")
    add_neighbors(parser, False)
    add_launcher(parser)
    add_reading_arguments(parser)
    add_skip_bad(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import process

    process(**keywords(args))
