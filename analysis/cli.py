"""`python -m analysis`, installed as `agent-analysis`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from analysis.reader import InputError, step_files


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        _map(options)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # A reader such as `head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _map(options: argparse.Namespace) -> None:
    from analysis.episodes import describe_episodes
    from analysis.map_table import format_retention, format_table, summarise

    files, detail = step_files(options.traj_dir), options.episode_detail
    wanted = options.steps or ([] if detail is None or options.every else [detail])
    for step in [*wanted, *([] if detail is None else [detail])]:
        if step not in files:
            known = (
                ", ".join(map(str, files)) if len(files) <= 12 else f"{min(files)} to {max(files)}"
            )
            raise InputError(f"{options.traj_dir} has no step {step}: it has {known}")
    steps = [step for step in wanted or files if step % (options.every or 1) == 0]
    if not steps:
        raise InputError(f"no step is a multiple of {options.every}: lower --every")
    summaries = [summarise(step, files[step]) for step in steps]
    print(format_table(summaries))
    if all(summary["map_pct"] is None for summary in summaries):
        print("\nThe MAP columns need a true board in 'info', and these turns have none.")
    elif any(summary["retention_pct"] is not None for summary in summaries):
        print(f"\nRetain% by turns since the cell was last in view\n{format_retention(summaries)}")
    if detail is not None:
        for line in describe_episodes(files[detail], options.max_eps):
            print(line)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="agent-analysis", description="Analyse trajectory files.")
    commands = parser.add_subparsers(dest="command", required=True)
    table = commands.add_parser("map", help="how well the written MAP matches the board, by step")
    table.add_argument("traj_dir", type=Path, help="a run folder, or its traj or eval folder")
    table.add_argument("--steps", type=int, nargs="+", metavar="N", help="only these steps")
    table.add_argument(
        "--every", type=_count, metavar="N", help="only steps that are multiples of N"
    )
    table.add_argument(
        "--episode_detail", type=int, metavar="STEP", help="show episodes turn by turn"
    )
    table.add_argument(
        "--max_eps", type=_count, default=10, metavar="N", help="how many to show (10)"
    )
    return parser
