"""Our methods inside vLLM's worker processes. Only vLLM imports this."""

import os
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import psutil
import torch
from safetensors.torch import load_file
from vllm.config import set_current_vllm_config
from vllm.lora.lora_model import LoRAModel
from vllm.lora.request import LoRARequest
from vllm.model_executor.model_loader import reload
from vllm.platforms import current_platform

from agent_trainer.model.weights import Checksums, Weights, checksum, summed


class Extension:
    """The methods through which a vLLM worker takes new weights.

    vLLM fuses and repacks what it loads, so checksums are taken as tensors enter its loader.
    """

    model_runner: Any
    vllm_config: Any
    weight_transfer_engine: Any

    def begin_weights(self) -> None:
        """Starts a reload of the weights.

        This method and the next three split up vLLM's `reload_weights`, which wants all the weights
        in one call.
        """
        model = self.model_runner.get_model()
        self._awaited = {name for name, _ in model.named_parameters()}
        self._sums: Checksums = {}
        staged = [layer for layer in model.modules() if not _is_written_directly(layer)]
        with set_current_vllm_config(self.vllm_config):
            reload.initialize_layerwise_reload(SimpleNamespace(modules=lambda: staged))

    def take_file(self, file: str) -> None:
        with self._loading() as model:
            model.load_weights(load_file(file).items())

    def take_shared_memory(self, update: str) -> None:
        """Loads weights through vLLM's IPC engine. The trainer that started us pickled `update`."""
        with self._loading():
            self.weight_transfer_engine.update_weights(pickle.loads(bytes.fromhex(update)))

    def end_weights(self) -> tuple[Checksums, list[str]]:
        """Ends the reload. Returns the checksums that came, and the weights that never did."""
        model = self.model_runner.get_model()
        with set_current_vllm_config(self.vllm_config):
            reload.finalize_layerwise_reload(model, self.vllm_config.model_config)
        if current_platform.is_cpu():
            _pack_experts(model)
        return self._sums, list(self._awaited)

    def take_adapter(self, number: int, folder: str) -> Checksums:
        """Loads an adapter in place of the previous one. Returns its tensors' checksums."""
        sums: Checksums = {}
        build = LoRAModel.from_lora_tensors

        def summing(*, tensors: dict[str, Any], **others: Any) -> Any:
            sums.update({name: checksum(tensor) for name, tensor in tensors.items()})
            return build(tensors=tensors, **others)

        with patch.object(LoRAModel, "from_lora_tensors", summing):
            self.model_runner.add_lora(LoRARequest(str(number), number, folder))
        return sums

    def end_with(self, pid: str) -> None:
        """Exits when the process `pid` ends, so that a killed trainer leaves no GPU held."""
        owner = psutil.Process(int(pid))

        def watch() -> None:
            try:
                while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(1)
            finally:
                os._exit(1)

        threading.Thread(target=watch, daemon=True).start()

    @contextmanager
    def _loading(self) -> Iterator[Any]:
        model = self.model_runner.get_model()
        load = model.load_weights

        def summing(weights: Weights) -> None:
            weights = summed(weights, self._sums)
            if not any(name.endswith("lm_head") for name, _ in model.named_modules()):
                # The model uses its embeddings as the head, and would refuse a tied one.
                weights = (one for one in weights if one[0] != "lm_head.weight")
            with torch.no_grad():
                loaded = load(weights)
            # Some architectures do not say what they loaded. The log-prob check covers them.
            self._awaited = set() if loaded is None else self._awaited - loaded

        with (
            set_current_vllm_config(self.vllm_config),
            patch.object(model, "load_weights", summing),
        ):
            yield model


def _is_written_directly(layer: Any) -> bool:
    """Whether the layer has sinks, or experts with biases, which a staged reload would lose.

    vLLM copies those in without going through its loaders.
    """
    return any(name in ("sinks", "w13_bias") for name, _ in layer.named_parameters(recurse=False))


def _pack_experts(model: Any) -> None:
    """Puts the experts into the CPU kernel's layout, which vLLM does only at the first load."""
    for layer in model.modules():
        kernel = getattr(getattr(layer, "quant_method", None), "moe_kernel", None)
        if kernel is not None and hasattr(layer, "w13_weight"):
            kernel.fused_experts.process_weights_after_loading(layer)
