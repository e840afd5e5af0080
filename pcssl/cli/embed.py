"""Write a feature vector for each file to a NumPy archive."""

import argparse

from .file_options import add_model_and_files, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser, "X.npz")
    parser.add_argument(
        "--per-point", action="store_true", help="with a scene model, a feature for each point"
    )


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import embed

    embed(**keywords(args))
