"""Opens a model's tokenizer and chat template, and checks that they suit the config."""

import logging
from pathlib import Path

from agent_trainer.chat.template import Chat
from agent_trainer.config.schema import Config
from agent_trainer.data.tool_use import check_tool_calls
from agent_trainer.errors import UserError
from agent_trainer.model.loading import (
    Tokenizer,
    check_same_tokens,
    load_end_ids,
    load_model_config,
    load_tokenizer,
)
from agent_trainer.training.first_weights import named_model
from envs.files import MAX_SETTINGS_MIB, read_text

_log = logging.getLogger(__name__)


def open_chat(config: Config, path: str) -> tuple[Tokenizer, Chat]:
    limit = getattr(load_model_config(path), "max_position_embeddings", None)
    if limit and config.rollout.max_context_tokens > limit:
        raise UserError(
            f"the model has {limit} positions: lower rollout.max_context_tokens to that"
        )
    tokenizer = load_tokenizer(path)
    if config.model.chat_template:
        template = Path(config.model.chat_template).expanduser()
        try:
            tokenizer.chat_template = read_text(template, MAX_SETTINGS_MIB)
        except ValueError as error:
            raise UserError(f"model.chat_template must be a Jinja file: {error}") from error
    for name in config.model.template_args:
        if name not in str(tokenizer.chat_template):
            _log.warning(
                "model.template_args.%s has no effect: the chat template does not use it", name
            )
    if config.trains and config.algo.teacher:
        check_same_tokens(named_model(config.algo.teacher.path), path)
    chat = Chat(tokenizer, config.model.template_args, load_end_ids(path))
    check_tool_calls(config, chat)
    return tokenizer, chat
