"""The first release's keys, presets, flags and default folders."""

import fcntl
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.black_box.support import (
    ROOT,
    assert_holds,
    bring_user_envs,
    composed,
    data,
    flat,
    python,
    status,
)

CONFIGS, FOLDERS = data("configs"), data("folders")

# Between them, these set every key of the first release, nearly all to other than the default.
# The keys of the other environments are given to them in `test_environments.py`.
SETTINGS = {
    "training": """
        mode="check" run.name="n" run.dir="d" run.seed=3 run.steps=7 run.save_every=2
        run.eval_every=3 run.keep_last=4 run.keep_every=5 run.fork_from="f" run.deterministic=false
        run.stop_on_collapse=true model.tiny.layers=2 model.tiny.width=24 model.tiny.heads=3
        model.device="cpu" model.dtype="bfloat16" model.lora.rank=2 model.lora.alpha=4
        model.chat_template="t.jinja" model.template_args.enable_thinking=false
        env.name="boxes" env.id="agent_trainer/Sokoban-v0" env.size=7 env.boxes=2 env.view_radius=2
        env.solution_steps=[2,9] env.levels="l.xsb" env.show_position=false env.rewards="classic"
        env.actions_per_turn=2 env.max_actions=9 env.prompt="full" env.map_reward=0.25
        env.remembered_map="blank" warm_start.steps=5 warm_start.episodes_per_step=3
        warm_start.lr=0.25 warm_start.random_action_share=0.5 warm_start.data="w.jsonl"
        rollout.episodes_per_group=3 rollout.max_turns=4 rollout.history_turns=null
        rollout.max_reply_tokens=33 rollout.max_context_tokens=999 rollout.require_think=false
        rollout.format_penalty=-0.25 rollout.short_think_penalty=-0.125 rollout.oversampling=1.5
        rollout.groups_per_step=5 rollout.temperature=0.5 rollout.max_concurrent_episodes=9
        rollout.env_timeout_seconds=7 rollout.task_timeout_seconds=8 rollout.max_staleness=2
        rollout.publish_every=2 rollout.max_regenerations=1 rollout.continue_replies=false
        rollout.carry_episodes=false filter.strategy="top_p" filter.value=0.5 filter.score="mean"
        filter.prefer="smallest" filter.softmax=true filter.resample_rounds=1 algo.advantage="rloo"
        algo.surrogate="sapo" algo.sapo_tau=[1.5,2] algo.clip_low=0.1 algo.clip_high=0.4
        algo.kl_coef=0.5 algo.entropy_coef=0.25 algo.aggregation="micro_token_mean"
        algo.minibatch_episodes=null algo.epochs=2 correction.level="geometric"
        correction.mode="mask" correction.bounds=[0.5,3] correction.veto=[0.25,4] optim.name="adamw"
        optim.lr=0.125 optim.critic_lr=0.25 optim.weight_decay=0.5 optim.max_grad_norm=2
        optim.warmup_steps=3 optim.schedule="cosine" optim.decay_steps=9 optim.final_lr_share=0.5
        learner.packing="rows" learner.micro_batch_tokens=777 learner.recompute_activations=true
        sampler.backend="vllm" sampler.max_batch_replies=7 sampler.cache_mb=64
        sampler.tensor_parallel=2 cluster.backend="ray" cluster.threads=3 cluster.learners=2
        cluster.samplers=1 cluster.address="127.0.0.1:9" cluster.interface="lo"
        cluster.rendezvous_port=2345 gateway.host="localhost" gateway.port=0
        gateway.collection="finish_enough_episodes" gateway.episode_timeout_seconds=5
        gateway.client_timeout_seconds=6 gateway.max_open_episodes=70 gateway.max_queued_groups=80
        gateway.max_body_mb=2 eval.episodes=9 eval.temperature=0.5 eval.repeats=2
        eval.capacity_share=0.5 log.wandb="offline" log.wandb_project="p" log.token_ids=true
        log.report=false check.device_gb=40 check.fetch_model=true""",
    "algo=ppo": """
        algo.critic.gamma=0.5 algo.critic.lam=0.25 algo.critic.turn_gamma=0.75
        algo.critic.warmup_steps=2""",
    "algo=gigpo": "algo.gigpo.gamma=0.5 algo.gigpo.step_weight=2",
    "sampler=api": """
        mode="collect" model.path="served" model.tiny=null sampler.base_url="http://127.0.0.1:9/v1"
        sampler.retries=1 collect.shards=3 collect.shard=2 collect.skip_ids="ids.txt"
        eval.agent="model" algo.critic=null algo.gigpo=null challenger=null skill=null""",
    "experiment=cocktail": """
        tasks.lake.env="frozen_lake" tasks.lake.env_args.size=5 tasks.lake.weight=3
        tasks.lake.schedule="cosine" tasks.lake.final_weight=4 tasks.lake.schedule_steps=5
        tasks.lake.rollout.episodes_per_group=3 tasks.lake.rollout.max_turns=2
        tasks.lake.rollout.history_turns=4 tasks.lake.rollout.max_reply_tokens=20
        tasks.lake.rollout.max_context_tokens=500 tasks.lake.rollout.require_think=false
        tasks.lake.rollout.format_penalty=-1 tasks.lake.rollout.short_think_penalty=-2
        tasks.lake.rollout.oversampling=1.5 challenger.kind="sokoban" challenger.task="sokoban"
        challenger.proposals_per_group=3 challenger.max_turns=2 challenger.target_pass_rate=0.5
        challenger.tolerance=0.25 challenger.pass_band=[0.25,0.75]""",
    "experiment=skill": """
        skill.style="pitfall" skill.attempts=2 skill.length_penalty=0.25 skill.reflexion=true
        skill.placebo="Care" skill.min_gain=0.5 skill.max_characters=99 skill.executor.path="e"
        skill.executor.backend="api" skill.executor.base_url="http://127.0.0.1:9/v1"
        skill.executor.temperature=0.5 skill.executor.max_reply_tokens=7 skill.teacher.path="t"
        skill.teacher.backend="api" skill.teacher.base_url="http://127.0.0.1:9/v2"
        skill.teacher.temperature=0.25 skill.teacher.max_reply_tokens=8""",
}


