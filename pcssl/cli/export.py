"""Write a classifier or an encoder as ONNX, or any model as a folder for the Hugging Face Hub."""

import argparse

from pcssl.errors import PcsslError

from .file_options import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a run's final.pth, or a model's name or folder")
    parser.add_argument("out", metavar="OUT", help="the file MODEL.onnx, or the folder for the hub")
    parser.add_argument("--format", choices=["onnx", "hub"], default="onnx")
    parser.add_argument("--encoder-only", action="store_true", help="for the hub: without any head")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import export, export_hub

    if args.format == "hub":
        options = {"encoder_only": args.encoder_only, "overwrite": args.overwrite}
        print(f"Wrote {export_hub(args.checkpoint, args.out, **options)}")
        return
    if args.encoder_only:
        raise PcsslError("--encoder-only is for --format hub. Leave it out.")
    result = export(args.checkpoint, args.out, overwrite=args.overwrite)
    print(f"Wrote {result.path}", result, sep="\n")
