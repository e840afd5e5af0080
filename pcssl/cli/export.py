"""Write a classifier or an encoder as ONNX, or any model as a folder for the Hugging Face Hub."""

import argparse

from .file_options import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a run's final.pth, or a model's name or folder")
    parser.add_argument("out", metavar="OUT", help="the file MODEL.onnx, or the folder for the hub")
    parser.add_argument("--format", choices=["onnx", "hub"], default="onnx")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import export, export_hub

    if args.format == "hub":
        print(f"Wrote {export_hub(args.checkpoint, args.out, overwrite=args.overwrite)}")
        return
    result = export(args.checkpoint, args.out, overwrite=args.overwrite)
    print(f"Wrote {result.path}", result, sep="\n")
