"""The arguments that `train` and `test` share."""

import argparse
from collections.abc import Sequence
from typing import Any

from .file_options import add_reading_arguments, add_skip_bad

_SHORTHANDS = {
    **{name: f"dataset.{name}" for name in ("up_axis", "columns", "skip_bad")},
    **{name: f"auto.{name}" for name in ("orientation", "keep_size")},
    "robustness": "evaluation.robustness",
}


class _Overrides(argparse.Action):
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
                parser.error(f"--cfg-options takes KEY=VALUE, not {pair!r}")
            parsed = argparse.Namespace()
            DictAction(self.option_strings, self.dest)(parser, parsed, [pair])
            ((key, value),) = getattr(parsed, self.dest).items()
            if overrides.get(key, value) != value:
                parser.error(
                    f"--cfg-options sets {key} to {overrides[key]!r} and then to {value!r}. Leave "
                    "one out."
                )
            overrides[key] = value
        setattr(namespace, self.dest, overrides)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", help="a config file, or a shipped name such as pointsd/quickstart"
    )
    parser.add_argument(
        "--work-dir", metavar="DIR", help="where results go; default: a new folder in work_dirs/"
    )
    parser.add_argument(
        "--data",
        action="append",
        metavar="PATH",
        help="the data root; repeat it to use several folders of your own files together",
    )
    add_reading_arguments(parser)
    add_skip_bad(parser)
    parser.add_argument(
        "--robustness",
        action="store_true",
        help="also score a classifier or probe under noise, outliers, dropout, occlusion and "
        "rotation",
    )
    parser.set_defaults(skip_bad=None, robustness=None)  # which leaves them to the config
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=_Overrides,
        metavar="KEY=VALUE",
        help="override config values, such as train_dataloader.batch_size=32",
    )
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm"],
        default="none",
        help="pytorch: started by torchrun, which is also detected; slurm: by srun",
    )


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    from pcssl.apis.runs.options import with_flags

    flags = {key: vars(args).get(name) for name, key in _SHORTHANDS.items()}
    options = {name: getattr(args, name) for name in ("work_dir", "data", "launcher")}
    return options | {"cfg_options": with_flags(args.cfg_options, flags)}
