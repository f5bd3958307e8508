"""Replay: its estimates against true values, its changes to the past, and the runs it takes."""

import json
import shutil

import pytest
import yaml
from scipy.stats import binom

import agent_trainer as at
from agent_trainer import cli
from agent_trainer.config.compose import load_config
from agent_trainer.replaying.estimates import chance_of, change_between
from agent_trainer.replaying.setting import as_it_was_played
from envs.sokoban.maps import corrected, through_map
from tests import paths
from tests.black_box.support import bring_user_envs
from tests.helpers import ROOT, ROWS, SMALL_BASE, episode, jsonl, train
from tests.scripted import script_runs

pytestmark = pytest.mark.usefixtures("in_tmp_path")

HERE = ("cluster=inline", "model.device=cpu")
QUICK = (*HERE, "replay.continuations=2")


def walk(monkeypatch, env="Paths"):
    script_runs(monkeypatch, paths.reply)
    settings = [setting.replace(":Paths", f":{env}") for setting in paths.SETTINGS]
    sizes = ["rollout.groups_per_step=8", "rollout.episodes_per_group=8", "run.eval_every=0"]
    run = at.train(*SMALL_BASE, *settings, *sizes, "run.steps=1")
    found = {}
    for row in run.turns(1):
        found[row["episode_id"]] = found.get(row["episode_id"], "") + row["output"]
    return run, {path: name for name, path in found.items()}


def outcomes(wins, losses, failed=0):
    ends = [{"success": True}] * wins + [{"success": False}] * losses + [{"error": "x"}] * failed
    return [episode(str(n), [0], **end) for n, end in enumerate(ends)]


def test_the_intervals_cover_every_true_chance_at_least_95_times_in_100():
    chances = [chance_of(outcomes(wins, 16 - wins), True) for wins in range(17)]
    changes = {
        (a, b): change_between("", 0, chances[a], chances[b]) for a in range(17) for b in range(17)
    }
    truths = [n / 20 for n in range(21)]
    weights = {p: binom.pmf(range(17), 16, p) for p in truths}
    for p in truths:
        assert (
            sum(w for w, c in zip(weights[p], chances, strict=True) if c.low <= p <= c.high) >= 0.95
        )
        for q in truths:
            inside = (pair for pair, c in changes.items() if c.low - 1e-9 <= p - q <= c.high + 1e-9)
            assert sum(weights[p][a] * weights[q][b] for a, b in inside) >= 0.95


def test_failed_continuations_are_counted_and_widen_the_interval():
    some, none = chance_of(outcomes(4, 4, 8), True), chance_of(outcomes(0, 0, 4), True)
    assert (some.success, some.failed, some.continuations) == (0.5, 8, 16)
    assert some.low < 4 / 16 and some.high > 12 / 16 and none.success is none.score is None


@pytest.mark.slow
def test_estimates_cover_the_true_values(monkeypatch):
    run, names = walk(monkeypatch)
    covered = []
    for name in list(dict.fromkeys(row["episode_id"] for row in run.turns(1)))[:8]:
        path = "".join(row["output"] for row in run.turns(1) if row["episode_id"] == name)
        found = at.replay(run, name, *HERE)
        truths = [paths.chance_of_success(path[:turn]) for turn in range(len(path))]
        covered += [c.low <= p <= c.high for c, p in zip(found.before, truths, strict=True)]
        assert found.after[:-1] == found.before[1:] and found.after[-1].success == paths.ENDS[path]
    assert len(covered) > 16 and sum(covered) >= 0.9 * len(covered)

    found = at.replay(run, names["abab"], *HERE, "replay.continuations=150")
    for turn, chance in enumerate(found.before):
        assert chance.success == pytest.approx(paths.chance_of_success("abab"[:turn]), abs=0.11)
    assert found.lost_at == 3 and at.replay(run, names["aa"], *QUICK).lost_at is None


