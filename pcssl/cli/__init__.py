"""The `pcssl` command. Nothing heavy is imported until a command runs."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from signal import SIGINT

from pcssl import __version__
from pcssl.errors import PcsslError, first_line

from .parser import Parser

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_COMMANDS = (
    "inspect",
    "process",
    "train",
    "test",
    "predict",
    "embed",
    "search",
    "explore",
    "export",
    "convert",
    "compare",
    "browse",
    "flops",
    "list",
    "cache",
)


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="pcssl", description="Self-supervised learning on point clouds.")
    parser.add_argument("--version", action="version", version=f"pcssl {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="import a module that registers classes of your own",
        )
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, TextIOWrapper):  # a file name may be in any encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make a million objects that never die. Looking through them takes half a second.
    if not hasattr(args, "resume"):  # but a training must free its tensors promptly
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    sys.path.append(os.getcwd())  # where a user's own modules lie
    try:
        _import_all(args.imports)
        args.run(args)
    except (PcsslError, OSError) as error:
        print(f"pcssl: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        hint = " A training continues with --resume." if hasattr(args, "resume") else ""
        print(f"pcssl: {str(interrupt) or 'interrupted'}.{hint}", file=sys.stderr)
        return 128 + getattr(interrupt, "number", SIGINT)
    return 0


def _import_all(modules: Sequence[str]) -> None:
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise PcsslError(
                f"--import {module} failed ({first_line(error)}). Install it, or add its folder "
                "to PYTHONPATH."
            ) from error
