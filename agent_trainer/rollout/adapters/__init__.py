"""Wrappers around the user's environments, rewards and tools, which check what those return.

They may run in a hosting process, whose fork server imports this package beforehand.
"""

from agent_trainer.rollout.adapters import env_loading, gym, opponent, reward, tools

__all__ = ["env_loading", "gym", "opponent", "reward", "tools"]
