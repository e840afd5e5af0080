"""An argument parser that drops no value: argparse keeps only an option's last one."""

import argparse
from typing import Any


class Parser(argparse.ArgumentParser):
    """A parser whose default action is `StoreOnce`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", None, StoreOnce)


class StoreOnce(argparse.Action):
    """Refuses a second, different value. The values of a list option add up."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        # The namespace alone cannot tell a default from a value that was passed.
        passed = vars(namespace).setdefault("_passed", set())
        if self.dest in passed:
            earlier = getattr(namespace, self.dest)
            if self.nargs in ("+", "*"):
                values = [*earlier, *values]
            elif values != earlier:
                parser.error(
                    f"{option_string} takes one value, but was given {earlier} and then {values}. "
                    "Leave one out."
                )
        passed.add(self.dest)
        setattr(namespace, self.dest, values)


class Switch(argparse.BooleanOptionalAction):
    """`--x` or `--no-x`, but not both. Its default must be None."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        earlier = getattr(namespace, self.dest)
        super().__call__(parser, namespace, values, option_string)
        if earlier not in (None, getattr(namespace, self.dest)):
            parser.error(f"{' and '.join(self.option_strings)} were both given. Leave one out.")
