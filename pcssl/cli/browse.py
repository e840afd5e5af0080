"""Draw a config's training samples, as loaded and after its augmentations."""

import argparse

from .file_options import add_overwrite
from .run_options import add_stage_arguments, stage_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stage_arguments(parser)
    parser.add_argument(
        "--out", default="samples.png", metavar="X.png", help="the picture; default: samples.png"
    )
    parser.add_argument("--samples", type=int, default=4, metavar="N", help="rows; default: 4")
    parser.add_argument(
        "--views",
        type=int,
        default=3,
        metavar="N",
        help="for each list of augmentations; default: 3",
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses other samples and views")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import browse

    options = {name: getattr(args, name) for name in ("samples", "views", "seed", "overwrite")}
    print(f"Wrote {browse(args.config, args.out, **options, **stage_options(args))}")
