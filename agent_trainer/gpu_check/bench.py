"""What the checks share: the device, random models that fit it, and an agent's workload."""

import gc
import random
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from agent_trainer.cluster.memory import estimate_bytes
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.compose import load_config
from agent_trainer.config.schema import Config
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.gpu_check.report import SkippedError
from agent_trainer.model.architecture import empty_model
from agent_trainer.model.sharding import ALONE, Ranks
from agent_trainer.trajectory import Ids, Sample

SHALLOW = 2  # Layers of the model in checks that depth would only slow down.
_ROOM = 0.85  # The share of the free memory, and of the free disk, that a check may plan on.
_SMALL_CARD_BYTES = 40e9


@dataclass(frozen=True)
class Size:
    """A model's shape, and how many tokens an agent's episodes have."""

    name: str
    shape: dict[str, Any]
    layers: int
    episodes: int
    turns: int
    system_tokens: int
    observation_tokens: int
    reply_tokens: int


REAL = Size(
    name="Qwen2.5-3B",
    shape={
        "vocab_size": 151_936,
        "hidden_size": 2048,
        "intermediate_size": 11_008,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
    },
    layers=36,
    episodes=32,
    turns=6,
    system_tokens=450,
    observation_tokens=35,
    reply_tokens=128,
)
TINY = Size(
    name="a tiny Qwen2",
    shape={
        "vocab_size": 320,
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    },
    layers=3,
    episodes=4,
    turns=3,
    system_tokens=40,
    observation_tokens=5,
    reply_tokens=8,
)


@dataclass(frozen=True)
class Bench:
    device: torch.device
    size: Size
    scratch: Path

    def config(self, *overrides: str) -> Config:
        """`experiment=pomdp_3b`, with this workload in the place of its episodes."""
        size, small = self.size, self._free_bytes() < _SMALL_CARD_BYTES
        settings = (
            f"experiment=pomdp_3b cluster=inline sampler=native model.device={self.device.type} "
            f"run.eval_every=0 rollout.groups_per_step=1 rollout.max_turns={size.turns} "
            f"rollout.episodes_per_group={size.episodes} optim.lr=1e-5 "
            f"rollout.max_reply_tokens={size.reply_tokens} rollout.max_context_tokens=1024 "
            f"learner.micro_batch_tokens={4096 if small else 16_384}"
        )
        return load_config([*settings.split(), *overrides])

    def architecture(self, layers: int) -> Any:
        return transformers.Qwen2Config(
            num_hidden_layers=layers, tie_word_embeddings=True, **self.size.shape
        )

    def estimate(self, config: Config, layers: int) -> float:
        on_gpu, prompt = self.device.type == "cuda", self.size.system_tokens
        parts = estimate_bytes(config, self.architecture(layers), False, on_gpu, prompt)
        return sum(parts.values())

    def fitting_layers(self, config: Config) -> int:
        """As many layers as the device can train under `config`, and as the disk can hold."""
        for layers in range(self.size.layers, 0, -1):
            if self.estimate(config, layers) <= _ROOM * self._free_bytes() and (
                self._folder(layers).exists() or self.disk_holds(layers, 2)
            ):
                return layers
        raise SkippedError("not even one layer fits the free memory and the free disk")

    def disk_holds(self, layers: int, bytes_each: int) -> bool:
        """Whether there is room for this many bytes for each of the model's weights."""
        needed = bytes_each * empty_model(self.architecture(layers)).num_parameters()
        return needed <= _ROOM * shutil.disk_usage(self.scratch).free

    def model(self, layers: int) -> str:
        """A folder with random weights in bfloat16, which is written when it is first asked for."""
        if not (folder := self._folder(layers)).exists():
            torch.manual_seed(0)
            with self.device:
                model = transformers.AutoModelForCausalLM.from_config(
                    self.architecture(layers), dtype=torch.bfloat16
                )
            model.save_pretrained(folder)
            del model
            self.free_memory()
        return str(folder)

    def worker(self, config: Config, layers: int, ranks: Ranks = ALONE, path: str = "") -> Worker:
        """A worker that is ready for RL. It has the weights at `path`, if that is given."""
        worker, model = Worker(self.device.type, ranks), self.model(layers)
        _, no_trees = worker.load(WorkerSettings.of(config), path or model)
        if no_trees:
            raise RuntimeError(f"the trial at start-up refused trees: {no_trees}")
        worker.begin_rl(Path(model))
        return worker

    def samples(self, episodes: int | None = None, vocabulary: int | None = None) -> list[Sample]:
        """Episodes of random tokens. Each prompt has the system prompt and the previous turn."""
        rng, size, samples = random.Random(0), self.size, []

        def tokens(count: int) -> Ids:
            return tuple(rng.choices(range(vocabulary or size.shape["vocab_size"]), k=count))

        system, opening = tokens(size.system_tokens), tokens(size.observation_tokens)
        for episode in range(episodes or size.episodes):
            past: Ids = ()
            observation, advantage = opening, (-1.0, 1.0)[episode % 2]
            for turn in range(size.turns):
                reply = tokens(rng.randint(size.reply_tokens // 2, size.reply_tokens))
                prompt, advantages = system + past + observation, (advantage,) * len(reply)
                samples.append(Sample(str(episode), turn, prompt, reply, None, advantages))
                past, observation = observation + reply, tokens(size.observation_tokens)
        return samples

    def timed(self, work: Callable[[], Any]) -> tuple[float, Any]:
        """Runs `work`. Returns the seconds until the device finished it, and its result."""
        self._wait()
        started, result = time.perf_counter(), work()
        self._wait()
        return time.perf_counter() - started, result

    def free_memory(self) -> None:
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def _free_bytes(self) -> float:
        return torch.cuda.mem_get_info()[0] if self.device.type == "cuda" else float("inf")

    def _folder(self, layers: int) -> Path:
        return self.scratch / f"layers_{layers}"

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()


def flat(by_sample: dict[Any, Any], samples: Sequence[Sample]) -> torch.Tensor:
    """A worker's values for the samples, as one row."""
    return torch.cat([torch.as_tensor(by_sample[sample.key]) for sample in samples])
