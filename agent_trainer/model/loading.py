"""Load a causal language model, and find out whether prefix trees can serve it."""

import json
from collections.abc import Iterable
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download, try_to_load_from_cache
from safetensors import SafetensorError
from torch import Tensor, nn

from agent_trainer.errors import UserError, one_line
from agent_trainer.model.attention import IMPLEMENTATION, TreeAttention, hidden_states
from agent_trainer.model.lora import plain_weights
from agent_trainer.model.products import linear, use_onednn
from agent_trainer.model.tree import build_tree

transformers.logging.disable_progress_bar()

# transformers types its Auto classes too loosely for a stricter name to check anything.
CausalLM = Any
Tokenizer = Any


def _from_pretrained(auto_class: Any, path: str | Path, **options: Any) -> Any:
    if str(path).startswith(("/", ".")) and not Path(path).is_dir():
        raise UserError(f"there is no model folder at {path}: correct model.path")
    try:
        return auto_class.from_pretrained(path, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError, UnpicklingError) as error:
        raise UserError(
            f"cannot load a model from {path}: model.path must be a hub name or a folder with a "
            f"causal language model and its tokenizer. {one_line(error)[:250]}"
        ) from error


def load_tokenizer(path: str | Path) -> Tokenizer:
    return _from_pretrained(transformers.AutoTokenizer, path)


def check_same_tokens(path: str, policy: str | Path) -> None:
    """Another model can score the policy's token ids only if they mean the same to it."""
    theirs, ours = (load_tokenizer(one).get_vocab() for one in (path, policy))
    if any(theirs.get(token) != index for token, index in ours.items()):
        raise UserError(
            f"{path} has another tokenizer than the policy, so it cannot score the policy's "
            "tokens: choose a model of the same family"
        )


def load_model_config(path: str | Path) -> Any:
    return _from_pretrained(transformers.AutoConfig, path).get_text_config()


def fetch_weights(name: str) -> str:
    """Into the hub's cache, with all that loading needs. Returns the folder."""
    wanted = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
    try:
        folder = snapshot_download(name, allow_patterns=wanted, ignore_patterns="*/*")
    except Exception as error:  # Each release of the hub's client has its own kinds.
        raise UserError(
            f"cannot download {name}: run this where the hub can be reached. "
            f"{one_line(error)[:250]}"
        ) from error
    if not any(Path(folder).glob("*.safetensors")):
        raise UserError(f"{name} has no safetensors weights: get them with `hf download {name}`")
    return folder


def weights_are_at_hand(path: str) -> bool:
    """Whether a model loads with no download: it is a folder, or it is in the hub's cache."""
    if Path(path).is_dir():
        return True
    single, index = (
        try_to_load_from_cache(path, f"model.safetensors{end}") for end in ("", ".index.json")
    )
    if not isinstance(index, str):
        return isinstance(single, str)
    shards = set(json.loads(Path(index).read_bytes())["weight_map"].values())
    return all(Path(index).with_name(shard).exists() for shard in shards)


def empty_model(architecture: Any) -> CausalLM:
    """Shapes with no storage."""
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(architecture)


def kv_values_per_token(architecture: Any) -> int:
    heads = architecture.num_attention_heads
    width = getattr(architecture, "head_dim", None) or architecture.hidden_size // heads
    key_heads = getattr(architecture, "num_key_value_heads", None) or heads
    return 2 * architecture.num_hidden_layers * key_heads * width


def load_end_ids(path: str | Path) -> list[int]:
    """The tokens that the model's publisher names as ending a reply."""
    try:
        ends = transformers.GenerationConfig.from_pretrained(path).eos_token_id
    except OSError:  # That file is optional.
        ends = getattr(load_model_config(path), "eos_token_id", None)
    return [ends] if isinstance(ends, int) else list(ends or ())


def load_model(path: str | Path, device: torch.device) -> CausalLM:
    """In float32 and in evaluation mode for good: dropout would part learner from sampler."""
    model = _from_pretrained(transformers.AutoModelForCausalLM, path, dtype=torch.float32)
    use_onednn(model.to(device))
    return model.eval()


def save_model(model: CausalLM, folder: Path, writes: bool) -> None:
    """As a stock model. All learners help to gather it, and one `writes`."""
    tied = dict(model.named_parameters(remove_duplicate=False)).keys() - dict(
        model.named_parameters()
    )
    weights = {name: t.cpu() for name, t in plain_weights(model) if writes and name not in tied}
    if writes:
        model.save_pretrained(folder, state_dict=weights)


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("model.device=cuda, but torch sees no GPU here: set model.device=auto")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def layer_matrices(parameters: Iterable[tuple[str, nn.Parameter]]) -> list[nn.Parameter]:
    """The matrices inside the numbered layers; not embeddings, heads, norms or biases."""
    return [p for name, p in parameters if p.ndim == 2 and any(map(str.isdigit, name.split(".")))]


def head_logits(model: CausalLM, hidden: Tensor) -> Tensor:
    return adjust_logits(model, linear(hidden, *model.get_output_embeddings().parameters()))


def adjust_logits(model: CausalLM, logits: Tensor) -> Tensor:
    """The scaling and capping that some architectures add to their output head."""
    config = model.config.get_text_config()
    scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
    if scale != 1:
        logits = logits * scale
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = cap * torch.tanh(logits / cap)
    return logits


@torch.no_grad()
def enable_trees(model: CausalLM, max_tokens: int) -> str | None:
    """Switch the model to our attention. Returns None, or why it must keep to plain rows.

    There is no list of architectures: a small tree has to match the stock forward pass.
    """
    sequences = [(3, 1, 4, 1, 5), (3, 1, 2, 7, 6)]
    rows = torch.tensor(sequences, device=model.device)
    expected = model.base_model(input_ids=rows, use_cache=False).last_hidden_state
    if not _close(head_logits(model, expected), model(input_ids=rows, use_cache=False).logits):
        raise UserError(
            f"{type(model).__name__} computes its logits in a way that the learner cannot "
            "reproduce from its output head: choose another model.path"
        )
    if reason := _limited_attention(model.config.get_text_config(), max_tokens):
        return reason
    stock = model.config._attn_implementation
    tree = build_tree(sequences)
    ids, positions = (
        torch.from_numpy(a)[None].to(model.device) for a in (tree.ids, tree.positions)
    )
    try:
        model.set_attn_implementation(IMPLEMENTATION)
        hidden = hidden_states(model.base_model, ids, positions, TreeAttention(tree, model.device))
        if _close(torch.stack([hidden[0, path] for path in tree.paths]), expected):
            return None
        reason = "a trial tree gave other results than plain rows"
    except Exception as error:  # Whatever the architecture raises is the answer.
        reason = f"a trial tree raised {one_line(error)}"
    model.set_attn_implementation(stock)
    return reason


def _limited_attention(config: Any, max_tokens: int) -> str | None:
    """Windows and caps that a short trial would not reach."""
    kinds = set(getattr(config, "layer_types", None) or ["sliding_attention"]) - {"full_attention"}
    if (getattr(config, "sliding_window", None) or max_tokens) >= max_tokens:
        kinds.discard("sliding_attention")
    if getattr(config, "attn_logit_softcapping", None):
        kinds.add("capped_attention")
    return f"it has {' and '.join(sorted(kinds))} layers" if kinds else None


def _close(actual: Tensor, expected: Tensor) -> bool:
    return bool((actual - expected).norm() <= 1e-4 * expected.norm())
