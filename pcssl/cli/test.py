"""Score a checkpoint: its frozen features beside their control, or its own head."""

import argparse

from .run_options import add_run_arguments, print_config, run_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("checkpoint", help="a run's final.pth, or a model's name or folder")


def run(args: argparse.Namespace) -> None:
    if args.print_config:
        print_config(args, for_training=False)
        return
    options = run_options(args)
    from pcssl.apis import test

    test(args.config, args.checkpoint, **options)
