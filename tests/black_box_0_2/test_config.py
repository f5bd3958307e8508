"""The keys, presets and default folders that 0.2.0 adds."""

import json
from pathlib import Path

import pytest

from tests.black_box.support import assert_holds, composed, flat, status, trainer
from tests.black_box.support import data as first_data
from tests.black_box_0_2.support import data

CONFIGS, FOLDERS = data("configs"), data("folders")

# The new keys that these leave out are set by the runs of the other files.
SETTINGS = {
    "experiment=base env=dataset algo=distill": """
        model.lora.rank=2 model.lora.adapter_only=false rollout.source="mine.py:Counting"
        rollout.max_processes=3 filter.strategy="top_fraction" filter.value=0.5
        filter.scale_advantages="sqrt" algo.surrogate="mine.py:reinforce" algo.teacher.path="big"
        algo.teacher.weight=0.5 algo.teacher.reward_weight=2 gateway.max_connections=99
        log.tensorboard=true log.profile_step=2 diagnostics.information_every=3
        diagnostics.information_pairs=8 diagnostics.information_turns="first"
        diagnostics.gradients_every=4 diagnostics.gradient_buckets=2 check.episodes=1
        sampler.cache_share=0.5 sampler.draft_tokens=3 env.data="some/rows" env.subset="main"
        env.prompt="Say:{word}"
        env.split="dev" env.eval_split="test" env.rewards=["mine.py:even","mine.py:lucky"]
        env.reward_weights=[1,0.5] env.success_reward="lucky" env.success_at=0.5
        env.tools=["mine.py:multiply"] env.mcp_servers=["http://127.0.0.1:9/mcp"]
        env.environment_factory="mine.py:Counter" """,
    "algo=forked mode=replay": """
        forked_rollouts.rule="surprise" forked_rollouts.last_turn=3 forked_rollouts.points=2
        forked_rollouts.branches=3 forked_rollouts.levels=2 rollout.reply_format="raw"
        learner.micro_batch_tokens="auto" learner.recompute_activations="auto" replay.run="run"
        replay.episode="eval0-1" replay.continuations=3 replay.temperature=0.5
        replay.model="weights" replay.turn=2 replay.action="Up" """,
    "mode=replay replay.run=run replay.episode=e": """
        replay.correct_map=true tasks.duel.env="game" tasks.duel.env_args.id="mine.py:Duel"
        tasks.duel.rollout.reply_format="raw" tasks.duel.rollout.opponent="random"
        tasks.duel.rollout.eval_opponents=["random"] tasks.lake.env="frozen_lake"
        tasks.lake.rollout.source="mine.py:Counting" """,
}


def recorded(command):
    if not command:
        default = flat(first_data("configs")["default"]) | CONFIGS["added_to_the_default"]
        del default["sampler.backend"]  # Under `sampler=auto`, it depends on the machine.
        return default
    own = CONFIGS["new_commands"][command]
    gone = own.get("without", "").split()
    return {k: v for k, v in recorded(own["like"]).items() if k not in gone} | own["set"]


def values(settings):
    pairs = (word.split("=") for word in settings.split())
    return {key: json.loads(value) for key, value in pairs}


def test_the_new_keys_have_their_defaults():
    assert_holds(composed(), CONFIGS["added_to_the_default"])


@pytest.mark.parametrize("command", CONFIGS["new_commands"])
def test_a_new_preset_composes_as_it_did(command):
    assert_holds(composed(command), recorded(command))


@pytest.mark.parametrize("presets", SETTINGS)
def test_every_new_key_takes_its_value(presets):
    settings = SETTINGS[presets]
    assert_holds(composed(presets, settings.replace('"', "")), values(settings))


def test_a_users_preset_wins_over_a_new_one_of_the_same_name():
    Path("own/algo").mkdir(parents=True)
    Path("own/algo/forked.yaml").write_text("advantage: rloo\n")
    assert composed("--config-dir own algo=forked")["algo.advantage"] == "rloo"


def test_list_names_the_new_keys():
    assert set(CONFIGS["added_to_the_default"]) <= set(trainer("list keys").split())


@pytest.mark.parametrize("command", FOLDERS)
def test_a_command_goes_to_the_folder_that_it_had(command, capsys):
    """The folder holds a run of a far newer format, so the command is refused before it trains."""
    (folder := Path("runs", FOLDERS[command])).mkdir(parents=True)
    (folder / "config.yaml").write_text("format_version: 1000000\nmode: train\n")
    before = sorted(Path("runs").iterdir())
    assert status(command, "cluster=inline sampler=native run.steps=0 run.eval_every=0") == 1
    assert folder.name in capsys.readouterr().err and sorted(Path("runs").iterdir()) == before
