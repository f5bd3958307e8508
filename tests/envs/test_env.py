import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from analysis.maps import Reading
from envs.sokoban import SokobanEnv
from envs.sokoban.maps import parse_map

BOARD = "#####\n#P__#\n#_X_#\n#_O_#\n#####"
VARIANTS = [
    {},
    {"size": 6, "boxes": 2},
    {"size": 7, "show_position": False},
    {"size": 8, "view_radius": 2},
    {"size": 6, "view_radius": None, "rewards": "classic", "actions_per_turn": 2},
]


def started(board=BOARD, **arguments):
    env = SokobanEnv(**arguments)
    return env, *env.reset(options={"problem": board})


def answer(reply):
    return reply.partition("<answer>")[2].removesuffix("</answer>")


@pytest.mark.parametrize("arguments", VARIANTS)
def test_it_is_a_registered_gymnasium_environment(arguments):
    env = gymnasium.make("agent_trainer/Sokoban-v0", **arguments)
    check_env(env.unwrapped)
    assert env.reset(seed=3) == env.reset(seed=3) != env.reset(seed=4)


def test_the_observation_is_the_window_with_wall_beyond_the_edge():
    assert started()[1] == "# # #\n# P _\n# _ X\nPosition: (1, 1) | Step: 0 | Boxes on target: 0/1"
    assert started(view_radius=2)[1].splitlines()[:3] == ["# # # # #", "# # # # #", "# # P _ _"]
    assert started(show_position=False)[1].endswith("X\nStep: 0 | Boxes on target: 0/1")
    assert "# _ O _ #" in started(view_radius=None)[1]


def test_info_holds_the_true_board_and_the_cells_seen():
    env, _, first = started()
    info = env.step("Right")[4]
    assert first["board"] == BOARD.split()
    assert first["seen"] == ["11100", "11100", "11100", "00000", "00000"]
    assert info["seen"] == ["11110", "11110", "11110", "00000", "00000"]
    assert info["problem_id"] == first["problem_id"] and info["state_key"] != first["state_key"]


@pytest.mark.parametrize(
    ("scheme", "expected"), [("pomdp", [-0.01, 0, 1.3]), ("classic", [-0.1, -0.1, 10.9])]
)
def test_rewards_and_their_parts(scheme, expected):
    env = started(rewards=scheme)[0]
    steps = [env.step(move) for move in ("Up", "right", " DOWN ")]
    assert [step[1] for step in steps] == pytest.approx(expected)
    assert [sum(step[4]["reward_breakdown"].values()) for step in steps] == pytest.approx(expected)
    assert [(step[2], step[4]["success"]) for step in steps] == [(False, False)] * 2 + [
        (True, True)
    ]


def test_pushing_a_box_off_its_target_costs_one():
    env = started("#######\n#P√_XO#\n#######", rewards="classic")[0]
    assert env.step("Right")[1] == pytest.approx(-1.1)


def test_running_out_of_actions_is_no_success():
    env = started(max_actions=1, actions_per_turn=2)[0]
    _, _, terminated, truncated, info = env.step("Right || Down")
    assert (terminated, truncated, info["success"]) == (False, True, False)


@pytest.mark.parametrize("action", ["North", "", "Right || Down"])
def test_an_invalid_action_does_not_move(action):
    env, observation, _ = started()
    after, reward, *_, info = env.step(action)
    assert (after, reward, info["invalid_action"]) == (observation, 0, True)


@pytest.mark.parametrize(
    "arguments",
    [{"size": 3}, {"boxes": 0}, {"view_radius": 0}, {"solution_steps": [8, 4]}, {"rewards": "x"}],
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        SokobanEnv(**arguments)


@pytest.mark.parametrize("arguments", VARIANTS)
def test_the_teacher_wins_and_its_maps_are_exact(arguments):
    env, wins = SokobanEnv(**arguments), 0
    for seed in range(30):
        _, info = env.reset(seed=seed)
        for _ in range(40):
            reply, size = env.teacher(), len(info["board"])
            written = parse_map(reply, size, size)
            assert written and "PLAN: " in reply
            if arguments.get("show_position", True):
                assert Reading.of({"output": reply, "info": info}).verdicts["exact"]["map"]
            else:
                assert reply.startswith("<think>POS: (")
            _, _, solved, _, info = env.step(answer(reply))
            if solved:
                wins += 1
                break
    assert wins >= 21


@pytest.mark.parametrize("show_position", [True, False])
def test_the_teacher_knows_only_the_observations(show_position):
    env, replies, repeats = SokobanEnv(size=6, show_position=show_position), {}, 0
    for seed in range(300):
        history = (env.reset(seed=seed)[0],)
        for _ in range(3):
            repeats += history in replies
            assert replies.setdefault(history, env.teacher()) == env.teacher()
            history += (env.step(answer(env.teacher()))[0],)
    assert repeats > 100


def test_the_worked_example_is_a_real_game():
    env = SokobanEnv()
    observation, _ = env.reset(seed=0)
    for _ in range(2):
        assert f"You see:\n{observation}\nYou reply:\n{env.teacher()}" in env.system_prompt
        observation = env.step(answer(env.teacher()))[0]


def test_a_template_file_replaces_the_prompt(tmp_path):
    (tmp_path / "own.j2").write_text("{{ height }} rows <&>", encoding="utf-8-sig")
    (tmp_path / "broken.j2").write_text("{{ rows }}")
    assert SokobanEnv(size=6, prompt=str(tmp_path / "own.j2")).system_prompt == "6 rows <&>"
    with pytest.raises(ValueError, match=r"'rows' is undefined.*can use height"):
        _ = SokobanEnv(prompt=str(tmp_path / "broken.j2")).system_prompt


def test_the_three_way_split_keeps_its_parts_apart_and_the_usual_held_out_boards():
    def layouts(split, **arguments):
        env = SokobanEnv(size=5, **arguments)
        return [env.reset(seed=n, options={"split": split})[1]["problem_id"] for n in range(150)]

    validation, test = (layouts("eval", held_out=part) for part in ("validation", "test"))
    training = layouts("train", held_out="validation")
    assert validation == layouts("eval") and training == layouts("train", held_out="test")
    parts = list(map(set, (training, validation, test)))
    assert len(set.union(*parts)) == sum(map(len, parts)) and min(map(len, parts)) > 15
    with pytest.raises(ValueError, match="validation, test or null"):
        SokobanEnv(held_out="eval")
