"""Train the stages of a config, score the result and write a report."""

import argparse

from .parser import Switch
from .run_options import add_run_arguments, print_config, run_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="RUN",
        help="continue the run in the work directory, or the one that holds this path",
    )
    parser.add_argument(
        "--amp",
        nargs="?",
        const="auto",
        choices=["auto", "off", "bf16", "fp16"],
        help="mixed precision for training; auto uses it where the hardware has it; default: the "
        "recipe's, which is off in the papers' recipes and else auto",
    )
    parser.add_argument(
        "--pretrained", metavar="CHECKPOINT", help="start from this checkpoint's backbone"
    )
    parser.add_argument(
        "--orientation",
        choices=["fixed", "upright", "any"],
        help="of your own objects: all facing alike, upright but facing anywhere, or with no fixed "
        "up; default: as for --pretrained, else fixed",
    )
    parser.add_argument(
        "--keep-size",
        action=Switch,
        help="whether your own objects' absolute size matters; default: as for --pretrained, "
        "else not",
    )
    parser.add_argument(
        "--seeds",
        nargs="+",
        type=int,
        metavar="SEED",
        help="repeat the run at each seed, and report mean and deviation",
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check the data, run a few steps of everything, estimate time, memory and disk",
    )


def run(args: argparse.Namespace) -> None:
    if args.print_config:
        print_config(args, for_training=True)
        return
    options = run_options(args)
    from pcssl.apis import train

    train(
        args.config,
        pretrained=args.pretrained,
        seeds=args.seeds,
        amp=args.amp,
        resume=args.resume,
        dry_run=args.dry_run,
        **options,
    )
