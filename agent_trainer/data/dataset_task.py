"""`env=dataset`: rows, with the user's rewards and tools or their own rollout."""

import json
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agent_trainer import console
from agent_trainer.chat.messages import read_messages, without_tool_roles
from agent_trainer.concurrency import together
from agent_trainer.config.python_call import as_rows
from agent_trainer.config.schema import DatasetConfig, EnvConfig
from agent_trainer.data.held_out import (
    RowProblems,
    count_among,
    hold_out,
    in_hash_order,
    problem_keys,
)
from agent_trainer.data.hooks import RewardFactory, Taskset
from agent_trainer.data.prompt_template import PromptTemplate
from agent_trainer.data.rows import Row, read_dataset
from agent_trainer.data.task import Seat, Task
from agent_trainer.errors import UserError
from agent_trainer.hosting.call import is_async
from agent_trainer.plain import plain
from agent_trainer.rollout.adapters.env_loading import env_builder
from agent_trainer.rollout.outcome import Rollout
from agent_trainer.rollout.problem import Opening, Problem
from agent_trainer.rollout.rewards import Scorer, TrainerState
from agent_trainer.rollout.runner import Edit, Runner
from agent_trainer.rollout.tool_rollout import ToolRollout, as_messages
from agent_trainer.rollout.toolbox import Toolbox
from agent_trainer.trajectory import Episode
from agent_trainer.user_code.copies import own_copy
from agent_trainer.user_code.faults import describe, stopping_on_fault
from agent_trainer.user_code.fingerprint import given
from agent_trainer.user_code.given import Given, is_given
from agent_trainer.user_code.loading import load, load_function

_MAX_TOKENIZER_ROWS = 2048
_MCP_SERVER = "agent_trainer:McpServer"

_log = logging.getLogger(__name__)


