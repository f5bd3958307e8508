"""What one step did, as metrics and as warnings."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from agent_trainer.algo.filters import group_score
from agent_trainer.config.schema import Config
from agent_trainer.data.buffer import Batch, describe_failures
from agent_trainer.evaluation.metrics import by_task, episode_metrics, mean
from agent_trainer.learner.stats import Metrics, UpdateResult
from agent_trainer.trajectory import Group, Sample, episodes_of, without_branches


@dataclass(frozen=True)
class StepRecord:
    step: int
    batch: Batch
    kept: list[Group]
    samples: list[Sample]
    update: UpdateResult
    no_signal: bool
    seconds: dict[str, float]

    def metrics(self, config: Config) -> Metrics:
        known = (_staleness(group, self.step - 1) for group in self.batch.groups)
        lags = [lag for lag in known if lag is not None]
        return {
            "step": self.step,
            **batch_metrics(config, self.batch, self.kept),
            **self.update.metrics,
            "staleness/max": max(lags, default=None),
            "staleness/mean": mean(lags),
            **{f"time/{name}": seconds for name, seconds in self.seconds.items()},
        }

    def _why_skipped(self) -> str:
        by_group = [{episode.score for episode in group.completed} for group in self.batch.groups]
        cause, alike = "no group has any reward variance", ""
        if any(len(own) > 1 for own in by_group):
            cause = "the filter kept no group with an advantage other than 0"
        elif len(scores := set().union(*by_group)) == 1:
            alike = f" Every episode scored {min(scores):g}."
        return f"{cause}, so the policy update was skipped.{alike} See docs/how-to/not-learning.md"

    def warnings(self, metrics: Metrics, logprob_tolerance: float) -> list[str]:
        notes = [describe_failures(episodes_of(self.batch.groups))]
        if metrics["train/invalid_share"] == 1 and metrics.get("train/tool_calls") is None:
            notes.append(
                "no reply had a valid action. The prompt must ask for the format, which is "
                "<think>...</think><answer>...</answer> unless rollout.reply_format=raw, and the "
                "model must be able to follow it: see the replies in traj/, "
                "rollout.require_think and rollout.max_reply_tokens"
            )
        if self.no_signal:
            notes.append(self._why_skipped())
        if count := metrics["train/nonfinite_updates"]:
            notes.append(f"{count} update(s) were skipped because the gradient was not finite")
        if count := metrics["train/context_full_episodes"]:
            notes.append(
                f"{count} episode(s) met an observation too long for rollout.max_context_tokens"
            )
        if (difference := metrics["sampler/logprob_gap"] or 0) > logprob_tolerance:
            notes.append(f"sampler and learner log-probs differ by {difference:.2g} a token")
        if count := metrics["sampler/preemptions"]:
            notes.append(
                f"vLLM's cache was full, so it computed a reply again {count} time(s): lower "
                "sampler.max_batch_replies, or raise sampler.cache_share or sampler.cache_mb"
            )
        if max(metrics["mismatch/masked_share"] or 0, metrics["mismatch/vetoed_share"] or 0) > 0.5:
            notes.append(
                "most of the batch was left out: widen correction.bounds or correction.veto"
            )
        return [note for note in notes if note]


def _staleness(group: Group, version: int) -> int | None:
    lags = (turn.staleness(version) for episode in group.episodes for turn in episode.turns)
    return max((lag for lag in lags if lag is not None), default=None)


def batch_metrics(config: Config, batch: Batch, kept: list[Group]) -> Metrics:
    kept_ids, played = {group.id for group in kept}, [g for g in batch.groups if g.episodes]

    def episodes(covers: Callable[[str], bool]) -> Metrics:
        groups = [group for group in played if covers(group.task)]
        return {
            **episode_metrics(list(map(without_branches, groups))),
            "score_std": mean(group_score(group, "std") for group in groups if group.completed),
            "kept_share": mean(group.id in kept_ids for group in groups),
        }

    def states(covers: Callable[[str], bool]) -> Metrics:
        groups = [group for group in played if covers(group.task)]
        trained = sum(covers(group.task) for group in kept)
        failed = sum(not group.completed for group in groups)
        others = sum((own for task, own in batch.counts.items() if covers(task)), Counter[str]())
        return {
            "completed": trained,
            "filtered": len(groups) - trained - failed,
            "failed": failed,
            **{name: others[name] for name in ("aborted", "expired", "dropped", "held")},
            **{name: others[name] for name in ("recovered", "dropped_episodes") if config.outside},
        }

    parts = sorted({group.task for group in played} - config.mix.keys())
    outcomes = Counter(f"outcomes/{e.outcome}" for e in episodes_of(played) if e.outcome)
    sampled = (turn for e in episodes_of(played) for turn in e.turns[e.shared_turns :])
    return {
        "tokens/sampled": sum(len(turn.reply_ids) for turn in sampled),
        **by_task("train", [*config.tasks, *parts], episodes),
        **by_task("groups", config.tasks, states),
        **dict(sorted(outcomes.items())),
    }
