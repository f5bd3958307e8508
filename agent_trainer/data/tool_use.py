"""Whether a run has tools, as far as its settings show before it starts."""

import logging

from agent_trainer.chat.template import Chat
from agent_trainer.config.schema import Config
from agent_trainer.data.conversation_rows import read_conversations

_log = logging.getLogger(__name__)


def check_tool_calls(config: Config, chat: Chat) -> None:
    """Raises `UserError` if the run has tools, and the model's calls cannot be read.

    A user's rollout and an outside agent bring their tools later, and are refused then.
    """
    if chat.format.unreadable is None:
        return
    if _has_tools(config):
        chat.check_reads_calls()
    if config.outside:
        _log.warning(
            "this model's tool calls cannot be read, so the gateway refuses requests that have "
            "tools: see docs/chat-formats.md"
        )


def _has_tools(config: Config) -> bool:
    datasets = filter(None, (task.env_args.dataset for task in config.mix.values()))
    if any(one.tools or one.mcp_servers or one.environment_factory for one in datasets):
        return True
    data = config.warm_start.data if config.trains and config.warm_start.steps else None
    return data is not None and any(one.tools for one in read_conversations(data))
