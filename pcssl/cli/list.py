"""Show the methods, backbones, datasets and configs that pcssl ships."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=["methods", "backbones", "datasets", "configs"])


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import shipped

    for kind, entries in shipped(args.kind).items():
        width = max(map(len, entries))
        print(f"{kind.capitalize()}:")
        for name, summary in entries.items():
            print(f"  {name:{width}}  {summary}")
