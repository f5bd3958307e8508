"""`python -m analysis`, installed as `agent-analysis`. Each command imports only what it needs."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    from analysis.reader import InputError

    try:
        options.run(options)
    except BrokenPipeError:  # A reader such as `head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _map(options: argparse.Namespace) -> None:
    from analysis import map_table
    from analysis.episodes import describe_episodes
    from analysis.reader import InputError, step_files
    from analysis.summary import failed_note, missing_board_note, tally_of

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
    tallies = {step: tally_of(files[step]) for step in steps}
    summaries = [tallies[step].summary(step) for step in steps]
    plain = not (options.json or options.csv)
    form = map_table.format_json if options.json else map_table.format_csv
    print((map_table.format_table if plain else form)(summaries))
    if note := failed_note(tallies):
        print(f"\n{note}", file=sys.stdout if plain else sys.stderr)
    if note := missing_board_note(summaries):
        print(f"\n{note}", file=sys.stdout if plain else sys.stderr)
    elif plain and any(summary["retention_pct"] is not None for summary in summaries):
        print("\nRetain% by turns since the cell was last in view")
        print(map_table.format_retention(summaries))
    if detail is not None:
        for line in describe_episodes(files[detail], options.max_eps):
            print(line)


def _failures(options: argparse.Namespace) -> None:
    from analysis.failures.table import count_steps, failure_lines
    from analysis.reader import InputError
    from analysis.runs import Run

    run = Run.read(options.folder)
    if absent := set(options.steps or ()).difference(*run.files.values()):
        raise InputError(
            f"{options.folder} has no step {min(absent)}: leave out --steps to see all"
        )
    counts = list[dict[str, object]]()
    for kind, paths in run.files.items():
        steps = [n for n in paths if n in (options.steps or paths) and n % options.every == 0]
        counts.extend(count_steps(run, kind, steps, options.examples))
    if not counts:
        raise InputError(f"no step is a multiple of {options.every}: lower --every")
    print(json.dumps(counts, indent=1) if options.json else "\n".join(failure_lines(counts)))


def _show(options: argparse.Namespace) -> None:
    from analysis.runs import Run
    from analysis.transcripts import latest_episodes, named_episode

    run = Run.read(options.folder)
    if options.episode:
        lines = named_episode(run, options.episode)
    else:
        lines = latest_episodes(run, options.count, options.won, options.step)
    print(*lines, sep="\n")


def _serve(options: argparse.Namespace) -> None:
    from analysis.report.server import serve

    serve(options.folder, options.port)


def _report(options: argparse.Namespace) -> None:
    from analysis.report.page import render

    out = options.out or (options.folder if options.folder.is_dir() else Path()) / "report.html"
    page = render(options.folder, options.max_steps, options.max_mb)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page, encoding="utf-8")
    print(f"Wrote {out}")


def _compare(options: argparse.Namespace) -> None:
    from analysis.compare.conditions import read_conditions
    from analysis.compare.plot import save_plot
    from analysis.compare.table import format_comparison

    conditions = read_conditions(options.folders)
    print(format_comparison(conditions))
    options.out.parent.mkdir(parents=True, exist_ok=True)
    save_plot(conditions, options.out)
    print(f"\nWrote {options.out}")


def _zeroshot(options: argparse.Namespace) -> None:
    from analysis.zeroshot import launch

    launch(options)


def _watch(options: argparse.Namespace) -> None:
    from analysis.watch import watch

    watch(options.url, options.seconds, options.once)


def _merge(options: argparse.Namespace) -> None:
    from analysis.merge import Merger
    from analysis.text import harmless

    merger = Merger(options.folders)
    merger.write(options.out)
    notes = merger.notes()
    rest = [f"and {len(notes) - 20} more in merge_report.txt"] if notes[20:] else []
    counts = ", ".join(f"{count} in {name}" for name, count in merger.counts.items() if count)
    print(harmless("\n".join([*notes[:20], *rest, f"Wrote {options.out}. Lines: {counts or 0}"])))
    print(f"{len(merger.conflicts)} conflict(s), {len(merger.bad_lines)} bad line(s)")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**16:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)


def _file(*suffixes: str) -> Callable[[str], Path]:
    def checked(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"the name must end in {' or '.join(suffixes)}")
        return Path(text)

    return checked


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="agent-analysis", description="Analyse trajectory files.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, run, add_flags, purpose in (
        ("map", _map, _map_flags, "how well the written MAP matches the board, by step"),
        ("failures", _failures, _failures_flags, "lost episodes by cause, for each step"),
        ("show", _show, _show_flags, "one episode, or a few lost ones, as text"),
        ("report", _report, _report_flags, "curves and an episode browser in one HTML file"),
        ("serve", _serve, _serve_flags, "the report with every episode, following a live run"),
        ("compare", _compare, _compare_flags, "conditions side by side, seeds pooled"),
        ("zeroshot", _zeroshot, _zeroshot_flags, "evaluate a model without training it"),
        ("watch", _watch, _watch_flags, "a live view of a gateway's batch, clients and episodes"),
        ("merge", _merge, _merge_flags, "join the folders of mode=collect's shards"),
    ):
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(run=run)
        add_flags(command)
    return parser


def _map_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("traj_dir", type=Path, help="a run folder, or a folder of <step>.jsonl, RAGEN's too")
    add("--steps", type=int, nargs="+", metavar="N", help="only these steps")
    add("--every", type=_count, metavar="N", help="only steps that are multiples of N")
    add("--max_eps", type=_count, default=10, metavar="N", help="episodes in the detail (10)")
    one_of = parser.add_mutually_exclusive_group().add_argument
    one_of("--episode_detail", type=int, metavar="STEP", help="show episodes turn by turn")
    one_of("--json", action="store_true", help="print a list with one object a step")
    one_of("--csv", action="store_true", help="print one row a step")


def _failures_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="a run folder, or its traj or eval folder")
    add("--steps", type=int, nargs="+", metavar="N", help="only these steps")
    add("--every", type=_count, default=1, metavar="N", help="only steps that are multiples of N")
    add("--examples", type=_count, default=3, metavar="N", help="episodes named for a cause (3)")
    add("--json", action="store_true", help="print a list with one object a step, and its examples")


def _show_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="a run folder, or its traj or eval folder")
    add("episode", nargs="?", metavar="ID", help="without it, the latest lost episodes are shown")
    add("--count", type=_count, default=3, metavar="N", help="episodes to show without an ID (3)")
    add("--won", action="store_true", help="without an ID, show won episodes in place of lost ones")
    add("--step", type=int, metavar="N", help="without an ID, show episodes of this step")


def _serve_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="a run folder, or a folder of <step>.jsonl")
    add("--port", type=_port, default=8765, metavar="N", help="on 127.0.0.1; 0 is any (8765)")


def _report_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="a run folder, or a folder of <step>.jsonl")
    add("--out", type=_file(".html", ".htm"), metavar="FILE", help="default: RUN/report.html")
    add("--max_steps", type=_count, default=10, metavar="N", help="files read of each kind (10)")
    add("--max_mb", type=_count, default=12, metavar="N", help="rough size of the episodes (12)")


def _compare_flags(parser: argparse.ArgumentParser) -> None:
    add, picture = parser.add_argument, _file(".png", ".svg", ".pdf")
    add("folders", type=Path, nargs="+", metavar="RUN", help="the first is the baseline")
    add("--out", type=picture, default="compare.png", metavar="FILE", help="the plot (compare.png)")


def _zeroshot_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="for the trainer; these win")
    add("--model", required=True, help="a hub name, a checkpoint, or a model of --base_url")
    add("--base_url", metavar="URL", help="an OpenAI-compatible endpoint; key in OPENAI_API_KEY")
    add("--like", type=Path, metavar="RUN", help="take its boards, prompt, limits and temperature")
    add("--n_episodes", type=_count, metavar="N", help="default: 50")
    add("--max_steps", type=_count, metavar="N", help="turns in an episode (150)")
    add("--seed", type=int, help="for sampling; the boards are the same in every run (42)")
    add("--tensor_parallel_size", type=_count, default=1, metavar="N", help="above 1, uses vLLM")
    add(
        "--max_context_window",
        type=int,
        metavar="N",
        help="past turns shown; the default, -1, is all",
    )
    add("--min_solution_steps", type=_count, nargs=2, metavar=("MIN", "MAX"), help="default: 4 8")
    add("--output", metavar="FOLDER", help="default: runs/zeroshot-eval-<hash>")


def _watch_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="as in http://127.0.0.1:8000; token in AGENT_TRAINER_TOKEN")
    add("--seconds", type=_count, default=1, metavar="N", help="between views (1)")
    add("--once", action="store_true", help="print one view and exit")


def _merge_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="RUN", help="they are only read")
    add("--out", type=Path, default="merged", metavar="FOLDER", help="a new one (merged)")
