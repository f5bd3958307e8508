"""Every random choice has a seed named after it, so a checkpoint needs no generator state."""

import hashlib


def derive_seed(*names: int | str) -> int:
    """A 63-bit seed, the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=8).digest()) >> 1
