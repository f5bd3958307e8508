"""Text environments, with their solvers and teachers. Importing this registers them."""

import gymnasium

gymnasium.register("agent_trainer/Sokoban-v0", entry_point="envs.sokoban:SokobanEnv")
gymnasium.register("agent_trainer/FrozenLake-v0", entry_point="envs.frozen_lake:FrozenLakeEnv")
gymnasium.register("agent_trainer/Bandit-v0", entry_point="envs.bandit:BanditEnv")
gymnasium.register("agent_trainer/Animals-v0", entry_point="envs.animals:AnimalsEnv")
gymnasium.register("agent_trainer/Countdown-v0", entry_point="envs.countdown:CountdownEnv")
gymnasium.register("agent_trainer/Maths-v0", entry_point="envs.maths:MathsEnv")
gymnasium.register("agent_trainer/ReasoningGym-v0", entry_point="envs.reasoning:ReasoningGymEnv")
gymnasium.register("agent_trainer/Code-v0", entry_point="envs.coding.env:CodeEnv")
gymnasium.register("agent_trainer/Workspace-v0", entry_point="envs.workspace:WorkspaceEnv")

# By kind: what proposes tasks, and the environment that plays them.
CHALLENGES = {
    "sokoban": ("envs.sokoban.challenge:SokobanChallenge", "agent_trainer/Sokoban-v0"),
    "code": ("envs.coding.challenge:CodeChallenge", "agent_trainer/Code-v0"),
    "workspace": ("envs.workspace:WorkspaceChallenge", "agent_trainer/Workspace-v0"),
}
