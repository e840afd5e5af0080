"""Show the cache's folder, size and limit, or clear it."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear", action="store_true", help="delete all that can be computed again"
    )


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import cache

    print(cache(clear=args.clear))
