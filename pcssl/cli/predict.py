"""Classify files into a CSV, label the points of scans, or find their objects' boxes."""

import argparse

from pcssl.errors import PcsslError

from .file_options import add_model_and_files, add_neighbors, keywords
from .run_options import KeyValueAction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser, "X")
    parser.add_argument(
        "--field",
        metavar="NAME",
        help="for a scan's labels; default: the one that the model learned from",
    )
    parser.add_argument(
        "--keep",
        nargs="+",
        metavar="CLASS",
        help="codes or names; the points that a scan gives these classes keep them",
    )
    parser.add_argument(
        "--confidence",
        action=argparse.BooleanOptionalAction,
        help="write the probability of each point's label; default: yes",
    )
    parser.add_argument(
        "--probabilities",
        action="store_true",
        default=None,
        help="also write each class's probability, as probability_CLASS",
    )
    add_neighbors(parser, None)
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

    arguments = keywords(args)
    options = arguments.pop("options") or {}
    if twice := [key for key, value in options.items() if arguments.get(key) not in (None, value)]:
        raise PcsslError(f"{twice[0]} has an argument of its own. Leave it out of --options.")
    predict(**arguments | options, keep_arrays=False)
