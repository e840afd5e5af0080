"""Checking a config's keys and values against a constructor's parameters and annotations."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from pcssl.errors import PcsslError

from .stock import hint_for_key

# By annotation: the types that fit it, and its name in the singular and the plural.
_KINDS: dict[Any, tuple[Any, str, str]] = {
    NoneType: (NoneType, "None", "None"),
    bool: (bool, "True or False", "True or False"),
    int: (Integral, "a whole number", "whole numbers"),
    float: (Real, "a number", "numbers"),
    str: (str | PathLike, "text", "texts"),
    Path: (PathLike, "a path", "paths"),
    **dict.fromkeys((Mapping, dict), (Mapping, "a dict", "dicts")),
    **dict.fromkeys((Sequence, list, tuple), (list | tuple, "a list", "lists")),
}


def settings_of(cls: Any) -> dict[str, inspect.Parameter]:
    """A constructor's parameters. `**inherited` stands for those of its parent classes."""
    parameters = dict(inspect.signature(cls).parameters)
    if parameters.pop("inherited", None) is None:
        return parameters
    for parent in [base for base in cls.__mro__ if "__init__" in vars(base)][1:]:
        inherited = dict(inspect.signature(parent).parameters)
        inherits_further = inherited.pop("inherited", None) is not None
        parameters = inherited | parameters
        if not inherits_further:
            break
    return parameters


def check_keys(name: str, part: Any, known: Collection[str], needed: Collection[str] = ()) -> None:
    """Refuse `part` unless it is a dict with only `known` keys, and with all that are `needed`."""
    if not isinstance(part, Mapping):
        raise PcsslError(f"{name} must be a dict of settings, not {part!r}.")
    if unknown := [key for key in part if key not in known]:
        hint = hint_for_key(unknown[0], set(known) - {"type", "_scope_", "_delete_"})
        raise PcsslError(f"{name} has no setting {unknown[0]!r}. {hint}")
    if missing := [key for key in needed if key not in part]:
        raise PcsslError(f"{name} needs the setting {missing[0]!r}. Add it to the config.")


def check_kind(name: str, value: Any, annotation: Any) -> None:
    """Refuse a value that does not fit the annotation."""
    if not fits(value, annotation):
        raise PcsslError(f"{name} must be {_describe(annotation)}, not {value!r}.")


def check_kinds(
    cls: Any, config: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter]
) -> None:
    """Refuse the values that do not fit the annotations of the class's `parameters`."""
    is_ours = cls.__module__.startswith("pcssl.")
    for name in filter(parameters.__contains__, config):
        annotation, default = parameters[name].annotation, parameters[name].default
        if not is_ours:  # other code is annotated loosely, as in `end: int` or `x: int = None`
            annotation = {int: float, bool: bool | int}.get(annotation, annotation)
        if is_ours or config[name] is not default:
            check_kind(f"{cls.__name__}'s {name}", config[name], annotation)


def fits(value: Any, annotation: Any) -> bool:
    """Whether the value is of that type. Any value fits a type that a config cannot spell."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (UnionType, Union):
        return any(fits(value, option) for option in arguments)
    if origin not in _KINDS:
        return True
    if not isinstance(value, _KINDS[origin][0]) or (isinstance(value, bool) and origin is not bool):
        return False
    if not arguments:
        return True
    if isinstance(value, Mapping):
        return all(fits(value[key], arguments[-1]) for key in value if key != "_delete_")
    if origin is tuple and ... not in arguments:
        return len(value) == len(arguments) and all(map(fits, value, arguments))
    return all(fits(item, arguments[0]) for item in value)


def _describe(annotation: Any, plural: bool = False) -> str:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (UnionType, Union):
        return " or ".join(dict.fromkeys(_describe(option, plural) for option in arguments))
    name = _KINDS[origin][2 if plural else 1] if origin in _KINDS else "values"
    if origin is tuple and arguments and ... not in arguments:
        return f"{name} ({', '.join(map(_describe, arguments))})"
    item = arguments[-1 if origin in (Mapping, dict) else 0] if arguments else Any
    return name if item is Any else f"{name} of {_describe(item, plural=True)}"
