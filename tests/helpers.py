import asyncio
import json
import re
import sys
from pathlib import Path

from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.trajectory import Episode, Group, Turn

ROOT = Path(__file__).parent.parent
MAIN = [sys.executable, str(ROOT / "main.py")]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The default experiment, shrunk until a step takes a fraction of a second.
SMALL = [
    "cluster=inline",
    "model.device=cpu",
    "model.tiny.layers=2",
    "model.tiny.width=32",
    "model.tiny.heads=2",
    "env.solution_steps=[1,3]",
    "warm_start.steps=0",
    "warm_start.episodes_per_step=4",
    "rollout.groups_per_step=3",
    "rollout.episodes_per_group=4",
    "rollout.max_turns=3",
    "rollout.max_reply_tokens=40",
    "algo.minibatch_episodes=8",
    "algo.kl_coef=0",
    "algo.aggregation=token_mean",
    "optim.schedule=constant",
    "optim.weight_decay=0",
    "warm_start.random_action_share=0.2",
    "eval.episodes=8",
    "run.eval_every=0",
    "run.steps=2",
    "log.report=false",
]


def small_config(*overrides):
    return load_config([*SMALL, *overrides])


def train(folder, *overrides):
    return run(small_config(f"run.dir={folder}", *overrides))


def toy(name):
    """Overrides that choose one of the environments in `toy_envs.py`."""
    return ["env=custom", f"env.id={ROOT / 'tests' / 'toy_envs.py'}:{name}"]


def small_settings(*overrides):
    """For any environment but Sokoban."""
    return [*(s for s in SMALL if not s.startswith("env.")), *overrides]


def toy_settings(name):
    return small_settings(*toy(name))


def toy_config(name, *overrides):
    return load_config([*toy_settings(name), *overrides])


def jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def contents(folder):
    """Every file of a run folder, without timings, its own name and what was set aside."""
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    files = {name: data for name, data in files.items() if not name.endswith("checksums.json")}
    files = {name: data for name, data in files.items() if not name.startswith("set_aside/")}
    for name, data in files.items():
        if "/shard-" in name:  # Its header lists some notes in any order.
            header = 8 + int.from_bytes(data[:8], "little")
            files[name] = sorted(data[:header]), data[header:]
        if name.endswith("adapter_config.json"):
            files[name] = json.loads(data) | {"base_model_name_or_path": None}
    files["origin.json"] = json.loads(files["origin.json"])["inputs"]  # Without the commands.
    files["config.yaml"] = re.sub(rb"  dir: .*", b"", files["config.yaml"])
    files["metrics.jsonl"] = [
        {name: value for name, value in row.items() if not name.startswith(("time/", "memory/"))}
        for row in jsonl(folder / "metrics.jsonl")
    ]
    return files


def differing(one, other):
    """The names of the files in which two run folders differ."""
    first, second = contents(one), contents(other)
    return sorted(name for name in {*first, *second} if first.get(name) != second.get(name))


def weights(folder, step):
    return (folder / "checkpoints" / f"step_{step}" / "model" / "model.safetensors").read_bytes()


def episode(name, rewards, reply_lengths=None, **fields):
    turns = tuple(
        Turn("", "", (1, 2, n + 3), (5,) * length, reward_breakdown={"env": reward})
        for n, (reward, length) in enumerate(
            zip(rewards, reply_lengths or [2] * len(rewards), strict=True)
        )
    )
    return Episode(name, "problem", turns, **{"end_reason": "terminated", **fields})


def group(name, *rewards_by_episode):
    episodes = (episode(f"{name}-{n}", rewards) for n, rewards in enumerate(rewards_by_episode))
    return Group(name, "task", tuple(episodes))


def complete(engine, requests):
    done = engine.advance(dict(enumerate(requests)))
    while len(done) < len(requests):
        done |= engine.advance({})
    return [done[index] for index in range(len(requests))]


def wait(coroutine):
    return asyncio.run(coroutine)


HOOKS = ROOT / "tests" / "users_hooks.py"
ROWS = [{"prompt": f"Say {n}.", "answer": str(n)} for n in range(40)]
# `experiment=base`, shrunk in the same way as `SMALL`.
SMALL_BASE = [
    *("model=tiny", "model.tiny.layers=1", "model.tiny.width=16", "model.tiny.heads=1"),
    *("cluster=inline", "model.device=cpu", "optim.name=adamw", "log.report=false", "run.steps=2"),
    *("rollout.groups_per_step=2", "rollout.episodes_per_group=3", "rollout.max_reply_tokens=4"),
]


def write_rows(path, rows=ROWS):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def took_steps(run):
    return [row["step"] for row in run.metrics if row.get("train/grad_norm")]
