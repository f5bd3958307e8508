"""Environment variables, which are the only way to give Ray, torch and vLLM some settings."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"

LIBRARY_DEFAULTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_ERROR_REPORTING": "false",
    "TOKENIZERS_PARALLELISM": "false",
    "THP_MEM_ALLOC_ENABLE": "1",  # Huge pages for tensors: far fewer page faults.
}
# These variables set how long an idle OpenMP thread spins before it sleeps.
WAITING_VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


def set_library_defaults() -> None:
    """Gives unset variables our defaults. Call it before importing the libraries that read them."""
    for name, value in LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)
    if not any(name in os.environ for name in WAITING_VARIABLES):
        os.environ["KMP_BLOCKTIME"] = "0"  # For LLVM's runtime. `SpinGuard` looks after GNU's.


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables within the block, for the processes that start there."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
