"""What is printed at the end of training, of an evaluation and of a check."""

import math
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent_trainer.console import rate, say
from agent_trainer.schema import Config
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.trajectory import Episode
from analysis.map_table import format_table, summarise
from analysis.reader import step_files

_MAX_TABLE_ROWS = 6


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def training_summary(config: Config, folder: RunFolder) -> None:
    rows = folder.read_metrics()
    if evaluated := [row for row in rows if "eval/success" in row]:
        first, last = evaluated[0], evaluated[-1]
        start = "warm start" if config.warm_start.steps else "before RL"
        results = {f"step {first['step']}" if first["step"] else start: first}
        if last is not first:
            results[f"final (step {last['step']})"] = last
        _success_table(results, "held-out problems")
    _map_table(folder.path / ("eval" if evaluated else "traj"))
    say(f"\nThe run is in {shown(folder.path)}.")
    if step := rows[-1]["step"] if rows else 0:
        python = shlex.quote(shown(Path(sys.executable)))
        command = f"{python} -m analysis" if sys.argv[0].endswith("main.py") else "agent-analysis"
        say("Next, read some episodes:")
        say(
            f"  {command} map {shlex.quote(shown(folder.path))} --episode_detail {step} --max_eps 2"
        )


def _success_table(results: Mapping[str, Mapping[str, Any]], problems: str) -> None:
    def method(row: Mapping[str, Any]) -> str:
        temperature = row["eval/temperature"]
        decoding = {None: "", 0: ", greedy"}.get(temperature, f", temperature {temperature}")
        return f"{row['eval/episodes']} episodes on {row['eval/problems']} {problems}{decoding}"

    last = list(results.values())[-1]
    say(f"\nSuccess in {method(last)} [95% interval]")
    say(f"  {'chance (random agent)':<22} {rate(last, 'eval/random_success')}")
    for name, row in results.items():
        score = "" if row["eval/score"] is None else f"  mean score {row['eval/score']:+.2f}"
        note = "" if method(row) == method(last) else f"  (but in {method(row)})"
        say(f"  {name:<22} {rate(row, 'eval/success')}{score}{note}")


def evaluation_summary(config: Config, folder: RunFolder, metrics: Mapping[str, Any]) -> None:
    _success_table({config.eval.agent: metrics}, "problems")
    _map_table(folder.path / "eval")
    say(f"\nThe episodes are in {shown(folder.path / 'eval' / '0.jsonl')}")


def check_summary(
    config: Config, folder: Path, episode: Episode, memory: Mapping[str, float], for_eval: float
) -> None:
    rollout, algo, warm = config.rollout, config.algo, config.warm_start
    episodes = rollout.groups_per_step * rollout.episodes_per_group
    minibatches = math.ceil(episodes / (algo.minibatch_episodes or episodes))
    say(f"Run folder: {shown(folder)}")
    say(f"Warm start: {warm.steps} steps of {warm.episodes_per_step} episodes")
    say(
        f"RL: {config.run.steps} steps of {rollout.groups_per_step} groups x "
        f"{rollout.episodes_per_group} = {episodes} episodes, "
        f"at most {episodes * rollout.max_turns} turns"
    )
    say(
        f"Update, before filtering: {minibatches} mini-batch(es) of up to "
        f"{math.ceil(episodes / minibatches)} episodes x {algo.epochs} epoch(s) = "
        f"{minibatches * algo.epochs} optimizer step(s), "
        f"in micro-batches of up to {config.learner.micro_batch_tokens} tokens"
    )
    parts = ", ".join(f"{name} {size / 1e9:.1f}" for name, size in memory.items())
    say(f"Memory for training, on each device: about {sum(memory.values()) / 1e9:.1f} GB ({parts})")
    say(f"Memory for mode=eval, on each device: about {for_eval / 1e9:.1f} GB")
    room = rollout.max_context_tokens - rollout.max_reply_tokens
    for number, turn in enumerate(episode.turns[:2], 1):
        note = "; the reply in it is an example" if number == 2 else ""
        say(f"\n--- prompt {number}: {len(turn.prompt_ids)} of at most {room} tokens{note} ---")
        say(turn.prompt)
    if len(episode.turns) < 2:
        say("\nThe episode ended after one turn, so there is no second prompt.")
    say("\nThe config is valid. Nothing was trained.")


def _map_table(turns: Path) -> None:
    """Only for tasks in which the agent wrote maps."""
    files = list(step_files(turns).items()) if any(turns.glob("*.jsonl")) else []
    stride = math.ceil(len(files) / _MAX_TABLE_ROWS) or 1
    summaries = [summarise(step, path) for step, path in dict(files[::stride] + files[-1:]).items()]
    if any(summary["map_pct"] for summary in summaries):
        say(f"\nMAP quality in {shown(turns)}\n{format_table(summaries)}")
