"""Check a folder of your own files, or a data set with boxes, and draw some of it."""

import argparse

from pcssl.errors import PcsslError

from .file_options import add_overwrite, add_reading_arguments, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="PATH", help="a folder, or a CSV of file and label")
    parser.add_argument(
        "--out", default="inspect.html", metavar="X.html", help="the page; default: inspect.html"
    )
    add_reading_arguments(parser)
    parser.add_argument(
        "--kind", choices=["objects", "scans"], help="what each file holds; default: by the files"
    )
    parser.add_argument(
        "--label-field",
        metavar="NAME",
        help="the field of scans that holds the classes; default: label, classification or class",
    )
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import inspect

    inspection = inspect(**keywords(args))
    print(inspection, f"\nWrote {args.out}, with pictures.", sep="\n", flush=True)
    if inspection.bad:
        raise PcsslError(
            f"{len(inspection.bad)} of the files cannot be read. Mend them, or train with "
            "--skip-bad."
        )
