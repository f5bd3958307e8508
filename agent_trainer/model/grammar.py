"""Which tokens a grammar allows. The sampler and the learner both ask here, so they agree.

A mask has one bit for each token, the lowest bit of each byte first.
"""

import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from agent_trainer.errors import UserError
from agent_trainer.trajectory import Grammar, Ids


class Matcher:
    """A grammar's state after the tokens of one reply."""

    def __init__(self, grammar: Grammar, written: Ids = ()) -> None:
        self._state = _compiled(grammar).deep_copy()
        self._state.consume_tokens(list(written))

    def mask(self) -> bytes:
        """The tokens that may come next. Once the grammar is complete, only stop tokens may."""
        return self._state.compute_bitmask()

    def allowed_ids(self) -> list[int]:
        bits = np.unpackbits(np.frombuffer(self.mask(), np.uint8), bitorder="little")
        return np.flatnonzero(bits).tolist()

    @property
    def is_complete(self) -> bool:
        return self._state.is_accepting()

    def consume(self, token: int) -> None:
        self._state.consume_token(token)


def grammar_error(grammar: Grammar) -> str:
    """Why the grammar does not compile, or an empty text if it does."""
    return _compiled(grammar).get_error()


def masks_along(grammar: Grammar, reply_ids: Ids) -> list[bytes]:
    """The mask that each token of a reply was drawn under."""
    matcher, masks = Matcher(grammar), []
    for token in reply_ids:
        masks.append(matcher.mask())
        matcher.consume(token)
    return masks


@lru_cache(maxsize=256)
def _compiled(grammar: Grammar) -> Any:
    tokenizer = _tokenizer(grammar.tokenizer, grammar.stop_ids)
    return _llguidance().LLMatcher(tokenizer, grammar.text, log_level=0)


@lru_cache(maxsize=4)
def _tokenizer(compressed: bytes, stop_ids: Ids) -> Any:
    text = zlib.decompress(compressed).decode()
    return _llguidance().LLTokenizer(text, eos_token=list(stop_ids))


def _llguidance() -> Any:
    try:
        import llguidance
    except ModuleNotFoundError as error:
        raise UserError(
            "structured output and a forced tool choice need llguidance: "
            "run pip install 'agent-trainer[structured]'"
        ) from error
    return llguidance
