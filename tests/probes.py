"""Functions that tests run inside a worker, through `call`."""

import torch

from agent_trainer.learner.optimizer import Optimizer
from agent_trainer.model.loading import load_model
from agent_trainer.model.sharding import whole
from agent_trainer.model.weights import plain_weights


def recorded(worker, method, *args):
    """The method's result, and the whole gradient of each optimizer step that it took."""
    gradients, step = [], Optimizer.step

    def recording(optimizer, lr):
        parts = [whole(p.grad).flatten() for p in optimizer._parameters.values()]
        gradients.append(torch.cat(parts))
        return step(optimizer, lr)

    Optimizer.step = recording
    try:
        return method(worker, *args), gradients
    finally:
        Optimizer.step = step


def learner_weights(worker):
    return torch.cat([tensor.flatten() for _, tensor in plain_weights(worker._model)])


def shard_sizes(worker):
    """How many of the policy's weights each learner holds."""
    return worker._ranks.gather(sum(p.to_local().numel() for p in worker._model.parameters()))


def loaded_shares(worker, path):
    """How many weights each learner has read, before FSDP2 has seen the model."""
    model = load_model(path, torch.device("cpu"), ranks=worker._ranks)
    return worker._ranks.gather(sum(p.to_local().numel() for p in model.parameters()))


def average_gradients(worker):
    """A fault: FSDP2's own default, which suits losses that are not weighted globally."""
    for module in worker._learner.policy.modules():
        if hasattr(module, "set_gradient_divide_factor"):
            module.set_gradient_divide_factor(2.0)


def spoil_the_second_sampler(worker):
    """A fault: one engine's rotary frequencies are wrong, which no weight sync repairs."""
    if worker._ranks.index == 1:
        worker._engine._model.model.rotary_emb.inv_freq.mul_(2)


def fail_on_the_second(worker):
    if worker._ranks.index == 1:
        raise torch.OutOfMemoryError
    worker._ranks.gather(None)
