"""A tiny Llama and its tokenizer, built on the spot and saved as an ordinary model folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from agent_trainer.config.schema import TinyConfig

_END = "<|end|>"
_ROLES = ["<|system|>", "<|user|>", "<|assistant|>"]
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_MAX_VOCABULARY = 2048
_EMBEDDING_STD, _HEAD_STD = 0.3, 0.1  # Large, so that the spelling outlasts the first updates.
_CENTRING = 0.8  # The share taken out of the mean vector of the tokens of one length.

# No token crosses these pieces: an answer, a line, or a |-separated field of a line. So a phrase
# or a row of a grid that the task repeats becomes one token, and a Sokoban reply takes nine.
_PIECES = r"(</\w+>)?<answer>\w+</answer>|(\s?<\w+>)?(\n| \| )?[^\n|<]*[^\n|< ]|\s?\S"


def build_tiny(
    folder: Path,
    texts: Iterable[str],
    config: TinyConfig,
    max_tokens: int,
    seed: int,
    tokenizer: Any = None,
) -> None:
    """Builds a tiny model with random weights, and saves it in `folder`.

    Unless a tokenizer is given, a byte-level BPE is fitted to `texts`. It can encode any text.
    """
    tokenizer = tokenizer or _train_tokenizer(texts)
    architecture = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=config.width,
        intermediate_size=2 * config.width,
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads,
        max_position_embeddings=max_tokens,
        # The usual 10,000 and 0.02 suit long texts and wide models.
        rope_parameters={"rope_type": "default", "rope_theta": 100.0},
        initializer_range=0.6 * config.width**-0.5,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = LlamaForCausalLM(architecture)
        vectors = _spelt_vectors(
            [str(tokenizer.decode([n])) for n in range(len(tokenizer))], config.width
        )
    with torch.no_grad():
        model.model.embed_tokens.weight.copy_(_EMBEDDING_STD * vectors)
        model.lm_head.weight.copy_(_HEAD_STD * vectors)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _spelt_vectors(tokens: list[str], width: int) -> torch.Tensor:
    """A token starts as a sum of random vectors, one for each character in its place.

    So two rows of a grid that differ in one cell start alike, and what the model learns about a
    cell holds for rows that it has rarely seen.
    """
    vectors = torch.zeros(len(tokens), width)
    for length in sorted(set(map(len, tokens))):
        ids = [n for n, token in enumerate(tokens) if len(token) == length]
        for place in range(length):
            _, which = torch.tensor([ord(tokens[n][place]) for n in ids]).unique(
                return_inverse=True
            )
            vectors[ids] += torch.randn(int(which.max()) + 1, width)[which]
        vectors[ids] -= _CENTRING * vectors[ids].mean(0)
    return vectors / vectors.std(1, keepdim=True)


def _train_tokenizer(texts: Iterable[str]) -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_PIECES), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=_MAX_VOCABULARY,
        special_tokens=[_END, *_ROLES],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    # A lone surrogate fails the episodes that hold it, and must not stop the run here.
    tokenizer.train_from_iterator((t.encode(errors="ignore").decode() for t in texts), trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=_END, pad_token=_END, chat_template=_CHAT_TEMPLATE
    )
