"""Recurrent and convolution layers along a prefix tree.

Each unbranched run of the tree goes through the layer once, from its parent's final state.
"""

import importlib.util
from collections.abc import Callable, Collection, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from agent_trainer.model.tree import Ints, Tree

# One layer's recurrent state, with rows on the first axis. It is empty before the first token.
State = dict[str, Tensor]
Step = Callable[[Tensor, State], tuple[Tensor, State]]  # Inputs and state to outputs and state.

# With `fla` installed, a lone token goes to its decoding kernel, which has no backward pass.
_LONE_TOKENS_HAVE_NO_GRADIENT = importlib.util.find_spec("fla") is not None


class CarriedState:
    """Stands in for transformers' cache in one layer. Unlike that, it keeps gradients."""

    def __init__(self, layer: int, state: State) -> None:
        self.state, self._continues = dict(state), bool(state)
        # With `record_past`, a layer never writes into the convolution's state in place.
        own = SimpleNamespace(record_past=True, recurrent_states={0: state.get("recurrent")})
        self.layers = {layer: own}

    def has_previous_state(self, *_: Any, **__: Any) -> bool:
        return self._continues

    def update_conv_state(
        self, inputs_BDN: Tensor, *_: Any, conv_kernel_size: int, **__: Any
    ) -> Tensor:
        """Returns the inputs, preceded by the earlier ones that the convolution still reaches."""
        if "conv" in self.state:
            inputs_BDN = torch.cat([self.state["conv"].to(inputs_BDN.dtype), inputs_BDN], -1)
        else:
            inputs_BDN = functional.pad(inputs_BDN, (conv_kernel_size, 0))
        self.state["conv"] = inputs_BDN[..., -conv_kernel_size:].clone()
        return inputs_BDN

    def update_recurrent_state(self, state: Tensor, *_: Any, **__: Any) -> Tensor:
        self.state["recurrent"] = state
        return state


class TreeRecurrence:
    """Splits `queries` into unbranched runs. A run also ends at each of the nodes in `stops`."""

    def __init__(self, tree: Tree, queries: Ints, stops: Collection[int] = ()) -> None:
        parents = tree.parents()[queries]
        follows = parents[1:] == queries[:-1]
        forks = np.isin(queries[:-1], [*parents[1:][~follows], *stops])
        starts = np.flatnonzero(np.append(True, ~follows | forks))
        self._lengths = np.diff(starts, append=len(queries)).tolist()
        self._parents: list[int] = parents[starts].tolist()
        self._last_nodes: list[int] = queries[starts + self._lengths - 1].tolist()

    def run(
        self, step: Step, hidden_BND: Tensor, known: Callable[[int], State] = lambda _: {}
    ) -> tuple[Tensor, Mapping[int, State]]:
        """Returns the outputs, and the state after each run by its last node.

        `known` gives the state after a node that is not among the queries, or after -1.
        """
        outputs, states = [], dict[int, State]()
        begun: dict[int, tuple[Tensor, State]] = {}
        runs = hidden_BND.split(self._lengths, 1)
        for inputs, parent, last in zip(runs, self._parents, self._last_nodes, strict=True):
            state, length = states[parent] if parent in states else known(parent), inputs.shape[1]
            begun[last] = inputs, state
            if length == 1 and parent in begun and _LONE_TOKENS_HAVE_NO_GRADIENT:
                earlier, state = begun[parent]
                inputs = torch.cat([earlier, inputs], 1)
            output, states[last] = step(inputs, state)
            outputs.append(output[:, -length:])
        return torch.cat(outputs, 1), states