def test_another_action_or_reply_changes_the_past(monkeypatch, capsys):
    run, names = walk(monkeypatch)
    change = at.replay(run, names["abb"], *HERE, "replay.turn=1", "replay.action=a").change
    assert change.changed.success == 1 and 0 < change.unchanged.success < 1
    assert change.low < 1 - paths.chance_of_success("ab") < change.high
    arguments = ["mode=replay", f"replay.run={run.path}", f"replay.episode={names['b']}", *HERE]
    assert cli.main([*arguments, "replay.turn=0", "replay.reply=a", "rollout.max_turns=9"]) == 0
    printed = capsys.readouterr()
    assert "lost at turn 0" in printed.out and "With another reply at turn 0" in printed.out
    assert "the luck that the recorded turn had" in printed.out
    assert "rollout.max_turns has no effect" in printed.err and "replay.run has" not in printed.err
    stored = [json.loads(file.read_text()) for file in run.path.glob("replays/*")]
    assert [one["format_version"] for one in stored] == [1, 1]
    with pytest.raises(at.UserError, match="has the turns 0 to 0"):
        at.replay(run, names["b"], *HERE, "replay.turn=1", "replay.action=a")
    with pytest.raises(at.UserError, match="needs the true board"):
        at.replay(run, names["b"], *HERE, "replay.correct_map=true")


def test_an_environment_that_does_not_repeat_is_an_error(monkeypatch):
    run, names = walk(monkeypatch, "Restless")
    with pytest.raises(at.UserError, match=r"does not repeat: the prompt of turn 1 had .*call \d"):
        at.replay(run, names["aa"], *QUICK)


def test_one_that_draws_from_the_global_generator_repeats(monkeypatch):
    run, names = walk(monkeypatch, "Lucky")
    assert len(at.replay(run, names["abab"], *QUICK).before) == 4


@pytest.mark.parametrize("generator", ["own", "global"])
def test_each_continuation_has_luck_of_its_own(monkeypatch, generator):
    script_runs(monkeypatch, lambda prompt, seed: "a")
    settings = [setting.replace(":Paths", ":Slippery") for setting in paths.SETTINGS]
    run = at.train(*SMALL_BASE, *settings, f"env.generator={generator}", "run.eval_every=0")
    name = next(row["episode_id"] for row in run.turns() if row["turn"] == 1)
    found = at.replay(run, name, *HERE, "replay.continuations=100")
    for path, chance in zip(("", "a"), found.before, strict=False):
        ends = paths.endings(path, dict.fromkeys(paths.CHANCE_OF_A, 0.7))
        assert chance.low < sum(p for end, p in ends if paths.ENDS[end]) < chance.high < 0.95


def test_the_lake_slips_anew(monkeypatch):
    script_runs(monkeypatch, lambda prompt, seed: "<think></think><answer>Right</answer>")
    lake = ["env=frozen_lake", "env.slip_chance=0.5", "env.size=3", "rollout.max_turns=6"]
    run = at.train(*SMALL_BASE, *lake, "rollout.max_reply_tokens=64", "run.eval_every=0")
    names = dict.fromkeys(row["episode_id"] for row in run.turns()[::6])
    assert any(0 < at.replay(run, name, *HERE).before[0].success < 1 for name in names)


def test_a_game_is_replayed_against_its_opponent_who_moves_anew(monkeypatch):
    script_runs(monkeypatch, lambda prompt, seed: "2")
    game = ["env=game", f"env.id={ROOT}/tests/agent_trainer/recipes/test_matches.py:Higher"]
    game += ["rollout.reply_format=raw", "env.bonus=0", "rollout.opponent=random"]
    run = at.train(*SMALL_BASE, *game, "eval.episodes=8")
    for rows in (run.turns(), run.turns(evaluation=True)):
        first, second = (next(r for r in rows if r["role"] == seat) for seat in ("first", "second"))
        [chance] = at.replay(run, first["episode_id"], *HERE).before
        assert 0 < chance.success < 1 and chance.low < 0.5 < chance.high
        [chance] = at.replay(run, second["episode_id"], *HERE).before
        assert chance.success == second["success"]  # The opponent's one move is in the past.


def test_a_held_out_game_is_replayed_against_its_own_opponent(monkeypatch, tmp_path):
    script_runs(monkeypatch, lambda prompt, seed: "2")
    (tmp_path / "mine.py").write_text("def timid(observation, actions):\n    return '1'\n")
    game = ["env=game", f"env.id={ROOT}/tests/agent_trainer/recipes/test_matches.py:Higher"]
    game += ["rollout.reply_format=raw", "env.bonus=0", "rollout.eval_opponents=[mine.py:timid]"]
    run = at.train(*SMALL_BASE, *game, "run.steps=0", "eval.episodes=2")
    first = next(row for row in run.turns(evaluation=True) if row["role"] == "first")
    [chance] = at.replay(run, first["episode_id"], *QUICK).before
    assert chance.success == 1


