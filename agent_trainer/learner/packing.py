"""Samples as micro-batches: prefix trees, or padded rows for models that trees cannot serve."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from agent_trainer.learner.head import Masks
from agent_trainer.model.attention import TreeAttention
from agent_trainer.model.grammar import masks_along
from agent_trainer.model.masks import as_tensor
from agent_trainer.model.mixing import hidden_states
from agent_trainer.model.sharding import ALONE, Ranks
from agent_trainer.model.tree import Ints, Tree, build_tree, split_into_trees
from agent_trainer.trajectory import Ids, Sample


class MicroBatch:
    """The tensors of one forward pass.

    Shapes: T reply tokens, sample after sample; U distinct (context, token) pairs among them. Pairs
    that were drawn under different masks of a grammar count as distinct.

    It is not a dataclass, because FSDP2 would search every token id of a dataclass for tensors.
    """

    def __init__(
        self,
        samples: list[Sample],
        ids: Ints,
        paths: list[Ints],
        tree: Tree | None,
        device: torch.device,
    ) -> None:
        """`paths` are each sample's flat positions in `ids`. `tree` is None for rows."""

        def tensor(array: Ints) -> Tensor:
            return torch.from_numpy(array).to(device)

        self.masks: Masks | None = None
        if samples:
            starts = (len(sample.prompt_ids) - 1 for sample in samples)
            predicting = np.concatenate([p[n:] for p, n in zip(paths, starts, strict=True)])
            targets = np.concatenate([sample.reply_ids for sample in samples])
            base = targets.max() + 1
            masks, mask_of = _masks(samples)
            kinds = len(masks) + 1
            keys = (predicting * base + targets) * kinds + mask_of
            keys, pair_of = np.unique(keys, return_inverse=True)
            pairs = keys // kinds
            if masks:
                self.masks = Masks(as_tensor(masks, device), tensor(keys % kinds))
        else:  # One pair that no token uses: every layer runs, and every gradient is zero.
            base, pairs, pair_of = 1, np.zeros(1, np.int64), np.zeros(0, np.int64)
        self.samples, self.ids_BN = samples, tensor(ids)
        sources = pairs // base
        outputs, output_of = np.unique(sources, return_inverse=True)
        self.tree = None
        # The flat positions that hold a token, for rows. A tree has no padding.
        self.unpadded = tensor(np.concatenate(paths)) if samples and not tree else None
        if tree:
            self.tree = tensor(tree.positions)[None], TreeAttention(tree, device, outputs=outputs)
        self.sources_U = tensor(sources)  # The flat position that predicts the token,
        self._among_outputs_U = tensor(output_of)  # and its place among those that predict any.
        self.targets_U, self.pair_T = tensor(pairs % base), tensor(pair_of)

    def hidden_UD(self, backbone: nn.Module) -> Tensor:
        if self.tree:
            hidden = hidden_states(backbone, self.ids_BN, *self.tree)
        else:  # Padding is on the right, where causal attention never looks.
            hidden = backbone(input_ids=self.ids_BN, use_cache=False).last_hidden_state
        is_whole = hidden.shape[1] == self.ids_BN.shape[1]
        places_U = self.sources_U if is_whole else self._among_outputs_U
        return hidden.flatten(0, 1).index_select(0, places_U)

    def by_sample(self, values_T: Tensor) -> dict[tuple[str, int], np.ndarray]:
        ends = np.cumsum([len(sample.reply_ids) for sample in self.samples])
        parts = np.split(values_T.detach().cpu().numpy(), ends.astype(int))[:-1]
        return {sample.key: part for sample, part in zip(self.samples, parts, strict=True)}


def pack(
    samples: Sequence[Sample],
    budget: int,
    as_trees: bool,
    device: torch.device,
    ranks: Ranks = ALONE,
) -> Iterator[MicroBatch]:
    """This learner's micro-batches of at most `budget` computed tokens; a longer sample goes alone.

    All learners get the same number, so the last may be one with no samples.
    """
    samples = [sample for sample in samples if sample.reply_ids]
    # Nothing is predicted from a sample's last token, so it is not fed in.
    inputs = [sample.prompt_ids + sample.reply_ids[:-1] for sample in samples]
    if as_trees:
        parts = split_into_trees(inputs, budget, ranks.count)
    else:
        parts = _split_into_rows(inputs, budget)
    parts += [[]] * (-len(parts) % ranks.count)
    for indices in parts[ranks.index :: ranks.count]:
        sequences = [inputs[index] for index in indices] or [(0,)]
        if as_trees:
            tree = build_tree(sequences)
            ids, paths = tree.ids[None], tree.paths
        else:
            tree, (ids, paths) = None, _pad(sequences)
        yield MicroBatch([samples[index] for index in indices], ids, paths, tree, device)


def _masks(samples: Sequence[Sample]) -> tuple[list[bytes], Ints]:
    """The distinct masks, and each reply token's mask by its number from 1, or 0 for none."""
    numbers: dict[bytes, int] = {}
    mask_of = [
        [numbers.setdefault(mask, len(numbers) + 1) for mask in masks_along(s.grammar, s.reply_ids)]
        if s.grammar
        else [0] * len(s.reply_ids)
        for s in samples
    ]
    return list(numbers), np.concatenate(mask_of)


def _split_into_rows(sequences: Sequence[Ids], budget: int) -> list[list[int]]:
    batches: list[list[int]] = []
    for index in sorted(range(len(sequences)), key=lambda index: len(sequences[index])):
        if not batches or (len(batches[-1]) + 1) * len(sequences[index]) > budget:
            batches.append([])
        batches[-1].append(index)
    return batches


def _pad(sequences: Sequence[Ids]) -> tuple[Ints, list[Ints]]:
    width = max(map(len, sequences))
    ids = np.array([row + (0,) * (width - len(row)) for row in sequences])
    return ids, [np.arange(len(row)) + i * width for i, row in enumerate(sequences)]
