"""What is printed at the end of training, of an evaluation and of a check."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from agent_trainer.algo.schedules import task_weight
from agent_trainer.config.schema import Config
from agent_trainer.console import Labels, lifts, rate, results_by_seat, say, shown
from agent_trainer.data.quotas import Quotas
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.trajectory import Episode
from analysis.map_table import format_table
from analysis.reader import parse_object, read_lines, step_files
from analysis.report.page import render
from analysis.summary import summarise

_MAX_TABLE_ROWS = 6


def training_summary(config: Config, folder: RunFolder, labels: Labels) -> None:
    rows, start = folder.read_metrics(), "warm start" if config.warm_start.steps else "before RL"
    for section, problems in _sections(config, "held-out problems").items():
        if evaluated := [row for row in rows if f"{section}/success" in row]:
            first, last = evaluated[0], evaluated[-1]
            results = {f"step {first['step']}" if first["step"] else start: first}
            if last is not first:
                results[f"final (step {last['step']})"] = last
            _success_table(results, section, problems, labels)
            if _fell(first, last, section):
                say("  Success fell. See docs/how-to/not-learning.md")
            elif last is not first and not _improved(first, last, section):
                say("  Neither success nor the score rose. See docs/how-to/not-learning.md")
    if met := sum(row.get("groups/also_evaluated") or 0 for row in rows):
        say(
            f"  Not all of these were held out: {met:,} training group(s) had an evaluated problem."
        )
    _map_table(folder.path / ("eval" if (folder.path / "eval").is_dir() else "traj"))
    say(f"\nThe run is in {shown(folder.path)}.")
    _write_report(config, folder)


def collection_summary(config: Config, folder: RunFolder) -> None:
    count = sum(row.get("train/episodes", 0) for row in folder.read_metrics())
    say(f"\n{count} episodes are in {shown(folder.path / 'traj')}.")
    log = folder.path / "log.jsonl"
    lines = read_lines(log) if log.exists() else ()
    outcomes = Counter(parse_object(line, place)["outcome"] for place, line in lines)
    if outcomes.keys() - {"played", "failed"}:  # The source has verdicts of its own.
        say(f"Problems: {', '.join(f'{count} {name}' for name, count in outcomes.most_common())}.")
    if (winners := folder.path / "winners.jsonl").exists():
        say(f"What was kept is in {shown(winners)}, for warm_start.data.")
    _write_report(config, folder)


def _sections(config: Config, problems: str) -> dict[str, str]:
    return {f"eval/{task}": f"{problems} of {task}" for task in config.tasks} or {"eval": problems}


def _fell(first: Mapping[str, Any], last: Mapping[str, Any], section: str) -> bool:
    """Whether the last interval of held-out success lies wholly below the first."""
    low, high = first.get(f"{section}/success_low"), last.get(f"{section}/success_high")
    return low is not None and high is not None and high < low


def _improved(first: Mapping[str, Any], last: Mapping[str, Any], section: str) -> bool:
    """Whether held-out success or the mean score rose, or every problem is solved."""
    for name in (f"{section}/success", f"{section}/score"):
        before, after = first.get(name), last.get(name)
        if before is not None and after is not None and after > before:
            return True
    return bool(last[f"{section}/success"] == 1)


def _success_table(
    results: Mapping[str, Mapping[str, Any]], section: str, problems: str, labels: Labels
) -> None:
    def method(row: Mapping[str, Any]) -> str:
        temperature = row.get("eval/temperature")
        decoding = {None: "", 0: ", greedy"}.get(temperature, f", temperature {temperature}")
        episodes, count = row[f"{section}/episodes"], row[f"{section}/problems"]
        unjudged = row.get(f"{section}/unjudged_episodes")
        left_out = f", of which {unjudged} episodes are unjudged and left out" if unjudged else ""
        return f"{episodes} episodes on {count} {problems}{decoding}{left_out}"

    last = list(results.values())[-1]
    say(f"\nSuccess in {method(last)} [95% interval]")
    if last.get(f"{section}/random_success") is not None:
        say(f"  {'chance (random agent)':<22} {rate(last, f'{section}/random_success')}")
    for name, label in labels.of_baselines(last, f"{section}/").items():
        label = label.removeprefix("the ").removeprefix("a ")
        say(f"  {label:<22} {rate(last, f'{section}/{name}_success')}")
    for name, row in results.items():
        own = {key.removeprefix(f"{section}/"): v for key, v in row.items() if v is not None}
        score = f"  mean score {rate(row, f'{section}/score', '+.2f')}" if "score" in own else ""
        passes = [f"  {key} {value:.1%}" for key, value in own.items() if key.startswith("pass@")]
        note = "" if method(row) == method(last) else f"  (but in {method(row)})"
        say(f"  {name:<22} {rate(row, f'{section}/success')}{score}{''.join(passes[-1:])}{note}")
    if gains := lifts(last, f"{section}/", labels):
        say(f"  {gains}")
    for line in results_by_seat(last, f"{section}/"):
        say(f"  {line}")


def evaluation_summary(config: Config, folder: RunFolder, labels: Labels) -> None:
    row = folder.read_metrics()[-1]
    for section, problems in _sections(config, "problems").items():
        if f"{section}/success" in row:
            _success_table({config.eval.agent: row}, section, problems, labels)
    _map_table(folder.path / "eval")
    say(f"\nThe episodes are in {shown(folder.path / 'eval' / '0.jsonl')}")
    _write_report(config, folder)


def _write_report(config: Config, folder: RunFolder) -> None:
    if config.log.report and any(folder.path.glob("*/[0-9]*.jsonl")):
        folder.staging.write(folder.report, [render(folder.path)])
        say(f"Open {shown(folder.report)} for its curves and episodes.")


def check_summary(
    config: Config,
    folder: Path,
    examples: Mapping[str, Episode],
    memory: Mapping[str, float],
    for_eval: float,
) -> None:
    say(f"Run folder: {shown(folder)}")
    _batch_sizes(config)
    parts = ", ".join(f"{name} {size / 1e9:.1f}" for name, size in memory.items())
    say(f"Memory for training, on each device: about {sum(memory.values()) / 1e9:.1f} GB ({parts})")
    who = "mode=eval and for samplers" if config.cluster.samplers else "mode=eval"
    say(f"Memory for {who}, on each device: about {for_eval / 1e9:.1f} GB")
    if config.outside:
        where = f"{config.gateway.host}:{config.gateway.port}"
        say(f"The gateway will wait on {where} for the data of {', '.join(config.outside)}")
    for name, episode in examples.items():
        rollout = config.mix.get(name.partition("/")[0], config).rollout
        of = f" of {name}" if config.tasks or len(examples) > 1 else ""
        room = rollout.max_context_tokens - rollout.max_reply_tokens
        for number, turn in enumerate(episode.turns[:2], 1):
            has_reply = number == 2 and rollout.history_turns != 0
            note = "; the reply in it is an example" if has_reply else ""
            size = f"{len(turn.prompt_ids)} of at most {room} tokens"
            say(f"\n--- prompt {number}{of}: {size}{note} ---\n{turn.prompt}")
        if len(episode.turns) < 2:
            say("\nThe episode ended after one turn, so there is no second prompt.")


def _batch_sizes(config: Config) -> None:
    rollout, algo, warm = config.rollout, config.algo, config.warm_start
    say(f"Warm start: {warm.steps} steps of {warm.episodes_per_step} episodes")
    weights = {name: partial(task_weight, task) for name, task in config.mix.items()}
    [quotas] = Quotas(rollout.groups_per_step, weights, {}).plan(range(1, 2))
    episodes = 0
    for name, task in config.mix.items():
        episodes += (own := quotas[name] * task.rollout.episodes_per_group)
        lead = f"Step 1 of {name}:" if config.tasks else f"RL: {config.run.steps} steps of"
        say(
            f"{lead} {quotas[name]} groups x {task.rollout.episodes_per_group} = {own} episodes, "
            f"at most {own * task.rollout.max_turns} turns"
        )
    if rollout.max_staleness:
        say(
            f"Data lags by at most {rollout.max_staleness} step(s). "
            f"Importance weights: {config.applied_correction.level}"
        )
    tokens = config.learner.micro_batch_tokens
    size = "that fit the free memory" if tokens == "auto" else f"of up to {tokens} tokens"
    minibatches = math.ceil(episodes / (algo.minibatch_episodes or episodes))
    say(
        f"Update, before filtering: {minibatches} mini-batch(es) of up to "
        f"{math.ceil(episodes / minibatches)} episodes x {algo.epochs} epoch(s) = "
        f"{minibatches * algo.epochs} optimizer step(s), "
        f"in micro-batches {size}"
    )


def _map_table(turns: Path) -> None:
    """Prints the table of map quality, if the agent wrote any maps."""
    files = list(step_files(turns).items()) if any(turns.glob("*.jsonl")) else []
    stride = math.ceil(len(files) / _MAX_TABLE_ROWS) or 1
    summaries = [summarise(step, path) for step, path in dict(files[::stride] + files[-1:]).items()]
    if any(summary["map_pct"] for summary in summaries):
        say(f"\nMAP quality in {shown(turns)}\n{format_table(summaries)}")
