"""The trial at start-up, which finds out whether prefix trees can serve a model.

There is no list of architectures: a small tree has to match the stock forward pass.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from agent_trainer.errors import UserError, one_line
from agent_trainer.model.attention import TreeAttention
from agent_trainer.model.loading import CausalLM, head_logits
from agent_trainer.model.mixing import hidden_states, recurrent_layers, take_over_mixing
from agent_trainer.model.sharding import whole
from agent_trainer.model.tree import build_tree

# These fork at several depths, and leave runs of one token and of several.
_SEQUENCES = [(3, 1, 4, 1, 5, 9, 2), (3, 1, 2, 7, 6, 8, 5), (3, 1, 2, 6, 5, 3, 5)]
_TRIAL_WINDOW = 3
_ATTENTION_TYPES = {"full_attention", "sliding_attention"}


@torch.no_grad()
def enable_trees(model: CausalLM, max_tokens: int) -> str | None:
    """Switch the model to our mixing of tokens. Returns None, or why it must keep to plain rows."""
    stock = model.config._attn_implementation
    if getattr(model.config, "attn_logit_softcapping", None):
        stock = "eager"  # transformers' default kernel leaves the cap out.
    model.set_attn_implementation(stock)
    _fix_long_rope(model, max_tokens)
    rows = torch.tensor(_SEQUENCES, device=model.device)
    with _InFloat32(), _short_window(model, max_tokens):
        expected = model.base_model(input_ids=rows, use_cache=False).last_hidden_state
        if not _close(head_logits(model, expected), model(input_ids=rows, use_cache=False).logits):
            raise UserError(
                f"{type(model).__name__} computes its logits in a way that the learner cannot "
                "reproduce from its output head: choose another model.path"
            )
        reason = _unknown_layers(model) or _try_tree(model, expected)
    if reason:
        model.set_attn_implementation(stock)
    return reason


def _try_tree(model: CausalLM, expected: Tensor) -> str | None:
    tree, device = build_tree(_SEQUENCES), model.device
    ids, positions = (torch.from_numpy(a)[None].to(device) for a in (tree.ids, tree.positions))
    attention = _CountedAttention(tree, device)
    try:
        take_over_mixing(model)
        hidden = hidden_states(model.base_model, ids, positions, attention)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Whatever the architecture raises is the answer.
        return f"a test of prefix trees at start-up raised {one_line(error)}"
    if len(set(attention.layers)) < len(attention.layers):
        return "a layer attends several times, and the cache holds one set of keys for each"
    if _close(torch.stack([hidden[0, path] for path in tree.paths]), expected):
        return None
    return "in a test at start-up, a prefix tree gave other results than plain rows"


class _CountedAttention(TreeAttention):
    layers: tuple[int, ...] = ()  # That of each call so far.

    def attend(self, layer: int, *args: Any, **kwargs: Any) -> Tensor:
        self.layers += (layer,)
        return super().attend(layer, *args, **kwargs)


def _fix_long_rope(model: CausalLM, max_tokens: int) -> None:
    """Makes LongRoPE keep the frequencies that it has for `max_tokens`, as vLLM does.

    transformers chooses them by the longest sequence of each pass. A token's log-prob would then
    depend on the rest of its batch.
    """
    last = torch.tensor([[max_tokens - 1]], device=model.device)
    for rotary in model.modules():
        if getattr(rotary, "rope_type", None) == "longrope":
            rotary(last.float(), last)
            rotary.rope_type = "default"  # Only the switch between frequencies reads this now.


def _unknown_layers(model: CausalLM) -> str | None:
    """Why the model's types of layer rule out trees, or None.

    Attention in chunks, or to selected keys, would look like full attention in a short trial.
    """
    recurrent = {getattr(mixer, "layer_idx", None) for _, mixer in recurrent_layers(model)}
    types = enumerate(getattr(model.config, "layer_types", None) or ())
    unknown = {kind for index, kind in types if index not in recurrent} - _ATTENTION_TYPES
    return f"it has {' and '.join(sorted(unknown))} layers" if unknown else None


@contextmanager
def _short_window(model: CausalLM, max_tokens: int) -> Iterator[None]:
    """Within the block, shrinks each sliding window under `max_tokens` so the trial reaches it."""
    windows = [
        (owner, window)
        for owner in (model.config, *model.modules())
        if 0 < (window := getattr(owner, "sliding_window", None) or 0) < max_tokens
    ]
    for owner, _ in windows:
        owner.sliding_window = _TRIAL_WINDOW
    try:
        yield
    finally:
        for owner, window in windows:
            owner.sliding_window = window


class _InFloat32(TorchFunctionMode):
    """Each operation gets its weights whole and in float32, and no copy outlasts it.

    So the trial is exact even if the weights are held in bfloat16, or sharded over the learners.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(nn.Parameter, lambda p: whole(p).float(), (args, kwargs or {}))
        return func(*args, **kwargs)


def _close(actual: Tensor, expected: Tensor) -> bool:
    return bool((actual - expected).norm() <= 1e-4 * expected.norm())
