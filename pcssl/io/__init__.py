"""One file to one `PointCloud`, and back."""

from .formats import READABLE, WRITABLE, read, write

__all__ = ["READABLE", "WRITABLE", "read", "write"]
