"""Seeds that follow from names and numbers."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed that is a function of `parts` alone."""
    text = "\0".join(str(part) for part in parts)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1
