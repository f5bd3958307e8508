"""LoRA runs: what their checkpoints hold, and that each reproduces the policy."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import agent_trainer as at
from agent_trainer.cli import main
from agent_trainer.errors import UserError
from agent_trainer.store.adapters import adapter_settings
from tests.helpers import jsonl, train
from tests.models import stock_logprobs

LORA = ["model.lora.rank=4", "optim.name=adamw", "algo.kl_coef=0.01", "rollout.temperature=1.0"]
LORA += ["run.save_every=1", "run.keep_last=9", "log.token_ids=true", "optim.lr=3e-3"]
ONLY = "model.lora.adapter_only=true"
WARM = ["warm_start.steps=3", "warm_start.lr=1e-2"]


def adapter(run, step):
    return run / "checkpoints" / f"step_{step}" / "adapter"


def adapter_bytes(run, step):
    return {
        n: t.tolist()
        for n, t in load_file(adapter(run, step) / "adapter_model.safetensors").items()
    }


def gap_to_the_sampler(model, run, step):
    """Between a model and the log-probs that the weights of `step` really sampled with."""
    rows = [row for row in jsonl(run / "traj" / f"{step + 1}.jsonl") if row["turn"] == 0]
    found = [stock_logprobs(model, row["input_ids"], row["output_ids"]) for row in rows]
    return float(
        (torch.cat(found) - torch.tensor([p for r in rows for p in r["logprobs"]]))
        .abs()
        .mean()
        .detach()
    )


def declared_base(folder):
    name = json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


@pytest.fixture
def base(tmp_path, warm_model):
    """A model folder of the user's own, and so not one in a run."""
    return shutil.copytree(warm_model, tmp_path / "mine")


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_the_adapter_on_its_declared_base_is_the_policy_after_a_warm_start(
    tmp_path, base, dtype, limit
):
    run = train(tmp_path / "run", f"model.path={base}", f"model.dtype={dtype}", *LORA, ONLY, *WARM)
    assert not list(run.rglob("model*.safetensors"))
    assert gap_to_the_sampler(declared_base(adapter(run, 1)), run, 1) > 3 * limit
    for step in (0, 1):
        wrapped = peft.PeftModel.from_pretrained(
            declared_base(adapter(run, step)), adapter(run, step)
        )
        assert gap_to_the_sampler(wrapped.get_base_model(), run, step) < limit
    assert jsonl(run / "metrics.jsonl")[2]["train/kl"] > 0
    assert main(["merge", str(adapter(run, 1).parent), str(tmp_path / "merged")]) == 0
    for folder in (tmp_path / "merged", adapter(run, 1)):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        assert gap_to_the_sampler(model, run, 1) < limit
        assert transformers.AutoTokenizer.from_pretrained(folder).chat_template
    assert at.open_run(run).model_path == adapter(run, 2)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("kinds", [(True, True), (True, False), (False, True), (False, False)])
def test_a_run_resumes_exactly_whatever_its_checkpoints_hold(tmp_path, base, kinds, dtype):
    settings = [f"model.path={base}", f"model.dtype={dtype}", *LORA, *WARM]
    whole = train(tmp_path / "whole", *settings)
    for steps, only in enumerate(kinds, 1):
        train(tmp_path / "run", *settings, f"run.steps={steps}", f"model.lora.adapter_only={only}")
        assert (adapter(tmp_path / "run", steps).with_name("model")).exists() != only
    assert adapter_bytes(tmp_path / "run", 2) == adapter_bytes(whole, 2) != adapter_bytes(whole, 1)


def test_a_run_keeps_a_base_that_would_not_stay_and_can_be_moved_forked_and_evaluated(tmp_path):
    settings = [*LORA, ONLY, *WARM]
    expected = adapter_bytes(train(tmp_path / "whole", *settings), 2)
    moved = train(tmp_path / "run", *settings, "run.steps=1").rename(tmp_path / "moved")
    fork = train(tmp_path / "fork", *settings, f"run.fork_from={moved}")
    assert adapter_bytes(train(moved, *settings), 2) == expected
    shutil.rmtree(moved)
    assert gap_to_the_sampler(declared_base(adapter(fork, 2)), fork, 1) > 1e-3
    assert main(["merge", str(fork), str(tmp_path / "merged")]) == 0
    outputs = [
        [
            row["output"]
            for row in jsonl(
                train(tmp_path / f"eval{n}", "mode=eval", f"model.path={path}") / "eval" / "0.jsonl"
            )
        ]
        for n, path in enumerate([fork, tmp_path / "merged", fork / "base"])
    ]
    assert outputs[0] == outputs[1] != outputs[2]


