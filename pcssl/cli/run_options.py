"""The arguments of the commands that take a config."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from .file_options import add_launcher, add_reading_arguments, add_skip_bad

_SHORTHANDS = {
    **{name: f"dataset.{name}" for name in ("up_axis", "columns", "skip_bad")},
    **{name: f"auto.{name}" for name in ("orientation", "keep_size")},
    "robustness": "evaluation.robustness",
}


class KeyValueAction(argparse.Action):
    """MMEngine's KEY=VALUE syntax, imported only when it is used. Repeated options add up."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        from mmengine import DictAction

        pairs: Sequence[str] = values
        overrides = dict(getattr(namespace, self.dest) or {})
        for pair in pairs:
            if "=" not in pair:
                parser.error(f"{option_string} takes KEY=VALUE, not {pair!r}")
            parsed = argparse.Namespace()
            try:
                DictAction(self.option_strings, self.dest)(parser, parsed, [pair])
            except (AssertionError, RecursionError):  # MMEngine's answers to odd brackets
                parser.error(
                    f"{option_string} cannot read {pair!r}. Close each bracket, and set a dict's "
                    "entries one by one, as KEY.NAME=VALUE."
                )
            ((key, value),) = getattr(parsed, self.dest).items()
            if overrides.get(key, value) != value:
                parser.error(
                    f"{option_string} sets {key} to {overrides[key]!r} and then to {value!r}. "
                    "Leave one out."
                )
            overrides[key] = value
        setattr(namespace, self.dest, overrides)


def _add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", help="a config file, or a shipped name such as pointsd/quickstart"
    )
    parser.add_argument(
        "--data",
        action="append",
        metavar="PATH",
        help="the data root; repeat it to use several folders of your own files together",
    )
    add_reading_arguments(parser)
    add_skip_bad(parser)
    parser.set_defaults(skip_bad=None)  # which leaves it to the config
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=KeyValueAction,
        metavar="KEY=VALUE",
        help="override config values, such as train_dataloader.batch_size=32",
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """For `train` and `test`."""
    _add_config_arguments(parser)
    parser.add_argument(
        "--work-dir", metavar="DIR", help="where results go; default: a new folder in work_dirs/"
    )
    parser.add_argument(
        "--robustness",
        action="store_true",
        default=None,
        help="also score a classifier or probe under noise, outliers, dropout, occlusion and "
        "rotation",
    )
    add_launcher(parser)
    parser.add_argument(
        "--print-config",
        action="store_true",
        help="print the config with its bases and these options applied, and run nothing",
    )


def add_stage_arguments(parser: argparse.ArgumentParser) -> None:
    """For the commands that look at one stage of a config."""
    _add_config_arguments(parser)
    parser.add_argument(
        "--stage", metavar="NAME", help="a stage, or CASE/STAGE; default: the first"
    )


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    """It comes before the import of torch, so that most faults of a config show at once."""
    from pcssl.engine.config.loading import check_config

    flags = [name for name in ("pretrained", "seeds", "amp") if getattr(args, name, None)]
    if not vars(args).get("robustness"):  # which only the config's protocol can judge
        check_config(args.config, _overrides(args, *flags))
    options = {name: getattr(args, name) for name in ("work_dir", "data", "launcher")}
    return options | {"cfg_options": _overrides(args)}


def stage_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"data": args.data, "stage": args.stage, "cfg_options": _overrides(args)}


def print_config(args: argparse.Namespace, for_training: bool) -> None:
    """Standard output gets the config alone, so that it can be redirected to a file."""
    with redirect_stdout(sys.stderr):
        from pcssl.apis import config_text

        text = config_text(
            args.config,
            cfg_options=_overrides(args, "pretrained", "seeds", "amp"),
            data=args.data,
            work_dir=args.work_dir,
            for_training=for_training,
        )
    print(text, end="")


def _overrides(args: argparse.Namespace, *top_level_keys: str) -> dict[str, Any]:
    """--cfg-options, and the options that stand for a config key."""
    from pcssl.engine.config.overrides import with_flags

    keys = _SHORTHANDS | {key: key for key in top_level_keys}
    return with_flags(args.cfg_options, {key: vars(args).get(name) for name, key in keys.items()})
