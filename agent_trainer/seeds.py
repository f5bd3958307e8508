"""Every random choice has a seed named after it, so a checkpoint needs no generator state."""

import hashlib


def derive_seed(*names: int | str) -> int:
    """A 63-bit seed named after a choice, as in `derive_seed(task.seed, "rl", index)`."""
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=8).digest()) >> 1
