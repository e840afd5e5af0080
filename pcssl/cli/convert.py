"""Import a published checkpoint, recognising its kind from its keys."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("theirs", help="the published file, such as PointSD's ckpt-stage2.pt")
    parser.add_argument("ours", help="the file to write")
    parser.add_argument(
        "--points",
        type=int,
        help="the cloud size it was trained on, if unusual: 8192 for modelnet_8k.pth",
    )
    parser.add_argument("--head", help="its linear head, such as sonata_linear_prob_head_sc.pth")


def run(args: argparse.Namespace) -> None:
    from pcssl.apis import convert

    print(f"Wrote {args.ours}, from {convert(args.theirs, args.ours, args.points, args.head)}")
