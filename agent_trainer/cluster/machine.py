"""What a worker may take of its machine."""

import os

import psutil
import torch

from agent_trainer.limits import memory_left, usable_cores

_TORCH_THREADS = torch.get_num_threads()  # Before an inline run sets another number.


def default_threads() -> int:
    """The number of threads for torch, capped by the CPU quota unless the user has set it.

    torch's own choice follows the affinity mask, but ignores a quota.
    """
    is_chosen = any(name in os.environ for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"))
    return _TORCH_THREADS if is_chosen else min(_TORCH_THREADS, usable_cores())


def free_bytes(device: torch.device) -> float:
    if device.type == "cuda":  # What torch holds in its cache is free for torch.
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + cached
    return min(psutil.virtual_memory().available, memory_left())
