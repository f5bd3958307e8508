"""From the groups that the filter kept to samples with advantages."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from agent_trainer.algo.advantage_hook import (
    Advantage,
    AdvantageBatch,
    PerToken,
    checked_advantages,
)
from agent_trainer.algo.advantages import find_advantage, unwhitened_gae
from agent_trainer.algo.loss_hook import Needs, needs_of
from agent_trainer.algo.losses import find_loss
from agent_trainer.chat.template import Chat
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.schema import AlgoConfig
from agent_trainer.errors import UserError
from agent_trainer.training.first_weights import named_model
from agent_trainer.trajectory import Episode, Group, Sample, Turn, episodes_of

Key = tuple[str, int]  # An episode's id, and the number of one of its turns.


@dataclass(frozen=True)
class Algorithm:
    """The `algo` section with its hooks, which are loaded once, when the run starts."""

    settings: AlgoConfig
    advantage: Advantage
    loss_needs: Needs
    # Resolves each model's name once, so that a teacher whose run goes on does not change.
    find_model: Callable[[str], str] = field(default_factory=lambda: cache(named_model))

    @classmethod
    def of(cls, settings: AlgoConfig) -> "Algorithm":
        needs = needs_of(find_loss(settings.surrogate))
        return cls(settings, find_advantage(settings.advantage), needs)

    @property
    def loads_reference(self) -> bool:
        """Whether the KL term or the loss is known in advance to need the reference model."""
        return bool(self.settings.kl_coef or self.loss_needs.needs_reference)


def samples_of(episode: Episode, version: int = 0, chat: Chat | None = None) -> list[Sample]:
    """A sample for each turn of an episode, except the turns that it shares with a parent.

    `version` is the learner's weight version. Tokens from unknown weights count as stale. `chat` is
    needed for turns that were sampled under a grammar.
    """
    return [
        Sample(
            episode.id,
            index,
            turn.prompt_ids,
            turn.reply_ids,
            turn.logprobs,
            stale_tokens=len(turn.reply_ids) - _fresh_tokens(turn, version),
            reference_logprobs=turn.reference_logprobs,
            grammar=chat.grammar(turn.grammar) if chat and turn.grammar else None,
        )
        for index, turn in enumerate(episode.turns)
        if index >= episode.shared_turns
    ]


def _samples_of_group(group: Group, version: int, chat: Chat | None) -> Iterator[Sample]:
    roots = group.roots()
    for episode in group.completed:
        for sample in samples_of(episode, version, chat):
            if sample.reply_ids:
                yield replace(sample, root_id=roots[episode.id]) if episode.parent_id else sample


def scaled(samples: list[Sample], scale: float) -> list[Sample]:
    if scale == 1:
        return samples
    return [replace(s, advantages=tuple(scale * value for value in s.advantages)) for s in samples]


def _fresh_tokens(turn: Turn, version: int) -> int:
    """How many of a turn's tokens this version sampled. After a restart, none counts.

    A version's number then names other weights than it did before.
    """
    return (turn.versions or ()).count(version) if turn.rewound_to is None else 0


async def score_groups(
    groups: Sequence[Group],
    algorithm: Algorithm,
    worker: WorkerHandle,
    version: int,
    seed: int,
    *,
    chat: Chat | None = None,
    logged: dict[str, float] | None = None,
) -> list[Sample]:
    """Returns the samples with their advantages, in training order: shuffled by group.

    `logged` receives the metrics that the advantage function logs.
    """
    groups = random.Random(seed).sample(groups, len(groups))
    episodes = [episode for group in groups for episode in group.completed]
    samples = [sample for group in groups for sample in _samples_of_group(group, version, chat)]
    if not samples:
        return []
    layout = _Layout(groups, samples, worker, algorithm.find_model)
    logged = {} if logged is None else logged
    batch = AdvantageBatch(
        layout.groups, algorithm.settings, layout.values, layout.logprobs, logged
    )
    advantages = layout.by_turn(await checked_advantages(algorithm.advantage, batch))
    turns = {(e.id, n): turn for e in episodes for n, turn in enumerate(e.turns)}
    samples = [
        replace(s, advantages=turns[s.key].advantages or tuple(advantages[s.key].tolist()))
        for s in samples
    ]
    if algorithm.settings.critic:
        errors, values = map(layout.by_turn, (await unwhitened_gae(batch), await batch.values()))
        samples = [
            replace(s, value_targets=tuple((errors[s.key] + values[s.key]).tolist()))
            for s in samples
        ]
    if not algorithm.loss_needs.needs_privileged:
        return samples
    if not all(turns[sample.key].privileged_ids for sample in samples):
        raise UserError(
            "this loss distils from privileged prompts, but a turn has none: have the source set "
            "privileged_ids on every turn, or choose another loss"
        )
    privileged = [replace(s, prompt_ids=turns[s.key].privileged_ids) for s in samples]
    scores = await worker.call(Worker.score, privileged, "policy")
    return [replace(s, privileged_logprobs=tuple(scores[s.key].tolist())) for s in samples]


class _Layout:
    """The groups as an advantage function sees them, with each role apart from the others."""

    def __init__(
        self,
        groups: Sequence[Group],
        samples: list[Sample],
        worker: WorkerHandle,
        find_model: Callable[[str], str],
    ) -> None:
        self._samples, self._worker, self._find_model = samples, worker, find_model
        whole = {episode.id: episode for episode in episodes_of(groups)}
        parts = [part for group in groups for part in group.by_role().items()]
        self.groups = [group for _, group in parts]
        self._keys = [
            [list(_keys_of(whole[episode.id], role)) for episode in group.episodes]
            for role, group in parts
        ]
        self._owners = {name: ids for g in groups for name, ids in g.turn_owners().items()}
        self._values: Mapping[Key, np.ndarray] | None = None

    async def values(self) -> PerToken:
        if self._values is None:
            self._values = await self._worker.call(Worker.values, self._samples)
        return self._nested(self._values)

    async def logprobs(self, model: str) -> PerToken:
        model = model if model in ("policy", "reference") else self._find_model(model)
        return self._nested(await self._worker.call(Worker.score, self._samples, model))

    def by_turn(self, nested: PerToken) -> dict[Key, np.ndarray]:
        keys = (key for group in self._keys for episode in group for key in episode)
        arrays = (array for group in nested for episode in group for array in episode)
        return dict(zip(keys, arrays, strict=True))

    def _nested(self, by_turn: Mapping[Key, np.ndarray]) -> PerToken:
        """Nests copies of the arrays by group and episode. A shared turn gets its owner's array.

        They are copies because the user's function may change them.
        """

        def of(episode: str, turn: int) -> np.ndarray:
            return np.array(by_turn.get((self._owners[episode][turn], turn), ()))

        return [[[of(*key) for key in episode] for episode in group] for group in self._keys]


def _keys_of(episode: Episode, role: str | None) -> Iterator[Key]:
    for index, turn in enumerate(episode.turns):
        if role is None or turn.role == role:
            yield episode.id, index
