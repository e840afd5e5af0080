"""Write docs/api from the docstrings: `make docs`."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from pcssl.settings import settings_of

FOLDER = Path(__file__).with_name("api")
PACKAGES = (
    "apis",
    "io",
    "structures",
    "ops",
    "datasets",
    "datasets.transforms",
    "models",
    "models.backbones",
    "models.adapters",
    "models.heads",
    "models.losses",
    "models.tasks",
    "models.teachers",
    "evaluation",
    "checkpoint",
)
_NOTE = "<!-- Made from the docstrings by `make docs`. -->"


def as_markdown(docstring: str | None) -> str:
    """Each entry under `Args:`, `Returns:` or `Raises:` becomes an item of a list."""
    text = inspect.cleandoc(docstring or "")
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"(?m)^ {4}([\w, ]+): ", r"- `\1`: ", text)
    text = re.sub(r"(?m)^Args:\n", "", text)
    return re.sub(r"(?m)^(Returns|Raises):\n {0,4}", r"\1:\n", text)


def call(name: str, target: Any) -> str:
    given = [each for each in settings_of(target).values() if each.name != "self"]
    shown = [str(each.replace(annotation=each.empty)) for each in given]
    if (kinds := [each.kind for each in given]).count(inspect.Parameter.KEYWORD_ONLY):
        shown.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return f"{name}({', '.join(shown)})"


def entry(name: str, target: Any) -> Iterator[str]:
    yield f"## {name}"
    if inspect.isfunction(target) or _has_own_constructor(target):
        yield f"`{call(name, target)}`"
    # A dataclass or a named tuple without a docstring is given its signature.
    if not (target.__doc__ or "").startswith(f"{name}("):
        yield as_markdown(target.__doc__)
    for key, member in vars(target).items() if inspect.isclass(target) else ():
        is_value = isinstance(member, property | cached_property)
        if (is_value or inspect.isfunction(getattr(member, "__func__", member))) and (
            member.__doc__ and not key.startswith("_")
        ):
            title = key if is_value else call(key, getattr(target, key))
            yield f"**`.{title}`** {as_markdown(member.__doc__)}"


def _has_own_constructor(cls: Any) -> bool:
    own = [each for each in cls.__mro__ if each.__module__.startswith("pcssl")]
    return any({"__init__", "__new__"} & vars(each).keys() for each in own)


def pages() -> dict[str, str]:
    found, index = {}, []
    for package in PACKAGES:
        module = import_module(f"pcssl.{package}")
        parts = [_NOTE, f"# {module.__name__}", as_markdown(module.__doc__)]
        for name in sorted(module.__all__, key=str.lower):
            target = inspect.unwrap(getattr(module, name))
            if inspect.isfunction(target) or inspect.isclass(target):
                parts += entry(name, target)
        found[f"{package}.md"] = "\n\n".join(filter(None, parts)) + "\n"
        index.append(f"| [`{module.__name__}`]({package}.md) | {parts[2].splitlines()[0]} |\n")
    head = f"{_NOTE}\n\n# API reference\n\nA class's arguments are also its keys in a config.\n\n"
    return found | {"README.md": f"{head}| Package | Holds |\n|---|---|\n{''.join(index)}"}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
