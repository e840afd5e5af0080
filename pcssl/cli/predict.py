"""Classify files, and write each one's label and score to a CSV."""

import argparse

from .file_options import add_model_and_files, reading_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_files(parser, "X.csv")


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import predict

    predict(args.checkpoint, args.paths, args.out, **reading_options(args))
