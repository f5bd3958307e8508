"""Plays a workload's episodes with our sampler."""

import sys
from dataclasses import replace
from pathlib import Path
from subprocess import run

import agent_trainer as at
from agent_trainer.concurrency import together
from agent_trainer.config.schema import Config
from agent_trainer.rollout.adapters.env_loading import env_builder
from agent_trainer.rollout.model_policy import ModelPolicy
from agent_trainer.rollout.reply_format import parse_action
from agent_trainer.sampler.interface import Request, Sampler
from agent_trainer.seeds import derive_seed
from agent_trainer.training.chat_setup import open_chat
from agent_trainer.trajectory import Episode, Group, Turn
from benchmarks.speed.workload import Workload

AGENT_RUN = Path.home() / ".cache" / "agent-trainer" / "pomdp_smollm2_learn"


def agent_model() -> str:
    """The model of `pomdp_smollm2_learn`. The first call trains it, and a stopped one goes on."""
    settings = ["experiment=pomdp_smollm2_learn", "run.eval_every=0", f"run.dir={AGENT_RUN}"]
    run([sys.executable, "-m", "agent_trainer", *settings], check=True, stdout=sys.stderr)
    return str(at.open_run(AGENT_RUN).model_path)


class Episodes:
    """A source of groups. Those of its first step are the warm-up."""

    def __init__(self, workload: Workload, config: Config, sampler: Sampler) -> None:
        self._workload, self._config, self._sampler = workload, config, sampler
        if workload.is_agent:
            self._chat = open_chat(config, workload.model)[1]

    async def group(self, index: int) -> Group:
        timed, group = divmod(index, self._workload.groups)
        work = self._workload if timed else self._workload.warm_up
        episodes = range(group * work.group_size, (group + 1) * work.group_size)
        played = await together(self._episode(work, episode) for episode in episodes)
        return Group(str(index), "benchmark", tuple(played))

    async def _episode(self, work: Workload, episode: int) -> Episode:
        turns = await (self._sokoban if work.is_agent else self._forced)(work, episode)
        turns[-1] = replace(turns[-1], reward_breakdown={"env": work.reward(episode)})
        return Episode(str(episode), "", tuple(turns), "max_turns")

    async def _forced(self, work: Workload, episode: int) -> list[Turn]:
        turns: list[Turn] = []
        for turn in range(work.turns):
            prompt, seed = work.prompt(episode, [t.reply_ids for t in turns]), (episode, turn)
            request = Request(prompt, work.reply_tokens, work.temperature, derive_seed(*seed), ())
            reply = await self._sampler.generate(request)
            turns.append(Turn("", "", prompt, reply.ids, reply.logprobs, reply.versions))
        return turns

    async def _sokoban(self, work: Workload, episode: int) -> list[Turn]:
        config = self._config
        assert config.env is not None
        env = env_builder(config.env)()
        policy = ModelPolicy(config.rollout, episode, self._chat, self._sampler, work.temperature)
        observation, _ = env.reset(seed=episode // work.group_size)
        system, history = {"role": "system", "content": env.get_wrapper_attr("system_prompt")}, []
        for turn in range(work.turns):
            history.append({"role": "user", "content": observation})
            history.append(await policy.chat([system, *history[2 * work.first_in_prompt(turn) :]]))
            if action := parse_action(history[-1]["content"], require_think=True):
                observation, _, solved, _, _ = env.step(action)
                if solved:
                    break
        return policy.turns
