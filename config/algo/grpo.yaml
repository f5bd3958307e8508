# GRPO: each episode is compared with the others of its group.
advantage: grpo
