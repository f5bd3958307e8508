"""How new weights get from this process into vLLM's workers."""

import logging
import pickle
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor

from agent_trainer.errors import UserError
from agent_trainer.model.adapter_files import write_adapter
from agent_trainer.model.weights import Checksums, Weights, chunks
from agent_trainer.sampler import transfer

_log = logging.getLogger(__name__)


class Delivery:
    """Sends weights to vLLM. Each `send_` method returns the checksums that every worker got."""

    def __init__(self, tell: Callable[..., list[Any]], shares_gpu_memory: bool) -> None:
        """`tell` calls a method of `vllm_worker.Extension` in every worker."""
        self._tell, self._shares_gpu_memory = tell, shares_gpu_memory
        self._folder = tempfile.TemporaryDirectory(prefix="weights")
        self.adapter: tuple[str, int, str] | None = None  # The arguments of a `LoRARequest`.

    def send_weights(self, weights: Weights) -> list[Checksums]:
        self._tell("begin_weights")
        for chunk in chunks(weights, transfer.CHUNK_BYTES):
            if not self._sent_on_the_gpu(chunk):
                for file in transfer.write_weights(iter(chunk.items()), Path(self._folder.name)):
                    self._tell("take_file", str(file))
                    file.unlink()
        reports = self._tell("end_weights")
        if missing := sorted({name for _, names in reports for name in names}):
            raise UserError(
                f"vLLM found no weights for {', '.join(missing[:3])} among the learner's: "
                "use sampler=native for this model"
            )
        return [sums for sums, _ in reports]

    def send_adapter(self, weights: Weights, settings: dict[str, Any]) -> list[Checksums]:
        """Sends an adapter under a new number, since vLLM reads each number's files only once."""
        previous, number = self.adapter, self.adapter[1] + 1 if self.adapter else 1
        folder = Path(self._folder.name, str(number))
        write_adapter(dict(weights), settings, folder, base="")
        self.adapter = str(number), number, str(folder)
        received = self._tell("take_adapter", number, str(folder))
        if previous:
            shutil.rmtree(previous[2])
        return received

    def close(self) -> None:
        self._folder.cleanup()

    def _sent_on_the_gpu(self, chunk: dict[str, Tensor]) -> bool:
        if not (self._shares_gpu_memory and all(tensor.is_cuda for tensor in chunk.values())):
            return False
        try:
            self._tell("take_shared_memory", pickle.dumps(ipc_update(chunk)).hex())
        except (UserError, RuntimeError) as error:  # Some containers and allocators forbid it.
            _log.warning("vLLM cannot read this process's GPU memory, so it gets files: %s", error)
            self._shares_gpu_memory = False
        return self._shares_gpu_memory


def ipc_update(chunk: dict[str, Tensor]) -> dict[str, Any]:
    """The fields of vLLM's `IPCWeightTransferUpdateInfo`."""
    gpu = str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid)
    torch.cuda.synchronize()
    return {
        "names": list(chunk),
        "dtype_names": [str(tensor.dtype).removeprefix("torch.") for tensor in chunk.values()],
        "shapes": [list(tensor.shape) for tensor in chunk.values()],
        "ipc_handles": [{gpu: reduce_tensor(tensor)[1]} for tensor in chunk.values()],
    }
