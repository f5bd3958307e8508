"""Seeds are derived from the names of random choices, so checkpoints need no generator state."""

import hashlib


def derive_seed(*names: int | str) -> int:
    """A 63-bit seed that depends only on `names`, as in `derive_seed(task.seed, "rl", index)`."""
    # numpy's numbers and strings print otherwise than Python's.
    names = tuple(name.item() if hasattr(name, "item") else name for name in names)
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=8).digest()) >> 1
