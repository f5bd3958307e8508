"""A tree through a variable-length attention kernel on a GPU: torch's own, or flash-attn's.

Each unbranched run of the tree is one sequence. Its keys are its ancestors' and its own, so the
kernel's causal mask, which lines the last query up with the last key, is the tree's mask.

The ancestors' keys are gathered for each run. Attending to them apart and merging the results by
their log-sum-exp would need no copies, but torch's backward pass ignores that value's gradient.
"""

import functools
import importlib.util
import inspect
import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import varlen

from agent_trainer.errors import one_line
from agent_trainer.model.tree import Ints, Tree

_log = logging.getLogger(__name__)

# Both kernels take: query, key, value, the starts of the sequences' queries and of their keys,
# and the two greatest lengths. Then come `scale` and `window_size`, by name.
Kernel = Callable[..., Tensor]

KEYS_PER_CALL = 2**18  # Gathered keys, which in a tree of short branches far outnumber tokens.
_MAX_HEAD_WIDTH = 256


class Runs:
    """The runs of one kernel call."""

    def __init__(
        self, runs: list[tuple[int, Ints]], window: int | None, device: torch.device
    ) -> None:
        """Each run is given as its number of queries and the slots of its keys."""
        lengths = [count for count, _ in runs], [len(slots) for _, slots in runs]
        self.queries = sum(lengths[0])
        self._slots = torch.from_numpy(np.concatenate([slots for _, slots in runs])).to(device)
        starts = (np.cumsum([0, *each], dtype=np.int32) for each in lengths)
        self._starts = [torch.from_numpy(array).to(device) for array in starts]
        # A bound of one query would select a path that is meant for decoding alone.
        self._longest = [max(2, *each) for each in lengths]
        self._window = (window - 1 if window else -1, 0)

    def attend(
        self, kernel: Kernel, scale: float, query: Tensor, key: Tensor, value: Tensor
    ) -> Tensor:
        """Attends within these runs. Query, key and value are all (token, head, width)."""
        key, value = key.index_select(0, self._slots), value.index_select(0, self._slots)
        return kernel(
            query.contiguous(),
            key,
            value,
            *self._starts,
            *self._longest,
            scale=scale,
            window_size=self._window,
        )


def runs_by_call(
    tree: Tree, queries: Ints, slots: Ints | None, window: int | None, device: torch.device
) -> list[Runs]:
    continues = (np.diff(queries) == 1) & (np.diff(tree.positions[queries]) == 1)
    calls: list[list[tuple[int, Ints]]] = []
    gathered = 0
    for run in np.split(queries, np.flatnonzero(~continues) + 1):
        keys = np.flatnonzero(tree.ends[: run[-1] + 1] > run[-1])
        if window:
            keys = keys[-(len(run) + window - 1) :]
        gathered += len(keys)
        if not calls or gathered > KEYS_PER_CALL:
            calls.append([])
            gathered = len(keys)
        calls[-1].append((len(run), keys if slots is None else slots[keys]))
    return [Runs(runs, window, device) for runs in calls]


def kernel_for(query: Tensor, value: Tensor) -> Kernel | None:
    """The variable-length kernel, or None if none fits. Both need bfloat16, on Ampere or newer."""
    width = query.shape[-1]
    fits = width == value.shape[-1] and width <= _MAX_HEAD_WIDTH and width % 8 == 0
    if not (fits and query.is_cuda and query.dtype == torch.bfloat16):
        return None
    return installed_kernel() if torch.cuda.get_device_capability(query.device)[0] >= 8 else None


@functools.cache
def installed_kernel() -> Kernel:
    if importlib.util.find_spec("flash_attn"):
        try:
            from flash_attn import flash_attn_varlen_func
        except ImportError as error:  # Usually a build for another release of torch.
            _log.warning("flash-attn is unusable, so torch's kernel serves: %s", one_line(error))
        else:
            return functools.partial(_flash_attn, flash_attn_varlen_func)
    # Earlier releases of torch take grouped heads without being told.
    asks = "enable_gqa" in inspect.signature(varlen.varlen_attn).parameters
    kernel: Callable[..., Tensor] = varlen.varlen_attn  # type: ignore[assignment]
    return functools.partial(kernel, enable_gqa=True) if asks else kernel


def _flash_attn(
    function: Callable[..., Tensor], *arguments: object, scale: float, window_size: tuple[int, int]
) -> Tensor:
    return function(
        *arguments,
        softmax_scale=scale,
        causal=True,
        window_size=window_size,
        deterministic=torch.are_deterministic_algorithms_enabled(),
    )
