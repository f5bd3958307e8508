"""Groups from a local environment."""

from agent_trainer.rollout.agents import AgentFactory
from agent_trainer.rollout.episode import EpisodeRunner, together
from agent_trainer.seeds import derive_seed
from agent_trainer.sources.problems import Problems
from agent_trainer.trajectory import Group


class EnvironmentSource:
    """Group `index` depends only on the seed, the `stream`, the index and the agent."""

    def __init__(
        self,
        runner: EpisodeRunner,
        problems: Problems,
        agent: AgentFactory,
        group_size: int,
        seed: int,
        stream: str = "rl",
    ) -> None:
        self._runner, self._problems, self._agent = runner, problems, agent
        self._group_size, self._seed, self._stream = group_size, seed, stream

    async def group(self, index: int) -> Group:
        problem = self._problems.training(index, self._stream)
        episodes = await together(
            self._runner.play(
                f"{index}-{n}",
                problem,
                self._agent,
                derive_seed(self._seed, self._stream, index, n),
            )
            for n in range(self._group_size)
        )
        return Group(str(index), self._runner.host.name, tuple(episodes))
