"""Our methods inside vLLM's worker processes. Only vLLM imports this."""

import os
import threading
import time
from typing import Any

import psutil
from safetensors.torch import load_file
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader import reload


class Extension:
    """The steps of vLLM's own `reload_weights`, which would want all weights in one call."""

    model_runner: Any
    vllm_config: Any

    def begin_weights(self) -> None:
        model = self.model_runner.get_model()
        self._awaited = {name for name, _ in model.named_parameters()}
        with set_current_vllm_config(self.vllm_config):
            reload.initialize_layerwise_reload(model)

    def take_weights(self, file: str) -> None:
        with set_current_vllm_config(self.vllm_config):
            loaded = self.model_runner.get_model().load_weights(load_file(file).items())
        # Some architectures do not say what they loaded. The log-prob check still covers them.
        self._awaited = set() if loaded is None else self._awaited - loaded

    def end_weights(self) -> list[str]:
        """Returns the weights that never came."""
        model = self.model_runner.get_model()
        with set_current_vllm_config(self.vllm_config):
            reload.finalize_layerwise_reload(model, self.vllm_config.model_config)
        return list(self._awaited)

    def end_with(self, pid: str) -> None:
        """Or this process would keep its GPU after the trainer was killed."""
        owner = psutil.Process(int(pid))

        def watch() -> None:
            try:
                while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(1)
            finally:
                os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