def recorded(command):
    own = CONFIGS["commands"][command]
    gone = own.get("without", "").split()
    kept = {key: value for key, value in flat(CONFIGS["default"]).items() if key not in gone}
    return kept | flat(own["set"])


def values(settings):
    pairs = (word.split("=") for word in settings.split())
    return {key: json.loads(value) for key, value in pairs}


def test_the_default_command_composes_as_it_did():
    assert_holds(composed(), flat(CONFIGS["default"]))


@pytest.mark.parametrize("command", CONFIGS["commands"])
def test_a_preset_composes_as_it_did(command):
    assert_holds(composed(command), recorded(command))


@pytest.mark.parametrize("name", SETTINGS)
def test_every_key_takes_its_value(name):
    preset = name if "=" in name else ""
    assert_holds(composed(preset, SETTINGS[name].replace('"', "")), values(SETTINGS[name]))


def test_those_settings_leave_out_no_key():
    known = {key for command in CONFIGS["commands"] for key in recorded(command)}
    given = {key for settings in SETTINGS.values() for key in values(settings)}
    assert not {key for key in known - given if key.split(".")[0] not in ("env", "tasks")}


def test_plus_signs_change_nothing_and_a_task_can_be_taken_out():
    config = composed("experiment=cocktail +run.seed=4 ++run.steps=5 tasks.bandit=null")
    assert_holds(config, {"run.seed": 4, "run.steps": 5, "tasks.lake.env": "frozen_lake"})
    assert not [key for key in config if key.startswith("tasks.bandit.")]