def test_a_replay_of_a_training_run_keeps_the_commands_api(tmp_path):
    stored = yaml.safe_load((train(tmp_path, "run.steps=0") / "config.yaml").read_text())
    del stored["format_version"]
    own = ["mode=replay", "replay.run=a", "replay.episode=b", "replay.model=m", "sampler=api"]
    own += ["sampler.base_url=http://127.0.0.1:1"]
    assert as_it_was_played(load_config(own), stored, own).sampler.base_url == "http://127.0.0.1:1"


def test_a_replay_under_another_reward_says_so():
    def constant(value):
        return lambda completions: [value] * len(completions)

    run = at.train(*SMALL_BASE, "run.steps=1", dataset=ROWS, rewards=[constant(1)])
    for value, notes in ((1, 0), (0, 1)):
        hooks = {"dataset": ROWS, "rewards": [constant(value)]}
        result = at.replay(run, run.turns()[0]["episode_id"], *QUICK, **hooks)
        assert sum("env.rewards is not what" in note for note in result.notes) == notes


def test_a_draw_is_not_called_a_loss(monkeypatch, capsys):
    script_runs(monkeypatch, lambda prompt, seed: "2")
    game = ["env=game", f"env.id={ROOT}/tests/agent_trainer/recipes/test_matches.py:Higher"]
    game += ["rollout.reply_format=raw", "env.bonus=0", "rollout.opponent=random"]
    run = at.train(*SMALL_BASE, *game, "eval.episodes=8")
    rows = run.turns(evaluation=True)
    assert all((row.get("failure_cause") == "draw") != row["success"] for row in rows)
    drawn = next(row for row in rows if row["role"] == "first" and not row["success"])
    at.replay(run, drawn["episode_id"], *HERE)
    assert "The win was missed at turn 0" in capsys.readouterr().out


def test_a_challengers_proposal_is_refused_by_name(tmp_path):
    [stored] = (ROOT / "tests" / "fixtures" / "format_1_sources").glob("challenger*")
    folder = shutil.copytree(stored, tmp_path / stored.name)
    bring_user_envs(tmp_path)
    proposal = next(row for row in at.open_run(folder).turns() if row["task"] == "proposer")
    with pytest.raises(at.UserError, match="a proposal cannot be replayed"):
        at.replay(folder, proposal["episode_id"], *QUICK)


@pytest.mark.parametrize("keeps_ids", [False, True])
def test_a_real_model_plays_on_and_the_notes_say_what_differs(tmp_path, warm_model, keeps_ids):
    settings = [f"model.path={warm_model}", "run.steps=3", "run.eval_every=3", "run.keep_last=1"]
    folder = train(tmp_path / "run", *settings, f"log.token_ids={keeps_ids}")

    def notes(kind, step, *more):
        rows = jsonl(folder / kind / f"{step}.jsonl")
        name = next(row["episode_id"] for row in rows if row["turn"] == 2)
        found = at.replay(folder, name, *QUICK, *more)
        assert len(found.before) == 3 and found.step == step
        return found.model, " ".join(found.notes)

    model, said = notes("eval", 3)
    assert model.endswith("step_3/model") and "greedily" in said and "not kept" not in said
    assert ("encoded again" in said) != keeps_ids
    assert "step 2 played it and are not kept, so those of step 3" in notes("traj", 3)[1]
    assert notes("traj", 1)[0].endswith("reference")
    assert "as replay.model asks" in notes("traj", 1, f"replay.model={warm_model}")[1]


def test_a_map_is_corrected_only_where_it_was_seen():
    board, seen = ["####", "#PX#", "#_O#"], {(0, 0), (1, 1), (1, 2)}
    reply = "<think>MAP:\n```text\n# # # #\n#_ P#\n\n# X ? #\n```\nso\nPLAN: Go.</think>"
    right = corrected(reply, board, seen)
    assert right == reply.replace("#_ P#", "#P X#")
    assert through_map(right, board) == right[: right.index("\n```\nso")]
    assert corrected("MAP:\n# #", board, seen) == "MAP:\n# #" and not through_map("no map", board)


