"""Groups from a local environment."""

from dataclasses import dataclass

from agent_trainer.concurrency import together
from agent_trainer.rollout.agents import AgentFactory
from agent_trainer.rollout.episode import EpisodeRunner
from agent_trainer.seeds import derive_seed
from agent_trainer.sources.problems import Problems
from agent_trainer.trajectory import Group


@dataclass(frozen=True)
class EnvironmentSource:
    """Group `index` depends only on the seed, the `stream`, the index and the agent."""

    runner: EpisodeRunner
    problems: Problems
    agent: AgentFactory
    group_size: int
    seed: int
    prefix: str  # Keeps the ids of a mix's tasks apart.
    stream: str = "rl"

    async def group(self, index: int) -> Group:
        problem, name = self.problems.training(index, self.stream), f"{self.prefix}{index}"
        episodes = await together(
            self.runner.play(
                f"{name}-{n}", problem, self.agent, derive_seed(self.seed, self.stream, index, n)
            )
            for n in range(self.group_size)
        )
        return Group(name, self.runner.host.name, tuple(episodes))
