"""An override gets a warning if, and only if, the other settings leave it idle."""

import pytest

from agent_trainer.cli import main

DATASET = "experiment=base env=dataset env.data=rows.jsonl"
API = "experiment=base mode=eval sampler=api sampler.base_url=http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("override", "idle_under", "used_under"),
    [
        ("rollout.require_think=false", "rollout.reply_format=raw", ""),
        ("rollout.history_turns=2", DATASET, ""),
        ("rollout.history_turns=0", "experiment=swarm_tiny", ""),
        ("rollout.max_turns=3", "experiment=cocktail", ""),
        ("rollout.temperature=0.5", "mode=eval", "mode=eval eval.temperature=1"),
        ("rollout.temperature=0.5", "experiment=base mode=eval", "experiment=base"),
        ("eval.temperature=0.5", "mode=collect", "mode=eval"),
        ("rollout.oversampling=2", "mode=collect", ""),
        ("gateway.collection=finish_enough_episodes", "", "experiment=swarm"),
        ("model.lora.alpha=4", "", "model.lora.rank=2"),
        ("model.template_args.enable_thinking=false", API, ""),
        ("model.tiny.layers=2", "model.path=a/b", ""),
        ("filter.prefer=smallest", "", "filter.strategy=top_p"),
        ("filter.scale_advantages=sqrt", "", "filter.resample_rounds=1"),
        ("filter.softmax=true", "filter.strategy=top_count", "filter.strategy=min_p"),
        ("correction.bounds=[0,3]", "", "correction.level=token"),
        ("algo.clip_low=0.1", "algo.surrogate=cispo", "algo.surrogate=mine.py:f"),
        ("algo.clip_high=0.1", "algo.surrogate=sapo", "algo.surrogate=cispo"),
        ("algo.sapo_tau=[1,2]", "", "algo.surrogate=sapo"),
        ("algo.clip_high=0.1", "experiment=base", "experiment=base algo.epochs=2"),
        ("optim.critic_lr=0.1", "", "algo=ppo"),
        ("optim.decay_steps=5", "optim.schedule=constant", "optim.schedule=cosine"),
        ("warm_start.lr=0.1", "warm_start.steps=0", ""),
        ("diagnostics.information_pairs=8", "", "diagnostics.information_every=1"),
        ("diagnostics.gradient_buckets=2", "", "diagnostics.gradients_every=1"),
    ],
)
def test_an_idle_key_gets_a_warning(capsys, override, idle_under, used_under):
    assert main([*used_under.split(), override, "--cfg", "job"]) == 0
    assert not capsys.readouterr().err
    assert main([*idle_under.split(), override, "--cfg", "job"]) == 0
    assert f"{override.partition('=')[0]} has no effect" in capsys.readouterr().err
