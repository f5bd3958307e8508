"""A whole tree in one call of flash-attn's variable-length kernel, where that is installed.

Each unbranched run of the tree is one sequence. Its keys are its ancestors' and its own, so the
kernel's causal mask, which lines the last query up with the last key, is the tree's mask.
"""

import functools
import importlib.util
import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from agent_trainer.errors import one_line
from agent_trainer.model.tree import Ints, Tree

_log = logging.getLogger(__name__)

_MAX_HEAD_WIDTH = 256
# Every run gathers its own copy of its ancestors, which would outgrow the activations in a tree
# of very short branches.
_MAX_KEYS_PER_QUERY = 64


class Runs:
    def __init__(self, tree: Tree, queries: Ints, slots: Ints | None, device: torch.device) -> None:
        continues = (np.diff(queries) == 1) & (np.diff(tree.positions[queries]) == 1)
        ends = np.append(np.flatnonzero(~continues) + 1, len(queries))
        self._tree, self._last_nodes, self._slots = tree, queries[ends - 1], slots
        self._device = device
        self._lengths = np.diff(ends, prepend=0), tree.positions[self._last_nodes] + 1
        self.compact = self._lengths[1].sum() <= _MAX_KEYS_PER_QUERY * len(queries)

    def attend(
        self, kernel: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        """All three are (token, head, width)."""
        keys, query_starts, key_starts = self._indices
        return kernel(
            query,
            key.index_select(0, keys),
            value.index_select(0, keys),
            cu_seqlens_q=query_starts,
            cu_seqlens_k=key_starts,
            max_seqlen_q=int(self._lengths[0].max()),
            max_seqlen_k=int(self._lengths[1].max()),
            softmax_scale=scale,
            causal=True,
            deterministic=torch.are_deterministic_algorithms_enabled(),
        )

    @functools.cached_property
    def _indices(self) -> list[Tensor]:
        ends = self._tree.ends
        keys = np.concatenate([np.flatnonzero(ends[: n + 1] > n) for n in self._last_nodes])
        starts = [np.cumsum([0, *lengths], dtype=np.int32) for lengths in self._lengths]
        arrays = [keys if self._slots is None else self._slots[keys], *starts]
        return [torch.from_numpy(array).to(self._device) for array in arrays]


def kernel_for(query: Tensor) -> Callable[..., Tensor] | None:
    if not query.is_cuda or query.dtype != torch.bfloat16 or query.shape[-1] > _MAX_HEAD_WIDTH:
        return None
    return _installed_kernel() if torch.cuda.get_device_capability(query.device)[0] >= 8 else None


@functools.cache
def _installed_kernel() -> Callable[..., Tensor] | None:
    if importlib.util.find_spec("flash_attn") is None:
        return None
    try:
        from flash_attn import flash_attn_varlen_func
    except ImportError as error:  # Usually a build for another release of torch.
        _log.warning("flash-attn is installed but unusable, so it is skipped: %s", one_line(error))
        return None
    return flash_attn_varlen_func
