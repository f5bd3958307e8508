"""A bandit with a new pair of arms each time. The arm that is named after an animal pays."""

from typing import Any

from envs.base import StepResult, TextEnv, reply, verdict, wanted_split

_ANIMALS = """tiger horse rabbit eagle shark wolf mouse goat lion sheep whale snake monkey duck frog
deer bear camel otter parrot zebra donkey turtle squirrel dolphin owl fox pig penguin lizard cow
spider elephant chicken salmon dog cat giraffe swan beaver"""
_THINGS = """spoon table lamp hammer pillow ladder bottle clock chair pencil window bucket mirror
candle basket carpet wallet guitar kettle jacket shovel towel helmet button fork door brick rope
umbrella plate sofa needle blanket wheel cup box knife drum shelf hat"""
_HELD_OUT_ONE_IN = 5


class AnimalsEnv(TextEnv):
    """A bandit whose prompt never gives the rule. Evaluation uses words unseen in training."""

    def __init__(self, prompt: str = "bandit_answer_only") -> None:
        super().__init__(prompt)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        held_out = wanted_split(options) == "eval"
        self._animal, thing = (self._draw(words.split(), held_out) for words in (_ANIMALS, _THINGS))
        self._shown = [self._animal, thing][:: self.np_random.choice([1, -1])]
        name = " or ".join(self._shown)
        return f"Pull one arm: {name}.", {"problem_id": name, "state_key": name, "success": False}

    def step(self, action: str) -> StepResult:
        arm = action.strip().casefold()
        return verdict(arm == self._animal, valid=arm in self._shown)

    def legal_actions(self) -> list[str]:
        return list(self._shown)

    def optimal_action(self) -> str:
        return self._animal

    def teacher(self) -> str:
        """A reply with a random arm, which teaches the format and not the rule."""
        return reply("Either arm may be the better one.", self._shown[self.np_random.integers(2)])

    def _draw(self, words: list[str], held_out: bool) -> str:
        own = [word for n, word in enumerate(words) if (n % _HELD_OUT_ONE_IN == 0) == held_out]
        return own[self.np_random.integers(len(own))]
