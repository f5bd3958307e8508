advantage: grpo