def test_a_checkpoint_with_a_whole_model_needs_nothing_else(tmp_path, base):
    settings = [f"model.path={base}", "model.dtype=bfloat16", *LORA, *WARM]
    run = train(tmp_path / "run", *settings, "run.steps=1")
    alone = shutil.copytree(adapter(run, 1).parent, tmp_path / "alone")
    shutil.rmtree(run)
    shutil.rmtree(base)
    assert jsonl(train(tmp_path / "fork", *settings, f"run.fork_from={alone}") / "traj" / "2.jsonl")


def test_training_goes_on_from_an_adapter_or_says_why_it_cannot(tmp_path, base):
    first = train(tmp_path / "first", f"model.path={base}", *LORA, ONLY, *WARM, "run.steps=1")
    policy = transformers.AutoModelForCausalLM.from_pretrained(adapter(first, 1))
    for rank in (0, 4):
        run = train(tmp_path / str(rank), f"model.path={first}", *LORA, f"model.lora.rank={rank}")
        assert gap_to_the_sampler(policy, run, 0) < 1e-4
    for change in ("model.lora.rank=2", "model.lora.alpha=3"):
        with pytest.raises(UserError, match="agent-trainer merge"):
            train(tmp_path / change, f"model.path={first}", *LORA, change)


def test_bfloat16_takes_a_checkpoints_adapter_and_not_its_merged_model(tmp_path, base, capsys):
    first = train(tmp_path / "first", f"model.path={base}", *LORA, *WARM, "run.steps=1")
    settings = [f"model.path={first}", "model.dtype=bfloat16", *LORA, "run.steps=0"]
    assert adapter_bytes(train(tmp_path / "same", *settings), 0) == adapter_bytes(first, 1)
    assert "rounding" not in capsys.readouterr().err
    train(tmp_path / "other", *settings, "model.lora.rank=2")
    assert "rounding this merged model" in capsys.readouterr().err


def test_a_resumed_run_keeps_the_tokenizer_of_the_adapter_that_it_began_with(tmp_path, base):
    first = train(tmp_path / "first", f"model.path={base}", *LORA, ONLY, "run.steps=0")
    template = (own := shutil.copytree(adapter(first, 0), tmp_path / "own")) / "chat_template.jinja"
    template.write_text("Hello" + template.read_text())
    for steps in (1, 2):
        run = train(tmp_path / "run", f"model.path={own}", *LORA, ONLY, f"run.steps={steps}")
    assert jsonl(run / "traj" / "2.jsonl")[0]["input"].startswith("Hello")


def test_a_base_that_has_changed_or_gone_is_named(tmp_path, base, capsys):
    settings = [f"model.path={base}", *LORA, ONLY]
    run = train(tmp_path / "run", *settings, "run.steps=1")
    weights = load_file(base / "model.safetensors")
    weights = {name: t * 1.1 if "0.mlp.up" in name else t.clone() for name, t in weights.items()}
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match="have changed since the adapter"):
        train(run, *settings)
    shutil.rmtree(base)
    assert main(["merge", str(run), str(tmp_path / "merged")]) == 1
    assert "which is gone" in capsys.readouterr().err and not (tmp_path / "merged").exists()


def test_merge_refuses_a_whole_model_and_a_folder_in_use(tmp_path, base, capsys):
    assert main(["merge", str(base), str(tmp_path / "out")]) == 1
    assert "no adapter" in capsys.readouterr().err
    run = train(tmp_path / "run", f"model.path={base}", *LORA, ONLY, "run.steps=1")
    assert main(["merge", str(run), str(base)]) == 1
    assert "exists already" in capsys.readouterr().err


@pytest.mark.parametrize("settings", [{"r": "8"}, {"r": None}, {"r": 8.0}, {"lora_alpha": "n/a"}])
def test_a_rank_or_an_alpha_that_is_no_number_is_named(tmp_path, settings):
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
    with pytest.raises(UserError, match=f"has {next(iter(settings))}: .* a plain number"):
        adapter_settings(tmp_path)
