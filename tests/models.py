"""Small random models, and what stock transformers computes with them, one row at a time."""

import copy
import functools

import torch
import transformers

from agent_trainer.learner.learner import Learner, LearnerSettings, Passes
from agent_trainer.model.trial import enable_trees
from agent_trainer.trajectory import Sample
from tests.helpers import small_config

VOCABULARY = 24
TREE_ARCHITECTURES = ["llama", "qwen2", "qwen3", "gpt2"]

_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
_SHAPES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "mistral": _SHAPE | {"sliding_window": 6},
    "gemma2": _SHAPE | {"sliding_window": 6, "final_logit_softcapping": 2.0},
    "granite": _SHAPE | {"logits_scaling": 3.0, "attention_multiplier": 0.2},
}


def stock_model(architecture, device="cpu", **changes):
    ids = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
    shape = _SHAPES.get(architecture, _SHAPE) | ids | {"initializer_range": 0.2} | changes
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **shape)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return model.to(device).eval()


def model_pair(architecture, device="cpu", **changes):
    """A stock model, and a copy of it that runs on trees."""
    stock = stock_model(architecture, device, **changes)
    ours = copy.deepcopy(stock)
    assert enable_trees(ours, 1024) is None
    return stock, ours


cached_pair = functools.cache(model_pair)
_cached_config = functools.cache(small_config)


def stock_distributions(model, prompt, reply, temperature=1.0):
    logits = model(torch.tensor([prompt + reply], device=model.device)).logits[0]
    return (logits[len(prompt) - 1 : -1] / temperature).log_softmax(-1)


def stock_logprobs(model, prompt, reply, temperature=1.0):
    return stock_distributions(model, prompt, reply, temperature)[range(len(reply)), list(reply)]


def count_tokens(model):
    """A list that gets the number of tokens in each of the model's passes."""
    counts = []
    model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: counts.append(ids[0].numel())
    )
    return counts


def flat_gradient(network):
    parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in network.parameters()]
    gradient = torch.cat([part.flatten() for part in parts])
    network.zero_grad()
    return gradient


def flat_weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def learner_for(model, *overrides, temperature=1.0, reference=None):
    config = _cached_config("algo.minibatch_episodes=null", "optim.name=adamw", *overrides)
    budget, as_trees = config.learner.micro_batch_tokens, config.learner.packing == "tree"
    settings = LearnerSettings(
        config.algo,
        config.optim,
        Passes(budget),
        as_trees,
        temperature,
        10,
        config.model.dtype,
        config.applied_correction,
        config.rollout.max_context_tokens,
    )
    learner = Learner(model, settings)
    learner.begin_rl(reference)
    return learner


def conversations(rng, history, episodes=3, max_turns=4, system_tokens=20):
    """Episodes with a shared system prompt. Few token values, so branches part at odd places."""

    def tokens(most):
        return tuple(rng.choices(range(4), k=rng.randint(1, most)))

    system, samples = tuple(rng.choices(range(VOCABULARY), k=system_tokens)), []
    for episode in range(episodes):
        past = []
        for turn in range(rng.randint(1, max_turns)):
            observation, reply = tokens(12), tokens(9)
            window = past if history is None else past[max(0, len(past) - history) :]
            advantages = tuple(rng.gauss(0, 1) for _ in reply)
            prompt = system + sum(window, ()) + observation
            samples.append(Sample(str(episode), turn, prompt, reply, None, advantages, advantages))
            past.append(observation + reply)
    return samples
