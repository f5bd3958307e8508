"""Guesses how replies go on, so that one forward pass can check several tokens of each.

An agent copies most of a reply from its last one, and a group's episodes resemble each other. So
the guess is what followed the longest earlier match of the text so far. Tokens are held as
characters here, because Python searches strings quickly. Nothing is timed, so a run repeats.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from agent_trainer.model.architecture import kv_values_per_token

MAX_PASS_TOKENS = 512  # Drafts fill a pass no further, since each token has a row of logits.
_OWN_TOKENS = 4096  # The number of a prompt's last tokens that are searched.
_MEMORY_TOKENS = 8192  # The number of tokens kept from replies that have ended.
_LONGEST_MATCH = 64
_SURE_MATCH = 8  # Longer matches are no likelier to go on.
_LEAST_CHANCE = 0.2  # Below this, even a token that is nearly free is not worth its bookkeeping.
_PATIENCE = 4  # After this many passes without a draft, only one pass in this many looks for one.


class Guess(NamedTuple):
    text: str  # What may come next.
    matched: int  # The length of the earlier match that the guess continues.


@dataclass(frozen=True)
class PassCost:
    """What a forward pass takes, in units of what one more token in it takes."""

    fixed: float  # Reading the weights, and the host's work.
    per_key: float  # Reading one earlier token's keys and values, for one row.
    guess: float = 0.0  # Finding one row's draft, which matters with a tiny model.

    @classmethod
    def of(cls, model: Any) -> "PassCost":
        # In multiplications by a weight. The CPU's figures are measured, and the GPU's estimated.
        reading, layer_overhead, token_overhead, value_reading, guessing = (
            (20, 2e7, 1e5, 25, 1e6) if model.device.type == "cpu" else (150, 2e11, 1e5, 270, 5e9)
        )
        layers = model.config.get_text_config().num_hidden_layers
        token = model.num_parameters() + layers * token_overhead
        return cls(
            fixed=reading + layers * layer_overhead / token,
            per_key=value_reading * kv_values_per_token(model.config) / token,
            guess=guessing / token,
        )


def as_text(ids: Sequence[int]) -> str:
    return "".join(map(chr, ids[-_OWN_TOKENS:]))


class Drafter:
    """Proposes drafts. It learns how often guesses hold, even from those that no pass checked."""

    def __init__(self, max_tokens: int, cost: PassCost) -> None:
        self._max_tokens, self._cost = max_tokens, cost
        self._memory = ""
        self._idle_passes = 0
        # Hits and tries, by match length and by token. Those by length start from a prior.
        self._by_length = [[2 * n / (n + 3), 2.0] for n in range(_SURE_MATCH + 1)]
        self._by_token = defaultdict[tuple[str, bool], list[float]](lambda: [0, 0])

    def wake(self) -> None:
        """Resumes looking for drafts, because new prompts may have more to copy."""
        self._idle_passes = 0

    def guesses(self, texts: Sequence[str], keys: int) -> list[Guess] | None:
        """A guess for each row, or None while drafts do not pay.

        `keys` is the longest row's length.
        """
        rows, cost = len(texts), self._cost
        usual_saving = (cost.fixed + rows * keys * cost.per_key) / 3
        is_resting = self._idle_passes > _PATIENCE and self._idle_passes % _PATIENCE
        is_crowded = rows >= MAX_PASS_TOKENS or rows * cost.guess > usual_saving
        if not self._max_tokens or is_resting or is_crowded:
            self._idle_passes += 1
            return None
        return [self._guess(text) for text in texts]

    def lengths(self, guesses: Sequence[Guess], room: Sequence[int], keys: int) -> list[int]:
        """How many tokens of each guess to check, so that the pass keeps the most for its cost.

        `room` is the most that each row can use.
        """
        rows, reading = len(guesses), len(guesses) * keys * self._cost.per_key
        kept, cost, tokens = float(rows), self._cost.fixed + reading + rows, rows
        lengths, chances = [0] * rows, dict.fromkeys(range(rows), 1.0)
        for depth in range(self._max_tokens):
            deeper = {}
            for row, chance in chances.items():
                text, matched = guesses[row]
                if depth < len(text) and depth < room[row]:
                    chance *= self._chance(text[depth], matched + depth)
                    if chance > max(kept / cost, _LEAST_CHANCE):
                        deeper[row] = chance
            # Attention pads every row to the longest draft, and a query costs a quarter of a read.
            gain, price = sum(deeper.values()), len(deeper) + reading / 4
            if gain <= price * kept / cost or tokens + len(deeper) > MAX_PASS_TOKENS:
                break
            kept, cost, tokens, chances = kept + gain, cost + price, tokens + len(deeper), deeper
            for row in deeper:
                lengths[row] = depth + 1
        self._idle_passes = 0 if tokens > rows else self._idle_passes + 1
        return lengths

    def learn(self, guess: Guess, sampled: str) -> None:
        for matched, (guessed, token) in enumerate(
            zip(guess.text, sampled, strict=False), guess[1]
        ):
            for tally in self._tallies(guessed, matched):
                if guessed == token:
                    tally[0] += 1
                tally[1] += 1

    def remember(self, text: str, reply_tokens: int) -> None:
        """Keeps an ended reply as a source of guesses, with the end of its prompt to match on."""
        if self._max_tokens:
            self._memory = (self._memory + text[-reply_tokens - _LONGEST_MATCH :])[-_MEMORY_TOKENS:]

    def _guess(self, text: str) -> Guess:
        source, (matched, place) = text, _longest_match(text, text, 1)
        if (found := _longest_match(text, self._memory, matched + 1))[0]:
            source, (matched, place) = self._memory, found
        return Guess(source[place : place + self._max_tokens] if matched else "", matched)

    def _chance(self, token: str, matched: int) -> float:
        """The chance that a guessed token is right. A rare one is judged by match length alone."""
        (hits, tries), (own_hits, own_tries) = self._tallies(token, matched)
        return (own_hits + 2 * hits / tries) / (own_tries + 2)

    def _tallies(self, token: str, matched: int) -> tuple[list[float], list[float]]:
        is_sure = matched >= _SURE_MATCH
        return self._by_length[_SURE_MATCH if is_sure else matched], self._by_token[token, is_sure]


def _longest_match(text: str, source: str, least: int) -> tuple[int, int]:
    """Finds the longest suffix of `text` that occurs in `source`, of at least `least` tokens.

    Returns its length, or 0 if there is none, and the index just after its last occurrence.
    """
    matched, place, most = 0, len(source), min(_LONGEST_MATCH, len(text))
    while least <= most and (start := source.rfind(text[-least:], 0, place - 1)) >= 0:
        matched, place = least, start + least
        while matched < min(most, place) and source[place - matched - 1] == text[-matched - 1]:
            matched += 1
        least = matched + 1
    return matched, place
