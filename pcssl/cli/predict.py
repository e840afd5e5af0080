"""Classify files into a CSV, label the points of scans, or find their objects' boxes."""

import argparse

from .file_options import add_model_and_files, reading_options
from .run_options import KeyValueAction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser, "X")
    parser.add_argument(
        "--field",
        metavar="NAME",
        help="for a scan's labels; default: the one that the model learned from",
    )
    parser.add_argument(
        "--format",
        choices=["csv", "json", "kitti"],
        help="of boxes; default: that of --out, which for kitti is a folder",
    )
    parser.add_argument(
        "--calibration", metavar="PATH", help="for kitti; default: calib beside the scans' folder"
    )
    parser.add_argument("--min-score", type=float, metavar="S", help="leave out boxes below it")
    parser.add_argument(
        "--options",
        nargs="+",
        action=KeyValueAction,
        metavar="KEY=VALUE",
        help="for the inferencer of a task from another package",
    )


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import predict

    names = ("voxel_size", "field", "format", "calibration", "min_score", "skip_bad")
    options = reading_options(args) | {name: getattr(args, name) for name in names}
    options |= args.options or {}
    predict(args.checkpoint, args.paths, args.out, overwrite=args.overwrite, **options)