def test_the_model_goes_on_from_the_corrected_map(tmp_path, warm_model, monkeypatch):
    folder = train(tmp_path / "run", f"model.path={warm_model}", "run.steps=1")
    played, play = [], at.Task.play

    async def watched(task, *arguments, branch, **more):
        episodes = await play(task, *arguments, branch=branch, **more)
        played.extend([(branch, episodes)] if branch.start else [])
        return episodes

    def right(row):
        marks = row["info"]["seen"]
        seen = {(r, c) for r in range(5) for c in range(5) if marks[r][c] == "1"}
        return corrected(row["output"], row["info"]["board"], seen)

    rows = jsonl(folder / "traj" / "1.jsonl")
    by_key = {(row["episode_id"], row["turn"]): row for row in rows}
    first, second = next(
        (row, later)
        for row in rows
        if (later := by_key.get((row["episode_id"], row["turn"] + 1)))
        and all(right(one) != one["output"] for one in (row, later))
    )
    monkeypatch.setattr(at.Task, "play", watched)
    asked = ["replay.correct_map=true", f"replay.turn={second['turn']}"]
    assert at.replay(folder, first["episode_id"], *QUICK, *asked).change.turn == second["turn"]
    for branch, episodes in played:
        text = right if branch.replies else lambda row: row["output"]
        for turn in (one.turns[second["turn"]] for one in episodes):
            assert text(first) in turn.prompt and turn.logprobs is None
            assert turn.output.startswith(through_map(text(second), second["info"]["board"]))
    assert len(played) == 2


@pytest.mark.parametrize("kind", ["traj", "eval"])
def test_the_first_releases_episodes_replay(tmp_path, kind):
    [stored] = (ROOT / "tests" / "fixtures" / "format_1").glob("ppo-*")
    folder = shutil.copytree(stored, tmp_path / stored.name)
    last = jsonl(max((folder / kind).glob("*.jsonl")))[-1]
    found = at.replay(folder, last["episode_id"], *QUICK)
    assert "reset_seed" not in last and len(found.before) == last["turn"] + 1
    assert "encoded again" in " ".join(found.notes) and found.before[0].continuations == 2


def double(number: int) -> int:
    """Doubles a number."""
    return 2 * number


def says_four(completions, **columns):
    return [float(text == "4") for text in completions]


def test_tools_are_called_again_and_objects_from_python_must_be_passed(monkeypatch):
    def reply(prompt, seed):
        call = '<tool_call>{"name": "double", "arguments": {"number": 2}}</tool_call>'
        return "45"[seed % 2] if call in prompt else call

    script_runs(monkeypatch, reply)
    objects = {"dataset": ROWS, "rewards": [says_four], "tools": [double]}
    run = at.train(*SMALL_BASE, "rollout.max_reply_tokens=99", "run.eval_every=0", **objects)
    name = next(row["episode_id"] for row in run.turns(1) if not row["success"])
    found = at.replay(run, name, *HERE, **objects)
    assert found.lost_at == 1 and all(c.low < 0.5 < c.high for c in found.before)
    with pytest.raises(at.UserError, match="was passed from Python"):
        at.replay(run, name, *HERE)
    with pytest.raises(at.UserError, match=r"give replay\.reply"):
        at.replay(run, name, *HERE, "replay.turn=0", "replay.action=a", **objects)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mode=replay", "set replay.run=FOLDER"),
        ("replay.episode=1-2", "add mode=replay"),
        ("mode=replay replay.run=nowhere replay.episode=1", "is no run folder"),
        ("mode=replay replay.run=r replay.episode=1 replay.action=Up", "set replay.turn"),
        ("mode=replay replay.run=r replay.episode=1 replay.turn=1", "is the turn to change"),
        ("replay.turn=1 replay.action=Up replay.correct_map=true", "one change"),
        ("mode=replay replay.run=FIXTURE replay.episode=99-0", "has no episode 99-0"),
    ],
)
def test_a_mistake_is_named(arguments, message, capsys):
    [stored] = (ROOT / "tests" / "fixtures" / "format_1").glob("ppo-*")
    assert cli.main([one.replace("FIXTURE", str(stored)) for one in arguments.split()]) == 1
    assert message in capsys.readouterr().err
