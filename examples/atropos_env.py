"""An Atropos environment, on the unmodified `atroposlib`. Shorter replies score higher.

python main.py experiment=atropos rollout.groups_per_step=2 run.steps=3
python -m examples.atropos_env
"""

import argparse
import asyncio
import random
from typing import Any

from atroposlib.envs.base import APIServerConfig, BaseEnv, BaseEnvConfig


class Brevity(BaseEnv):
    async def setup(self) -> None:
        """It needs no data."""

    async def evaluate(self) -> None:
        """Nor has it any to hold out."""

    async def get_next_item(self) -> str:
        return f"What is {random.randrange(10)} + {random.randrange(10)}?"

    async def collect_trajectories(self, question: str) -> tuple[dict[str, Any], list[str]]:
        async with self.server.managed_server(tokenizer=self.tokenizer) as llm:
            await llm.chat_completion(
                messages=[{"role": "user", "content": question}],
                n=self.config.group_size,
                max_tokens=self.config.max_token_length,
                temperature=1.0,
            )
            nodes = llm.get_state()["nodes"]
        return {
            "tokens": [node.tokens for node in nodes],
            "masks": [node.masked_tokens for node in nodes],
            "inference_logprobs": [node.logprobs for node in nodes],
            "scores": [-len(node.full_text) / 100 for node in nodes],
        }, []


def main() -> None:
    parser = argparse.ArgumentParser(description="An Atropos environment for the gateway.")
    add = parser.add_argument
    add("--url", default="http://127.0.0.1:8000", help="with /token/<it> if the gateway has one")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for its tokenizer")
    add("--server_type", choices=["vllm", "sglang"], default="vllm")
    add("--group_size", type=int, default=4)
    add("--max_tokens", type=int, default=16)
    options = parser.parse_args()
    config = BaseEnvConfig(
        rollout_server_url=options.url,
        tokenizer_name=options.model,
        group_size=options.group_size,
        max_token_length=options.max_tokens,
        wandb_name="brevity",
        use_wandb=False,
        include_messages=True,
    )
    server = APIServerConfig(
        base_url=f"{options.url}/v1",
        api_key="none",
        model_name=options.model,
        server_type=options.server_type,
    )
    asyncio.run(Brevity(config, [server]).env_manager())  # In a list, or base_url is ignored.


if __name__ == "__main__":
    main()