class DatasetTask(Task):
    problems: RowProblems

    async def opening(self, problem: Problem) -> Opening:
        row = own_copy(self._with_prompt(problem.options["problem"]))
        if self._users_rollout:
            first = as_messages(row.get("prompt") or json.dumps(plain(row), ensure_ascii=False))
        else:
            first = await self._tools.first_messages(row)
        messages = read_messages(first)
        system = [text for role, text in messages if role == "system"]
        rest = [text for role, text in messages if role != "system"]
        return Opening(problem.id, "\n\n".join(system), "\n\n".join(rest))

    async def _open(self) -> None:
        dataset = self.settings.env_args.dataset or _of_taskset(self.settings.env_args)
        self._dataset, hosting = dataset, self._stage.hosting
        enter = self._stage.stack.enter_async_context
        listed = [_load_hook(name, "env.rewards", RewardFactory) for name in dataset.rewards]
        made = [place for place, one in enumerate(listed) if isinstance(one, RewardFactory)]
        rewards = [one.open(self) if place in made else one for place, one in enumerate(listed)]
        tools = [_load_hook(name, "env.tools", Toolbox) for name in dataset.tools]
        tools += [load(_MCP_SERVER, "env.mcp_servers")(one) for one in dataset.mcp_servers]
        factory = dataset.environment_factory and load_function(
            dataset.environment_factory, "env.environment_factory"
        )
        self._users_rollout = _load_rollout(dataset.rollout)
        self._tools = await enter(ToolRollout.open(tools, factory or None, hosting))
        environment = self._tools.environment
        rewarding = environment.name if environment and environment.has_reward else None
        if not (rewards or rewarding or self._users_rollout):
            raise UserError(
                "nothing scores the replies: name a function as env.rewards=[mine.py:exact], "
                "or pass rewards=[exact] from Python"
            )
        self._scorer = await enter(
            Scorer.open(rewards, dataset, rewarding, hosting, from_factories=made)
        )
        self._tools.hands_over_environment = bool(environment) and self._scorer.wants_environments
        self._template = PromptTemplate(dataset.prompt) if dataset.prompt else None
        training, held_out = self._read(dataset, needs_prompt=not (factory or self._users_rollout))
        self.problems = RowProblems(training, held_out, self.seed, self.config.mode == "collect")
        if self.config.mode == "check" and self._is_only_evaluated:
            self.problems._lend_held_out()
        for rows in filter(None, (training, held_out)):
            columns = [
                *(name for name in rows[0] if name != "prompt"),
                *(["environments"] if environment else []),
            ]
            self._scorer.check_arguments(columns, lacks_tokens=self.config.sampler.backend == "api")
        self._introduce(len(training), len(held_out))

    def _read(self, dataset: DatasetConfig, needs_prompt: bool) -> tuple[list[Row], list[Row]]:
        """The training rows and the held-out ones."""
        read, rows = partial(read_dataset, needs_prompt=needs_prompt, template=self._template), []
        if dataset.data:
            rows = read(dataset.data, "env.data", dataset.subset, dataset.split)
        if test_set := dataset.eval_data or (dataset.eval_split and dataset.data):
            if dataset.eval_split and _is_local(test_set):
                raise UserError(
                    "env.eval_split is for hub datasets: remove it, and give a local test set as "
                    "env.eval_data"
                )
            subset = None if _is_local(test_set) else dataset.subset
            split = dataset.eval_split or ("train" if dataset.data else dataset.split)
            test = read(test_set, "env.eval_data", subset, split)
            training, held_out = rows, in_hash_order(test)
        else:
            takes_all = self.config.mode == "collect" and not self.config.run.eval_every
            training, held_out = hold_out(rows, 0 if takes_all else dataset.eval_share)
        config = self.config
        if not held_out and (config.mode == "eval" or (config.trains and config.run.eval_every)):
            raise UserError(
                "no row is held out to evaluate on: raise env.eval_share above 0, give "
                "env.eval_data, or train with run.eval_every=0"
            )
        if not training and config.mode != "eval" and not self._is_only_evaluated:
            raise UserError(
                "every row is held out, so none is left to train on: lower env.eval_share"
            )
        if shared := count_among(held_out, problem_keys(training)):
            _log.warning(
                "%d of the %d rows that %s is evaluated on are also among its training rows",
                *(shared, len(held_out), self.name),
            )
        return training, held_out

    def _with_prompt(self, row: Row) -> Row:
        return row | {"prompt": self._template.fill(row["prompt"])} if self._template else row

    def _introduce(self, training: int, held_out: int) -> None:
        of = f" of {self.name}" if self.prefix else ""
        line = f"Rows{of}: {training:,} for training, {held_out:,} held out."
        console.say(" ".join(filter(None, [line, self._scorer.success_rule])))

    async def _play(
        self, problem: Problem, seats: list[Seat], runner: Runner, edit: Edit | None
    ) -> list[Episode]:
        row = self._with_prompt(problem.options["problem"])
        rollout = self._users_rollout or self._tools
        if self._users_rollout:
            runner = replace(runner, seconds=self._stage.hosting.timeout_seconds)
        episodes = await together(
            runner.play(seat.episode, rollout, own_copy(row), seat.policy, edit) for seat in seats
        )
        state = TrainerState(self._stage.model.version, self.config.run.steps)
        return await self._scorer.score(row, episodes, state)

    @property
    def _opens_alike(self) -> bool:
        return not self._users_rollout  # A user's rollout may word each prompt as it likes.

    async def _texts(self) -> list[str]:
        texts = []
        for row in map(self._with_prompt, self.problems._training[:_MAX_TOKENIZER_ROWS]):
            messages = read_messages(as_messages(row.get("prompt") or ""))
            texts += [text for _, text in without_tool_roles(messages, self._tools.schemas)]
            texts += [
                cell for name, cell in row.items() if isinstance(cell, str) and name != "prompt"
            ]
        return texts

    def _input_digests(self) -> dict[str, str]:
        on_hub = any(
            data and not _is_local(data) for data in (self._dataset.data, self._dataset.eval_data)
        )
        return (
            {f"the hub dataset of {self.name}": f"{self.problems._digest:016x}"} if on_hub else {}
        )


def is_taskset(env: EnvConfig) -> bool:
    maker = load(env.made_by, "env.made_by") if env.made_by else None
    return isinstance(maker, type) and issubclass(maker, Taskset)


def _of_taskset(env: EnvConfig) -> DatasetConfig:
    """The settings of a dataset that has a taskset's rows and its rollout."""
    build = env_builder(env)
    with stopping_on_fault("taskset", load(str(env.made_by), "env.made_by")):
        taskset: Any = build()
        rows, eval_rows = taskset.rows(), taskset.eval_rows()
        keys = {"data": given(as_rows(rows), "rows")}
        if eval_rows is not None:
            keys["eval_data"] = given(as_rows(eval_rows), "rows")
    return DatasetConfig.model_validate(
        keys | {"rollout": Given.of(env.id, "0" * 16, taskset.play)}
    )


def _load_hook(name: str, key: str, kind: type) -> Any:
    """Loads a hook that is either a function or an instance of `kind`."""
    return hook if isinstance(hook := load(name, key), kind) else load_function(name, key)


def _is_local(data: str) -> bool:
    return is_given(data) or Path(data).expanduser().is_file()


def _load_rollout(name: str | None) -> Rollout | None:
    rollout = load_function(name, "env.rollout") if name else None
    if rollout and not is_async(rollout):
        raise UserError(
            f"{describe('rollout', rollout)} must await policy.chat: define it with async def"
        )
    return rollout
