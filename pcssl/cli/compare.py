"""Tabulate the scores of runs, and say where their protocols and recipes differ."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a folder of pcssl train or test")
    parser.add_argument(
        "--format",
        choices=["markdown", "csv", "latex"],
        default="markdown",
        help="with csv, the differences go to standard error",
    )


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import compare

    comparison = compare(*args.runs)
    print(comparison.table(args.format))
    if lines := comparison.differences(args.format):
        print("", *lines, sep="\n", file=sys.stderr if args.format == "csv" else sys.stdout)
