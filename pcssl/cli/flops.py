"""Count the parameters and FLOPs of a config's model."""

import argparse

from .run_options import add_stage_arguments, stage_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stage_arguments(parser)
    parser.add_argument(
        "--points",
        type=int,
        metavar="N",
        help="read no data, and count the backbone alone on N random points",
    )


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import flops

    print(flops(args.config, points=args.points, **stage_options(args)))
