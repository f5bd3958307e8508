"""The figures that the report is drawn from."""

from analysis.report.overview import overview
from analysis.report.steps import read_step
from analysis.runs import Run
from tests.dumps import game, write


def test_success_against_map_quality_counts_the_losses_of_a_task_that_reports_only_wins(tmp_path):
    rows = [row for n in range(5) for row in game(episode=str(n), success=n < 2 or None)]
    step, _ = read_step("evaluation", 1, write(tmp_path, rows), lambda rows: None)
    assert {solved: n for (_, solved), n in step.by_map_quality.items()} == {True: 2, False: 3}


def test_the_headline_says_how_many_episodes_its_rate_leaves_out(tmp_path):
    counts = {"eval/episodes": 100, "eval/problems": 100, "eval/unjudged_episodes": 90}
    run = Run(tmp_path, {}, [{"step": 2, "eval/success": 0.5, **counts}], {})
    [(label, rate)] = overview(run, [], None)["headline"]
    assert label.endswith("of which 90 episodes are unjudged and left out") and rate == "50.0%"
