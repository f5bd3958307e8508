"""A grammar's masks as tensors. Shapes: M masks, B bytes in a mask, W tokens."""

import torch
from torch import Tensor
from torch.nn import functional


def as_tensor(masks: list[bytes], device: torch.device) -> Tensor:
    """Masks of one length, as a row of bytes each."""
    joined = torch.frombuffer(bytearray(b"".join(masks)), dtype=torch.uint8)
    return joined.view(len(masks), -1).to(device)


def allowed(masks_MB: Tensor, tokens: slice) -> Tensor:
    """Whether each mask allows each token of the slice, which must start at a multiple of 8.

    A model's head may have more rows than its tokenizer has tokens. Those are never allowed.
    """
    bytes_MB, width = (
        masks_MB[:, tokens.start // 8 : -(-tokens.stop // 8)],
        tokens.stop - tokens.start,
    )
    shifts = torch.arange(8, dtype=torch.uint8, device=masks_MB.device)
    bits_MW = ((bytes_MB[:, :, None] >> shifts) & 1).flatten(1)
    return functional.pad(bits_MW, (0, width - bits_MW.shape[1])).bool()
