"""Write a feature vector for each file to a NumPy archive."""

import argparse

from .file_options import add_model_and_files, reading_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser, "X.npz")


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import embed

    embed(args.checkpoint, args.paths, args.out, **reading_options(args))
