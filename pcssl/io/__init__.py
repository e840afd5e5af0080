"""One file to one `PointCloud`, and back."""

from typing import TYPE_CHECKING

from pcssl.lazy import lazy_names

if TYPE_CHECKING:
    from .formats import READABLE, TABLES, WRITABLE, read, write
else:
    __getattr__, __dir__ = lazy_names(__name__)

__all__ = ["READABLE", "TABLES", "WRITABLE", "read", "write"]
