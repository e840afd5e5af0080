"""Write a classifier or an encoder as ONNX, and check it against PyTorch."""

import argparse

from .file_options import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a run's final.pth, or a converted checkpoint")
    parser.add_argument("out", metavar="MODEL.onnx", help="the file to write")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import export

    result = export(args.checkpoint, args.out, overwrite=args.overwrite)
    print(f"Wrote {result.path}", result, sep="\n")
