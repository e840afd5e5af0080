"""One file to one `PointCloud`, and back."""

from .formats import READABLE, TABLES, WRITABLE, read, write

__all__ = ["READABLE", "TABLES", "WRITABLE", "read", "write"]
