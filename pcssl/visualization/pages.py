"""Pages that need no other file, and in which every name stays text."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from pcssl.runtime.files import write_text

from .figures import as_png


def write_page(template: str, path: Path, **values: Any) -> None:
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    write_text(path, templates.get_template(template).render(**values))


def as_base64(figure: Figure) -> str:
    return base64.b64encode(as_png(figure)).decode()
