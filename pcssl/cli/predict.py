"""Classify files, and write each one's label and score to a CSV; or label the points of scans."""

import argparse

from .file_options import add_model_and_files, reading_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser, "X")
    parser.add_argument(
        "--field",
        metavar="NAME",
        help="for a scan's labels; default: the one that the model learned from",
    )


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import predict

    options = reading_options(args) | {"voxel_size": args.voxel_size, "field": args.field}
    predict(args.checkpoint, args.paths, args.out, **options)
