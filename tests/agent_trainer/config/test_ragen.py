import pytest
import yaml

from agent_trainer.cli import main
from agent_trainer.config import ragen
from agent_trainer.config.compose import load_config
from agent_trainer.config.identity import training_settings
from agent_trainer.config.schema import flatten

ACTOR, ROLLOUT = "actor_rollout_ref.actor.", "actor_rollout_ref.rollout."
ENV = "custom_envs.POMDPSokoban.env_config."
JOB = f"""
    model_path=Qwen/Qwen2.5-3B-Instruct lora.rank=8 lora.alpha=64 algorithm.adv_estimator=grpo
    micro_batch_size_per_gpu=4 ppo_mini_batch_size=64 system.CUDA_VISIBLE_DEVICES=0
    agent_proxy.context_window_mode=limited_multi_turn agent_proxy.max_context_window=1
    es_manager.train.group_size=32 es_manager.format_penalty=-0.5
    es_manager.think_quality_penalty=0.3 {ACTOR}entropy_coeff=0.01 {ACTOR}use_kl_loss=True
    {ACTOR}kl_loss_coef=0.01 {ROLLOUT}max_model_len=4096 {ROLLOUT}response_length=256
    {ROLLOUT}rollout_filter_value=0.40 {ROLLOUT}gpu_memory_utilization=0.80
    {ENV}min_solution_steps=[4,8] {ENV}search_depth=100 trainer.n_gpus_per_node=1
    trainer.total_training_steps=150 trainer.save_freq=20 trainer.test_freq=20
    trainer.resume_mode=disable trainer.experiment_name=NAME trainer.rollout_data_dir=DIR
    trainer.default_local_dir=DIR
""".split()


@pytest.mark.parametrize("start", [["--config-name", "_2_pomdp_sokoban"], []])
@pytest.mark.parametrize("prefix", ["", "++"])
def test_the_3b_job_is_the_preset_without_memory(capsys, start, prefix):
    assert main([*start, *(prefix + argument for argument in JOB), "--cfg", "job"]) == 0
    printed = capsys.readouterr()
    settings, preset = yaml.safe_load(printed.out), load_config(["experiment=pomdp_3b_nomem"])
    assert training_settings(settings) == training_settings(preset)
    assert settings["run"] == preset.run.model_dump() | {"name": "NAME", "dir": "DIR"}
    assert all(f"RAGEN's {argument} " in printed.err for argument in JOB)
    assert "max_context_window=1 -> rollout.history_turns=0" in printed.err
    assert "search_depth=100 has no effect" in printed.err
    assert "env.solution_steps=[4,8] (a different task" in printed.err


CASES = [
    ("agent_proxy.max_context_window=-1", {"rollout.history_turns": None}),
    ("agent_proxy.max_context_window=3 rollout.history_turns=7", {"rollout.history_turns": 7}),
    (
        "agent_proxy.context_window_mode=full agent_proxy.max_context_window=2",
        {"rollout.history_turns": None},
    ),
    (
        "algorithm.gamma=0.9 algorithm.lam=0.8 algorithm.adv_estimator=gae "
        "algorithm.bi_level_gae=True algorithm.high_level_gamma=0.7",
        {"algo.critic.gamma": 0.9, "algo.critic.lam": 0.8, "algo.critic.turn_gamma": 0.7},
    ),
    (
        "algorithm.norm_adv_by_std_in_grpo=False algorithm.adv_estimator=grpo algorithm.gamma=0.9",
        {"algo.advantage": "dr_grpo", "algo.critic": None},
    ),
    (f"{ACTOR}use_kl_loss=False {ACTOR}kl_loss_coef=0.5", {"algo.kl_coef": 0}),
    (
        f"{ACTOR}optim.lr=2e-6 {ACTOR}clip_ratio_low=0.1 {ACTOR}clip_ratio_high=0.3 "
        f"{ACTOR}loss_agg_mode=token-mean algorithm.kl_ctrl.kl_coef=0.5",
        {
            "optim.lr": 2e-6,
            "algo.clip_low": 0.1,
            "algo.clip_high": 0.3,
            "algo.aggregation": "token_mean",
        },
    ),
    (
        f"{ROLLOUT}rollout_filter_strategy=top_k {ROLLOUT}rollout_filter_value=0.25 "
        f"{ROLLOUT}rollout_filter_type=smallest {ROLLOUT}rollout_filter_metric=entropy",
        {"filter.strategy": "top_fraction", "filter.prefer": "smallest", "filter.score": "entropy"},
    ),
    (
        f"{ROLLOUT}tensor_model_parallel_size=2 trainer.n_gpus_per_node=2 {ROLLOUT}temperature=0.5 "
        f"{ROLLOUT}max_num_batched_tokens=9 {ROLLOUT}enable_chunked_prefill=False",
        {"sampler.backend": "vllm", "sampler.tensor_parallel": 2, "rollout.temperature": 0.5},
    ),
    (
        "trainer.save_freq=-1 trainer.logger=['console'] trainer.project_name=p seed.train=4 "
        "seed.val=5 trainer.val_before_train=False",
        {"run.save_every": 0, "log.wandb": "disabled", "log.wandb_project": "p", "run.seed": 4},
    ),
    (
        f"{ENV}partial_obs_window=2 {ENV}show_position=False agent_proxy.max_actions_per_turn=3",
        {"env.view_radius": 2, "env.show_position": False, "env.actions_per_turn": 3},
    ),
    (
        "agent_proxy.max_turn=9 agent_proxy.enable_think=False es_manager.train.env_groups=5 "
        "es_manager.val.env_groups=6",
        {
            "rollout.max_turns": 9,
            "rollout.require_think": False,
            "rollout.groups_per_step": 5,
            "eval.episodes": 6,
        },
    ),
]


@pytest.mark.parametrize(("arguments", "expected"), CASES)
def test_overrides_become_ours(arguments, expected):
    settings = flatten(load_config(ragen.translate(arguments.split(), None)[0]))
    assert {key: settings[key] for key in expected} == expected


def test_those_cases_cover_the_table():
    used = [*JOB, *(word for arguments, _ in CASES for word in arguments.split())]
    assert {argument.partition("=")[0] for argument in used} >= ragen._TABLE.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trainer.save_frq=2", "Did you mean trainer.save_freq?"),
        ("agent_proxy.max_context_window=0", "give 1 or more"),
        ("agent_proxy.max_context_window=two", "one whole number"),
        ("algorithm.adv_estimator=remax", "Choose from grpo"),
        ("algorithm.adv_estimator=grpo algo=dr_grpo", "partly undone"),
        ("--config-name _1_bandit", "choose an experiment="),
    ],
)
def test_what_cannot_be_translated_is_an_error(capsys, arguments, message):
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err
