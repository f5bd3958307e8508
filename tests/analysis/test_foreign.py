import pytest

from analysis.cli import main
from analysis.reader import read_rows
from analysis.summary import summarise
from tests.dumps import PERFECT, STYLES, map_reply, ragen_row, write

MISPLACED = map_reply("#####/?P__?/?___?/?___?/?????", "Jump")


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("earlier", [(), (PERFECT,)])
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (PERFECT, (100, 100, 100, 100)),
        (MISPLACED, (0, 100, 0, 0)),
        (map_reply("___/_P_/___"), (100, 0, None, None)),
        (map_reply("____/____/__P_/____"), (100, 0, None, None)),
        ("I am lost.", (0, 0, None, None)),
        ("", (0, 0, None, None)),
        ("<answer>Up</answer>", (100, 0, None, None)),
        ("<think>MAP:\n? ? ?", (0, 0, None, None)),
    ],
)
def test_only_the_last_reply_is_scored(tmp_path, style, earlier, reply, expected):
    path = write(tmp_path, [ragen_row(*earlier, reply, style=style, episode_id=0)])
    summary = summarise(1, path)
    assert tuple(summary[f"{n}_pct"] for n in ("act", "map", "position", "row0")) == expected
    [(_, row)] = read_rows(path)
    assert (row["output"].strip(), row["turn"]) == (reply, len(earlier))
    assert summary["exact_pct"] is summary["retention_pct"] is None


def test_padding_is_counted_once_and_scattered_turns_are_joined(tmp_path, capsys):
    first, second = ragen_row(PERFECT, episode_id=7), ragen_row(PERFECT, "Hm.", episode_id=7)
    path = write(tmp_path, [second, ragen_row(PERFECT, episode_id=8, score=0), first, second])
    assert (summarise(1, path)["n"], summarise(1, path)["score"]) == (3, 0.25)
    assert main(["map", str(tmp_path), "--episode_detail", "1", "--max_eps", "1"]) == 0
    shown = capsys.readouterr().out
    assert "Exact% need a true board" in shown and "Episode 8" not in shown
    assert shown.index("turn 0: action Left") < shown.index("turn 1: action None")


def test_verl_rows_are_episodes_of_their_own(tmp_path):
    row = {"input": "user\nWhat is 2+2?\nassistant\n", "output": "<answer>4</answer>", "score": 1}
    summary = summarise(1, write(tmp_path, [row, row, row | {"output": "5", "score": 0}]))
    assert (summary["n"], summary["map_pct"]) == (3, None)
    assert (summary["score"], summary["act_pct"]) == pytest.approx((2 / 3, 200 / 3))


def test_a_reply_apart_from_its_prompt_takes_the_prompts_position(tmp_path):
    row = ragen_row("") | {"output": PERFECT}
    assert summarise(1, write(tmp_path, [row]))["position_pct"] == 100


def test_a_hidden_position_is_not_taken_from_the_example(tmp_path):
    text = ragen_row("x", MISPLACED)["output"].replace("Position: (2, 2) | Step: 1", "Step: 1")
    summary = summarise(1, write(tmp_path, [{"input": text, "output": text}]))
    assert (summary["act_pct"], summary["map_pct"], summary["position_pct"]) == (0, 100, None)


@pytest.mark.parametrize("tail", ["", "\nuser\nDone.\nassistant\n"])
def test_verls_later_turns_keep_their_prompt(tmp_path, tail):
    row = {"input": "user\nOne?\nassistant\n", "output": f"1\nuser\nTwo?\nassistant\n2{tail}"}
    [(_, read)] = read_rows(write(tmp_path, [row]))
    assert (read["input"], read["output"]) == (
        "user\nOne?\nassistant\n1\nuser\nTwo?\nassistant\n",
        "2",
    )


def test_an_observation_after_verls_reply_is_not_the_reply(tmp_path):
    row = ragen_row("") | {"output": f"{PERFECT}\nuser\nPosition: (1, 2) | Step: 1"}
    assert summarise(1, write(tmp_path, [row]))["position_pct"] == 100
