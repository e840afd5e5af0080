"""List the embedded files that are most like a query."""

import argparse

from .file_options import add_overwrite, add_reading_arguments, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("embeddings", help="an archive of pcssl embed")
    parser.add_argument("query", help="a cloud or mesh")
    parser.add_argument("--checkpoint", required=True, help="the one that made the archive")
    parser.add_argument("-k", "--top", type=int, default=10, help="how many; default: 10")
    parser.add_argument("--picture", metavar="X.png", help="also draw the query and its matches")
    add_reading_arguments(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import search

    for match in search(**keywords(args)):
        print(f"{match.similarity:.4f}  {match.id}")