def test_a_users_presets_build_on_ours():
    for name, text in {
        "experiment/mine": "# @package _global_\ndefaults: [pomdp_tiny, _self_]\n"
        "run: {name: mine}\nrollout: {history_turns: 0}\n",
        "env/ladder": "name: ladder\nid: user_envs.py:Climb\ntop: 5\n",
    }.items():
        Path("own", name).parent.mkdir(parents=True)
        Path("own", f"{name}.yaml").write_text(text)
    wanted = {"run.name": "mine", "rollout.history_turns": 0, "run.steps": 80, "env.top": 5}
    assert_holds(composed("--config-dir own experiment=mine env=ladder"), wanted)


def test_a_command_line_of_ragen_is_translated():
    config = composed(
        "--config-name _2_pomdp_sokoban model_path=Qwen/Qwen2.5-3B-Instruct",
        "agent_proxy.max_context_window=1 trainer.total_training_steps=150",
    )
    assert_holds(config, recorded("experiment=pomdp_3b") | {"rollout.history_turns": 0})


@pytest.mark.parametrize("mistake", ["run.stepz=1", "run.steps=-1", "experiment=none", "steps"])
def test_a_mistake_gives_status_1_and_writes_nothing(mistake, capsys):
    assert status(mistake) == 1
    assert capsys.readouterr().err and not Path("runs").exists()


def test_the_scripts_of_a_checkout_start(tmp_path):
    for arguments in ([ROOT / "main.py", "--version"], ["-m", "analysis", "--help"]):
        done = python(*arguments, cwd=tmp_path)
        assert done.returncode == 0 and done.stdout
    assert python(ROOT / "main.py", "run.stepz=1", cwd=tmp_path).returncode == 1


# These keys may change between starts, so they move no folder. They spare the test a GPU library.
FREE = "cluster=inline cluster.learners=1 cluster.samplers=0 sampler=native gateway.port=0"
EACH_IN_ITS_FOLDER = """
import contextlib, io, json, sys
from pathlib import Path
from agent_trainer.cli import main

for folder, arguments in json.loads(sys.argv[1]).items():
    with contextlib.chdir(folder), contextlib.redirect_stderr(io.StringIO()) as printed:
        status = main(arguments)
        Path("result.json").write_text(json.dumps([status, printed.getvalue()]))
"""
NEED_BUBBLEWRAP = ("experiment=challenger_code", "experiment=challenger_workspace")


@pytest.fixture(scope="module")
def refused(tmp_path_factory, climber):
    """Another process gives each command while this one holds the lock of its old folder."""
    homes = {command: tmp_path_factory.mktemp("home") for command in FOLDERS}
    # The preflight of a skill run opens its executor, so a local model stands in under that name.
    shutil.copytree(climber, homes["experiment=skill"] / "HuggingFaceTB/SmolLM2-135M-Instruct")
    with ExitStack() as locks:
        for command, home in homes.items():
            bring_user_envs(home)
            (folder := home / "runs" / FOLDERS[command]).mkdir(parents=True)
            fcntl.lockf(locks.enter_context((folder / ".lock").open("a")), fcntl.LOCK_EX)
        jobs = {str(home): f"{c} {FREE} run.steps=1".split() for c, home in homes.items()}
        done = python(
            "-c", EACH_IN_ITS_FOLDER, json.dumps(jobs), cwd=tmp_path_factory.getbasetemp()
        )
    assert done.returncode == 0, done.stderr
    return homes


@pytest.mark.xdist_group("black_box_folders")
@pytest.mark.parametrize("command", FOLDERS)
def test_a_command_goes_to_the_folder_that_it_had(command, refused):
    if command in NEED_BUBBLEWRAP and not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    code, message = json.loads((refused[command] / "result.json").read_text())
    assert [folder.name for folder in (refused[command] / "runs").iterdir()] == [FOLDERS[command]]
    assert code == 1 and FOLDERS[command] in message
