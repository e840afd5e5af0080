"""Show the methods, backbones, datasets, configs and trained models that pcssl ships."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = ["methods", "backbones", "datasets", "configs", "models"]
    parser.add_argument("kind", nargs="?", choices=kinds)


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import shipped

    for kind, entries in shipped(args.kind).items():
        width = max(map(len, entries))
        print(f"{kind.capitalize()}:")
        for name, summary in entries.items():
            print(f"  {name:{width}}  {summary}")
