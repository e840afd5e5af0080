"""The arguments of the commands that read a user's own files."""

import argparse
from typing import Any


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--up-axis",
        choices=["y", "z"],
        help="of your files; default: z (y in GLB), or what a checkpoint records",
    )
    parser.add_argument(
        "--columns",
        metavar="NAMES",
        help="each column of text, .npy and .bin files that name none, such as id,x,y,z",
    )


def add_skip_bad(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skip-bad",
        action="store_true",
        help="go on without the files that cannot be used, and name them",
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="also replace files that are not this command's own, unedited output",
    )


def add_neighbors(parser: argparse.ArgumentParser, default: bool | None) -> None:
    parser.add_argument(
        "--neighbors",
        action="store_true",
        default=default,
        help="the scans are tiles in one frame: let each see the borders of the others",
    )


def add_launcher(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm"],
        default="none",
        help="pytorch: started by torchrun, which is also detected; slurm: by srun",
    )


def add_model_and_files(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument("checkpoint", help="a run's final.pth, or a model's name or folder")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, or a folder to search")
    parser.add_argument("--out", required=True, metavar=out, help="the file to write")
    add_reading_arguments(parser)
    add_skip_bad(parser)
    add_overwrite(parser)
    add_launcher(parser)
    parser.add_argument(
        "--voxel-size",
        type=float,
        metavar="SIZE",
        help="for scans in other units than a scene model's, if unstated: its voxel size in theirs",
    )


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """For a command whose arguments are named as its function's parameters are."""
    return {k: v for k, v in vars(args).items() if k not in ("run", "imports", "_passed")}
