"""Multi-turn reinforcement learning for language-model agents."""

import os

__version__ = "0.1.0"

# Read by these libraries when they are first imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for tensors: far fewer page faults.
