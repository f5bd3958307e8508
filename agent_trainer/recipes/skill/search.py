"""Rejection sampling of skills, for `mode=collect`. A group's `notes` hold the outcome."""

from dataclasses import replace
from typing import Any

from agent_trainer import Episode, Group, derive_seed, pass_rate, together
from agent_trainer.recipes.skill.tutor import FAULTS, Brief, Tutor, failure


async def search(tutor: Tutor, index: int) -> Group:
    task = tutor.task
    empty = Group(f"{task.prefix}{index}", task.name, ())
    problem, seed = task.problems.training(index), derive_seed(task.seed, "rl", index)
    try:
        bare = await tutor.attempts(None, problem, derive_seed(seed, "bare"))
        brief, notes = await tutor.brief(problem, bare, seed), {"bare": pass_rate(bare)}
        if notes["bare"] == 1:
            return replace(empty, notes={**notes, "outcome": "solved_bare"})
        episodes = await tutor.episodes(empty.id, brief, seed)
        verdict = await _choose(tutor, brief, episodes, notes["bare"], derive_seed(seed, "fresh"))
    except FAULTS as fault:
        return replace(empty, episodes=(failure(f"{empty.id}-0", problem.id, fault),))
    candidates = [
        {"index": n, "skill": one.turns[0].action, "pass_rate": _rate(one)}
        for n, one in enumerate(episodes)
        if not one.failed
    ]
    return replace(
        empty, episodes=tuple(episodes), notes={**notes, **verdict, "candidates": candidates}
    )


async def _choose(
    tutor: Tutor, brief: Brief, episodes: list[Episode], bare: float, seed: int
) -> dict[str, Any]:
    """Picks the best skill, and measures its gain again on new seeds, as it may have been lucky."""
    settings = tutor.settings
    written = [one for one in episodes if not one.failed and one.turns[0].action]
    fitting = [one for one in written if len(str(one.turns[0].action)) <= settings.max_characters]
    if not fitting:
        return {"outcome": "too_long" if written else "no_skill"}
    best = max(fitting, key=lambda one: (_rate(one), -len(one.turns[0].output)))
    [turn], least = best.turns, settings.min_gain - 1e-9
    if _rate(best) - bare < least:
        return {"outcome": "no_gain"}
    hinted, plain = await together(
        tutor.attempts(hint, brief.problem, seed) for hint in (turn.action, None)
    )
    if (gain := pass_rate(hinted) - pass_rate(plain)) < least:
        return {"outcome": "gain_not_repeated", "gain": gain}
    messages = [*tutor.messages(brief.plain), {"role": "assistant", "content": turn.output}]
    return {"outcome": "kept", "gain": gain, "winner": {"skill": turn.action, "messages": messages}}


def _rate(episode: Episode) -> float:
    return episode.turns[0].reward_breakdown["pass_rate"]
