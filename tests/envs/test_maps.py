import pytest

from envs.sokoban import SokobanEnv
from envs.sokoban.maps import parse_map
from tests.dumps import BOARD, map_reply
from tests.helpers import load_config
from tests.scripted import play

RIGHT = "######/#_O??#/#_X??#/#P_??#/#__??#/######"


def two_down(**arguments):
    env = SokobanEnv(size=6, **arguments)
    env.reset(seed=0, options={"problem": BOARD})
    env.step("Down"), env.step("Down")
    return env


@pytest.mark.parametrize(
    ("written", "share"),
    [
        (RIGHT, 1),
        ("######/#__??#/#_X??#/#P_??#/#__??#/######", 7 / 8),
        ("######/#_O__#/#_X??#/#P_??#/#__??#/######", 8 / 10),  # Right guesses are not knowledge.
        ("/".join(["??????"] * 6), 0),
        ("/".join(["######", *["#????#"] * 4, "######"]), 0),
        ("###/#P#/###", 0),
    ],
)
def test_the_map_reward_is_for_what_was_seen_and_never_pays_for_a_turn(written, share):
    assert two_down(map_reward=0.5).score_reply(map_reply(written)) == {"map": 0.5 * (share - 1)}
    assert two_down().score_reply(map_reply(written)) == {}


@pytest.mark.parametrize(
    ("how", "row"), [("intact", "#_O??#"), ("blank", "#????#"), ("corrupt", "#O_??#")]
)
def test_an_intervention_changes_only_what_is_out_of_view(how, row):
    env = two_down(remembered_map=how)
    assert env.remember(map_reply(RIGHT)) == map_reply(RIGHT.replace("#_O??#", row))
    assert env.remember("No map.") == "No map."


def test_the_next_prompt_has_the_spoilt_map_and_the_record_has_the_reply():
    reply = map_reply("/".join(["######", *["#OOOO#"] * 4, "######"]), "Up")
    settings = ["env.size=6", "env.remembered_map=blank", "rollout.max_turns=2"]
    first, second = play(load_config(settings), [reply])[0].episodes[0].turns
    assert first.output == reply
    seen = sum(row[1:-1].count("1") for row in first.info["seen"][1:-1])
    assert "".join(parse_map(second.prompt, 6, 6)).count("O") == seen < 16
