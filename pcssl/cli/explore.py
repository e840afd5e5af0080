"""Cluster a folder of objects, find its odd files, and choose which to label next."""

import argparse

from .file_options import add_overwrite, add_reading_arguments, add_skip_bad, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="the final.pth of an encoder or of a classifier")
    parser.add_argument("data", metavar="FOLDER", help="a folder, or a CSV of file and label")
    parser.add_argument(
        "--out",
        default="explore.csv",
        metavar="X.csv",
        help="the table, with the page X.html beside it; default: explore.csv",
    )
    parser.add_argument("--count", type=int, default=25, help="files to label; default: 25")
    parser.add_argument("--clusters", type=int, default=12, help="how many; default: 12")
    add_reading_arguments(parser)
    add_skip_bad(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import explore

    explore(**keywords(args))
