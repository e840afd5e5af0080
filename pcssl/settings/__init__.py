"""The settings of a class, and checks of a config against them."""

from .checks import check_keys, check_kind, check_kinds, fits, settings_of
from .stock import STOCK_TYPES, hint_for_key

__all__ = [
    "STOCK_TYPES",
    "check_keys",
    "check_kind",
    "check_kinds",
    "fits",
    "hint_for_key",
    "settings_of",
]
