"""A replay, as it is printed."""

from collections.abc import Iterator

from agent_trainer.replaying.result import Chance, Replay
from agent_trainer.trajectory import Episode
from analysis.text import align

_ACTION_CHARACTERS = 24


def replay_lines(replay: Replay, episode: Episode) -> Iterator[str]:
    by_success = replay.before[0].success is not None
    yield (
        f"\n{'Chance of success' if by_success else 'Mean score'} [95% interval], over "
        f"{replay.before[0].continuations} continuations at temperature {replay.temperature}"
    )
    rows = [
        [str(number), _action(turn.action), _cell(before), _cell(after)]
        for number, (turn, before, after) in enumerate(
            zip(episode.turns, replay.before, replay.after, strict=True)
        )
    ]
    yield align([["Turn", "Action", "Before", "After"], *rows], left=4)
    if (turn := replay.lost_at) is not None:
        is_draw = episode.turns[-1].failure_cause == "draw"
        what = "The win was missed" if is_draw else "The game was lost"
        yield f"\n{what} at turn {turn}: no continuation from a later point won."
    elif by_success and replay.after[-1].success == 0:
        yield "\nNo continuation won from any turn, so no one turn lost this game."
    if change := replay.change:
        yield (
            f"\nWith {change.what} at turn {change.turn}: {_cell(change.changed)}, "
            f"against {_cell(change.unchanged)} without."
        )
        if change.difference is not None:
            span = f"[{change.low:+.0%}, {change.high:+.0%}]"
            yield f"The difference is {change.difference:+.0%} {span}."


def _action(action: str | None) -> str:
    return "(malformed)" if action is None else action[:_ACTION_CHARACTERS]


def _cell(chance: Chance) -> str:
    value, low, high, form = chance.success, chance.low, chance.high, ".0%"
    if value is None:
        value, low, high, form = chance.score, chance.score_low, chance.score_high, "+.2f"
    text = "n/a" if value is None else format(value, form)
    if chance.continuations and low is not None:
        text += f" [{low:{form}}, {high:{form}}]"
    return text + (f" without {chance.failed} failed" if chance.failed else "")
